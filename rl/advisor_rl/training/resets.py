"""Renewing weights in place, so that a compiled update stays valid."""

import torch
from torch import Tensor

from advisor_rl.agents.parameters import Parameters
from advisor_rl.networks import Mlp
from advisor_rl.recipe import Reset


def renew(
    reset: Reset, mlp: Mlp, parameters: Parameters, inputs: Tensor, generator: torch.Generator
) -> None:
    """Move each weight a share of the way to a fresh one. `inputs` show which units are dormant."""
    values = parameters.values
    fresh, share = mlp.pack(mlp.initial(generator)).to(values.device), torch.zeros_like(values)
    if reset.kind == "dormant":
        _mark_dormant(mlp, values, inputs, reset.threshold, fresh, share)
    elif reset.kind == "last-layers":
        for name, part in mlp.unpack(share).items():
            part.fill_(int(name.split(".")[0]) >= len(mlp.sizes) - 1 - reset.layers)
    else:
        share.fill_(1 if reset.kind == "full" else 1 - reset.keep)
    if not share.any():
        return
    values.lerp_(fresh, share)
    parameters.target.lerp_(fresh, share)
    for moments in parameters.first, parameters.second:
        moments.masked_fill_(share > 0, 0)
    parameters.steps.zero_()  # without its bias correction Adam would overshoot on the new weights


def _mark_dormant(
    mlp: Mlp, values: Tensor, inputs: Tensor, threshold: float, fresh: Tensor, share: Tensor
) -> None:
    """ReDo (Sokar et al., 2023): new weights into each dormant unit, and zeros out of it."""
    new, marked = mlp.unpack(fresh), mlp.unpack(share)
    for i, hidden in enumerate(mlp.hidden(mlp.unpack(values), inputs)):
        activity = hidden.abs().mean(1)
        dormant = activity <= threshold * (activity.mean(1, keepdim=True) + 1e-9)
        for name, part in marked.items():
            if name.startswith(f"{i}."):
                part[dormant] = 1
        marked[f"{i + 1}.weight"].mT[dormant] = 1
        new[f"{i + 1}.weight"].mT[dormant] = 0

"""rsl_rl's `model_N.pt`, from version 1 on. Its critics are not carried over."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from advisor_rl.actor import ActionScale, Actor, Head, Normalizer
from advisor_rl.checkpoints import layers
from advisor_rl.checkpoints.checkpoint import ACTIVATION, SCALING, Checkpoint, Unknowns
from advisor_rl.checkpoints.facts import described, known
from advisor_rl.checkpoints.layers import State, UnsupportedError, modules, read_network, under
from advisor_rl.checkpoints.opaque import behind_memory
from advisor_rl.checkpoints.options import LoadOptions
from advisor_rl.errors import InputError

_EPSILON = 1e-2
_ACTIVATIONS = ("elu", "relu", "tanh", "selu", "leaky_relu", "silu", "gelu", "mish")

# What the parts of a policy were called before each model had a state dict of its own
_OLD_NAMES = {
    r"(actor|student)\.": "mlp.",
    r"(actor|student)_obs_normalizer\.": "obs_normalizer.",
    r"memory_[as]\.": "rnn.",
    r"(std|log_std)$": r"distribution.\1_param",
    r"(actor|student)_": "other.",
}


def read(saved: Any, path: Path, options: LoadOptions) -> Checkpoint | None:
    state = _actor_state(saved) if isinstance(saved, dict) and "iter" in saved else {}
    if not modules(state, "mlp."):
        return None
    if not all(re.match(r"mlp\.\d+\.|obs_normalizer\.|distribution\.|rnn\.", k) for k in state):
        raise UnsupportedError("has convolutions or residual blocks")
    recorded = _configured_activation(path.parent / "params" / "agent.yaml")
    activation = options.activation or recorded
    network = read_network(state, [modules(state, "mlp.")], activation or _ACTIVATIONS[0])
    distribution, width = under(state, "distribution."), network.mlp.sizes[-1]
    head, scale = Head("none"), ActionScale.identity(width)
    choices: dict[str, tuple[str, ...]] = {} if activation else {ACTIVATION: _ACTIVATIONS}
    if "range_scale" in distribution:
        head = Head("tanh", stochastic=True, log_std_range=(-5.0, 2.0), log_std_rule="tanh")
        center, radius = (distribution[k].double().numpy() for k in ("range_offset", "range_scale"))
        scale = ActionScale(np.resize(center, width // 2), np.resize(radius, width // 2))
    elif distribution:
        std = distribution.get("std_param")
        log_std = distribution["log_std_param"] if std is None else std.clamp(min=1e-6).log()
        network, head = layers.with_log_std(network, log_std), replace(head, stochastic=True)
    else:  # a Gaussian with its own spread for each state cannot be told from a Beta distribution
        choices[SCALING] = ("raw",)
    policy: Any = Actor(network, head, scale)
    if memory := under(state, "rnn.rnn."):
        if not distribution:
            raise UnsupportedError("is recurrent and does not show its distribution")
        policy = behind_memory(memory, policy)
        if not activation:
            raise InputError(
                f"{path} is recurrent and does not record its activation. "
                "Give it with --activation (rsl_rl's default is elu)."
            )
    if statistics := under(state, "obs_normalizer."):
        mean, std_ = (statistics[key].double().numpy().ravel() for key in ("_mean", "_std"))
        policy = replace(policy, normalizer=Normalizer(mean, std_ + _EPSILON))
    checkpoint = Checkpoint(
        policy,
        format="rsl_rl",
        facts=(known(ACTIVATION, recorded, "params/agent.yaml"),) if recorded else (),
        unknowns=Unknowns(choices, maybe_fused=not distribution),
    )
    return described(checkpoint, "the file")


def _actor_state(saved: dict[str, Any]) -> State:
    if "model_state_dict" not in saved:
        return saved.get("actor_state_dict", saved.get("student_state_dict", {}))
    state = {f"obs_normalizer.{k}": t for k, t in saved.get("obs_norm_state_dict", {}).items()}
    for key, tensor in saved["model_state_dict"].items():
        for old, new in _OLD_NAMES.items():
            if re.match(old, key):
                state[re.sub(old, new, key, count=1)] = tensor
                break
    return state if "infos" in saved else {}


def _configured_activation(file: Path) -> str | None:
    """Isaac Lab writes the runner's configuration beside the checkpoints."""
    text = file.read_text(errors="replace") if file.is_file() else ""
    names = set(re.findall(r"^ *activation: *(\w+)", text, re.MULTILINE))
    return layers.activation_named(names.pop()) if len(names) == 1 else None

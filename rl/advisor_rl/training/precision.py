"""Mixed precision: bfloat16 for the products that take the time, and float32 for all else."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from advisor_rl.errors import InputError
from advisor_rl.networks import Mlp

Precision = Literal["float32", "bfloat16"]

_WIDE = 128
"""Between narrower layers, converting takes as long as the product saves."""


def pick_precision(name: str, device: torch.device, *networks: Mlp) -> Precision:
    """The one named, where "auto" is bfloat16 for wide networks on a CPU with instructions for it.

    On a GPU the time goes into launching kernels, and each conversion is one more.
    """
    if name in ("float32", "bfloat16"):
        return name  # type: ignore[return-value]
    if name != "auto":
        raise InputError(f"There is no precision {name}. Use auto, float32 or bfloat16.")
    native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    wide = any(sum(size >= _WIDE for size in mlp.sizes[1:-1]) > 1 for mlp in networks)
    return "bfloat16" if native and wide and torch.backends.mkldnn.is_available() else "float32"


def in_precision(mlp: Mlp, precision: Precision) -> Mlp:
    """The same network, for use inside an update."""
    return _MixedMlp(**vars(mlp)) if precision == "bfloat16" else mlp


@dataclass(frozen=True)
class _MixedMlp(Mlp):
    """Observations, actions and Q never pass through bfloat16's eight bits on the way forward."""

    def linear(self, layer: int, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        if weight.shape[1] == 1:
            return super().linear(layer, x, weight, bias)
        return _Product.apply(x, weight, 0 < layer < len(self.sizes) - 2) + bias.unsqueeze(1)


class _Product(torch.autograd.Function):
    """x @ weight.T. Its gradients are in bfloat16, and so is the product between hidden layers."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, hidden: bool) -> Tensor:
        if hidden:
            x, weight = x.bfloat16(), weight.bfloat16()
        ctx.save_for_backward(x, weight)
        return torch.bmm(x, weight.mT).float()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        x, weight, gradient = (each.bfloat16() for each in (*ctx.saved_tensors, *gradients))
        for_x, for_weight, _ = ctx.needs_input_grad
        return (
            torch.bmm(gradient, weight).float() if for_x else None,
            torch.bmm(x.mT, gradient).mT.float() if for_weight else None,
            None,
        )

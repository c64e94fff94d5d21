"""Quicker forms of sums and batched products, for a graph that is compiled for the CPU."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

_SHORT_SUM = 32
"""Up to here a loop that fuses with its neighbours beats a call into oneDNN."""
_MANY_ROWS = 2048
"""From here on a layer's activations outgrow a core's cache."""
_BLOCK = 32
_NARROW, _FEW_PRODUCTS = 128, 2**20
"""Up to here oneDNN takes longer to set a product up than MKL takes to do it."""


def cpu_rewrites() -> dict[Any, Callable[..., Tensor]]:
    """What tracing records for each operation. `NotImplemented` leaves a call as it is."""
    aten = torch.ops.aten
    rewrites: dict[Any, Callable[..., Tensor]] = {aten.sum.dim_IntList: _sum}
    if torch.backends.mkldnn.is_available():
        rewrites |= {aten.baddbmm.default: _add_product, aten.bmm.default: _product}
    return rewrites


def _sum(x: Tensor, dims: list[int] | None, keepdim: bool = False, **options: Any) -> Tensor:
    """Inductor walks down all rows for each few columns. In blocks, the rows stay in the cache."""
    dim = dims[0] % x.dim() if dims and len(dims) == 1 and x.dim() else -1
    tall = dim >= 0 and x.shape[dim] >= _MANY_ROWS and x.shape[dim] % _BLOCK == 0
    if not tall or x.shape[dim + 1 :].numel() < 2 * _BLOCK:
        return NotImplemented
    return x.unflatten(dim, (-1, _BLOCK)).sum(dim + 1, **options).sum(dim, keepdim)


def _add_product(bias: Tensor, a: Tensor, b: Tensor) -> Tensor:
    product = _product(a, b)
    return bias + (torch.bmm(a, b) if product is NotImplemented else product)


def _product(a: Tensor, b: Tensor) -> Tensor:
    """A batched product by the quickest route for its shape."""
    if a.dtype == torch.bfloat16:  # torch takes oneDNN itself, but would copy a batch of one
        return torch.mm(a[0], b[0])[None] if len(a) == 1 else NotImplemented
    members, rows, _ = a.shape
    least, middle, most = sorted((*a.shape[1:], b.shape[2]))
    if least > 1 and middle <= _NARROW and least * middle * most <= _FEW_PRODUCTS:
        return NotImplemented
    if members * rows >= _MANY_ROWS and a.stride(0) == 0:  # an ensemble's first layer, in one call
        joined = _onednn_linear()(a[0].contiguous(), b.mT.flatten(0, 1))
        return joined.view(rows, members, -1).transpose(0, 1)
    if 1 in (a.shape[1], b.shape[2]) or a.shape[2] <= _SHORT_SUM:
        return (a.unsqueeze(-1) * b.unsqueeze(1)).sum(2)
    pairs = zip(a, b.mT, strict=True)
    products = [_onednn_linear()(x.contiguous(), weight) for x, weight in pairs]
    if len(products) == 2:  # stacking copies them, whereas a selection fuses
        return torch.where(torch.arange(2).view(2, 1, 1) == 0, products[0], products[1])
    return torch.stack(products) if len(products) > 1 else products[0][None]


@cache
def _onednn_linear() -> Callable[[Tensor, Tensor], Tensor]:
    """x @ weight.T. oneDNN uses AVX-512 wherever there is some; MKL takes twice as long on AMD's.

    It is an operation of our own because Inductor takes oneDNN's only for constant weights.
    """
    from torch._inductor import ir, lowering, mkldnn_ir

    def lowered(x: Any, weight: Any) -> Any:
        return ir.TensorBox.create(mkldnn_ir.LinearUnary.create(x, weight, None, "none", [], ""))

    name = "advisor::onednn_linear"
    torch.library.define(name, "(Tensor x, Tensor weight) -> Tensor")
    torch.library.register_fake(name, lambda x, weight: x.new_empty(len(x), len(weight)))
    operation = torch.ops.advisor.onednn_linear.default
    lowering.register_lowering(operation, type_promotion_kind=None)(lowered)
    return operation

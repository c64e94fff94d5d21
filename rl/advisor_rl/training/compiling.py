"""Turning an update step, gradients and optimiser included, into one compiled graph."""

import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_unflatten

_OPTIONS = {
    "size_asserts": False,  # the shapes never change
    "alignment_asserts": False,
    "cpp.enable_floating_point_contract_flag": "fast",  # fused multiply-adds
}

_SHORT_SUM = 32
"""Up to here a loop that fuses with its neighbours beats a call into oneDNN."""


def compile_step(
    step: Callable[..., Any], fixed: tuple, *example: Tensor, one_thread: bool = False
) -> Callable[..., Any]:
    """`partial(step, *fixed)`, for arguments shaped like `example`. Compiling changes neither.

    Tracing records autograd's work as plain operations, which `torch.compile` cannot do. The graph
    goes straight to its backend, Inductor: it needs no guards, and meets no recompilation limit.
    """
    from torch import _inductor as inductor  # these two take a second to import
    from torch.fx.experimental.proxy_tensor import make_fx

    leaves, structure = tree_flatten((*fixed, *example))
    bound = leaves[: len(leaves) - len(example)]
    scratch: list[Any] = [_scratch(leaf) for leaf in leaves]

    def flat_step(*leaves: Tensor) -> Any:
        return step(*tree_unflatten(list(leaves), structure))

    on_cpu = scratch[0].device.type == "cpu" and torch.backends.mkldnn.is_available()
    aten = torch.ops.aten
    rewrites: dict = {aten.baddbmm.default: _add_product, aten.bmm.default: _product}
    options = _OPTIONS | ({"cpp.threads": 1} if one_thread else {})
    with warnings.catch_warnings(action="ignore"):
        graph = make_fx(flat_step, decomposition_table=rewrites if on_cpu else {})(*scratch)
        graph.graph.eliminate_dead_code()
        graph.recompile()
        compiled: Any = inductor.compile(graph, scratch, options)
        compiled(*scratch)
    return lambda *arguments: compiled(*bound, *arguments)


def _scratch(x: Tensor) -> Tensor:
    """A copy with the same strides, for which alone the graph is compiled."""
    return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=x.device).copy_(x)


def _add_product(bias: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return bias + _product(a, b)


def _product(a: Tensor, b: Tensor) -> Tensor:
    """A batched product by the quickest route for its shape."""
    if a.dtype == torch.bfloat16:  # torch takes oneDNN itself, but would copy a batch of one
        return torch.mm(a[0], b[0])[None] if len(a) == 1 else NotImplemented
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
    name, linear = "advisor::onednn_linear", torch.ops.mkldnn._linear_pointwise.default
    torch.library.define(name, "(Tensor x, Tensor weight) -> Tensor")
    torch.library.impl(name, "CPU", lambda x, weight: linear(x, weight, None, "none", [], ""))
    torch.library.register_fake(name, lambda x, weight: x.new_empty(len(x), len(weight)))
    return torch.ops.advisor.onednn_linear.default

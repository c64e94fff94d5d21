"""Turning a step, gradients and optimiser included, into one graph, and compiling that.

Tracing records autograd's work as plain operations, which `torch.compile` cannot do. The graph
goes straight to its backend, Inductor: it needs no guards, and meets no recompilation limit.
"""

import pickle
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_unflatten

from advisor_rl.compiling.libraries import store
from advisor_rl.compiling.rewrites import cpu_rewrites


def for_gpu(function: Callable[..., Any], inputs: tuple) -> Callable[..., Any]:
    """A function of the inputs' leaves, compiled in this process."""
    from torch import _inductor as inductor  # these two take seconds to import
    from torch.fx.experimental.proxy_tensor import make_fx

    flat, scratch = _flattened(function, inputs)
    with warnings.catch_warnings(action="ignore"):
        graph = make_fx(flat)(*scratch)
        graph.graph.eliminate_dead_code()
        graph.recompile()
        compiled: Any = inductor.compile(graph, scratch)
        compiled(*scratch)
    return compiled


def build_from_stdin() -> None:
    """The whole work of a process that `Step` has started. It prints the cause of a failure."""
    try:
        _build(*pickle.load(sys.stdin.buffer))
    except Exception as error:
        print(error if str(error).strip() else repr(error))
        raise


def _build(function: Callable[..., Any], inputs: tuple, threads: int, folder: Path) -> None:
    """A shared library for this CPU, whose inputs are the results' tensors and the leaves."""
    from torch._inductor.compile_fx import compile_fx_aot
    from torch.fx.experimental.proxy_tensor import make_fx

    torch.set_num_threads(threads)
    flat, scratch = _flattened(function, inputs)
    results = {name: value.clone().contiguous() for name, value in flat(*scratch).items()}
    tensors = [*results.values(), *scratch]

    def in_place(*tensors: Tensor) -> tuple[()]:
        for result, value in zip(tensors, flat(*tensors[len(results) :]).values(), strict=False):
            result.copy_(value)
        return ()

    graph = make_fx(in_place, cpu_rewrites(), tracing_mode="fake")(*tensors)
    graph.graph.eliminate_dead_code()
    arguments = graph.graph.find_nodes(op="placeholder")
    used = [i for i, node in enumerate(arguments) if node.users]
    for node in [node for node in arguments if not node.users]:
        graph.graph.erase_node(node)
    graph.graph.set_codegen(torch.fx.graph.CodeGen())
    graph.recompile()
    options = {
        "cpp.threads": threads,
        "cpp.enable_floating_point_contract_flag": "fast",  # fused multiply-adds
    }
    built = compile_fx_aot(graph, [tensors[i] for i in used], config_patches=options)
    store(folder, Path(str(built)), {name: value.shape for name, value in results.items()}, used)


def _flattened(function: Callable[..., Any], inputs: tuple) -> tuple[Callable[..., Any], list[Any]]:
    leaves, structure = tree_flatten(inputs)

    def flat(*leaves: Tensor) -> Any:
        return function(*tree_unflatten(list(leaves), structure))

    return flat, [_scratch(leaf) for leaf in leaves]


def _scratch(x: Tensor) -> Tensor:
    """A copy with the same strides, for which alone the graph is compiled."""
    return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=x.device).copy_(x)

"""Replaying an update as a CUDA graph: one launch in place of hundreds."""

import gc
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

_WARM_UP_RUNS = 3


def graphed[Result](run: Callable[[], Result], state: Any) -> Callable[[], Result]:
    """`run` itself on the CPU, and on a GPU a replay of it, whose result is overwritten each time.

    `run` must read and write the same tensors on every call, and read none of them on the host.
    Those that it changes are in `state`, a nest of tuples, which capturing leaves as it was.
    """
    tensors = tree_leaves(state)
    device = tensors[0].device
    if device.type != "cuda":
        return run
    with torch.cuda.device(device):
        before = [tensor.clone() for tensor in tensors]
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(_WARM_UP_RUNS):  # libraries allocate and tune on their first calls
                run()
        torch.cuda.current_stream().wait_stream(stream)
        # Another thread, such as a robot's, may go on using the GPU meanwhile.
        with (
            _no_collection(),
            torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"),
        ):
            result = run()
        for tensor, value in zip(tensors, before, strict=True):
            tensor.copy_(value)

    def replay() -> Result:
        graph.replay()
        return result

    return replay


@contextmanager
def _no_collection() -> Iterator[None]:
    """Freeing an earlier run's graph is a call that would spoil a capture."""
    with ExitStack() as restore:
        if gc.isenabled():
            restore.callback(gc.enable)
            gc.disable()
        yield

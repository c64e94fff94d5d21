"""Calling a step that AOTInductor has built, through its C interface.

torch's own loader holds the GIL for the whole call, which would stall a robot's control thread.
"""

import ctypes
import json
import weakref
from collections.abc import Callable
from ctypes import c_char_p, c_size_t, c_void_p
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

LIBRARY = "step.so"
MANIFEST = "step.json"
"""Written last: the shapes of the results, and which tensors the library takes."""

_address = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def load(folder: Path, bound: list[Tensor], *, keep_gil: bool) -> Callable[..., dict[str, Tensor]]:
    """The step, with its first tensors bound. It writes its results into tensors of its own."""
    manifest = json.loads((folder / MANIFEST).read_bytes())
    results = {
        name: torch.zeros(shape, dtype=torch.float32) for name, shape in manifest["results"].items()
    }
    used, known = manifest["used"], [*results.values(), *bound]
    library = (ctypes.PyDLL if keep_gil else ctypes.CDLL)(str(folder / LIBRARY))
    model, handles = c_void_p(), c_void_p * len(used)
    _check(
        library.AOTInductorModelContainerCreateWithDevice(
            ctypes.byref(model), c_size_t(1), b"cpu", None
        )
    )
    _keep_freed_memory()
    run = library.AOTInductorModelContainerRun
    run.argtypes = c_void_p, c_void_p, c_size_t, c_void_p, c_size_t, c_void_p, c_void_p

    def step(*arguments: Tensor) -> dict[str, Tensor]:
        tensors = *known, *arguments
        # The library frees each handle that it is given, so every call needs new ones.
        capsules = torch._C._aoti.unsafe_alloc_void_ptrs_from_tensors([tensors[i] for i in used])
        inputs = handles(*[_address(capsule, None) for capsule in capsules])
        _check(run(model, inputs, len(used), None, 0, None, None))
        return results

    weakref.finalize(step, library.AOTInductorModelContainerDelete, model).atexit = False
    return step


def _keep_freed_memory() -> None:
    """glibc hands free memory back beyond twice the largest block that it has seen freed.

    A step frees all its buffers, and faulting them in again took a third of Cal-QL's time. So it
    is shown a block of the largest size that counts, which is never touched.
    """
    np.empty(2**25 - 2**13, np.uint8)


def _check(status: int) -> None:
    if status:
        raise RuntimeError("The compiled update failed. Pass --no-compile to see why.")

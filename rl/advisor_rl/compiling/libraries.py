"""Calling a step that AOTInductor has built, through its C interface.

torch's own loader holds the GIL for the whole call, which would stall a robot's control thread.
"""

import ctypes
import hashlib
import json
import platform
import shutil
import weakref
from collections.abc import Callable, Mapping, Sequence
from ctypes import c_char_p, c_size_t, c_void_p
from pathlib import Path

import torch
from torch import Tensor

from advisor_rl.writing import written_whole

_LIBRARY, _MANIFEST = "step.so", "step.json"
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3

_address = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def store(folder: Path, built: Path, results: Mapping[str, Sequence[int]], used: list[int]) -> None:
    """Keep a library, with the shapes of its results and the numbers of the tensors it takes."""
    with written_whole(folder / _LIBRARY, overwrite=True) as draft:
        shutil.copy(built, draft)
    with written_whole(folder / _MANIFEST, overwrite=True) as draft:
        draft.write_text(json.dumps({"results": results, "used": used, "digest": _digest(built)}))


def is_whole(folder: Path) -> bool:
    """Loading a library that was cut short would end the process."""
    try:
        return json.loads((folder / _MANIFEST).read_bytes())["digest"] == _digest(folder / _LIBRARY)
    except OSError, ValueError, KeyError:
        return False


def load(folder: Path, bound: list[Tensor], *, keep_gil: bool) -> Callable[..., dict[str, Tensor]]:
    """The step, with its first tensors bound. It writes its results into tensors of its own."""
    manifest = json.loads((folder / _MANIFEST).read_bytes())
    results = {
        name: torch.zeros(shape, dtype=torch.float32, device="cpu")
        for name, shape in manifest["results"].items()
    }
    used, known = manifest["used"], [*results.values(), *bound]
    library = (ctypes.PyDLL if keep_gil else ctypes.CDLL)(str(folder / _LIBRARY))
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


def _digest(library: Path) -> str:
    return hashlib.sha256(library.read_bytes()).hexdigest()


def _keep_freed_memory() -> None:
    """A step frees all its buffers, and glibc would hand them back to the system each time.

    Faulting them in again took up to two thirds of Cal-QL's time.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**25)  # the most that it takes
        libc.mallopt(_M_TRIM_THRESHOLD, 2**28)


def _check(status: int) -> None:
    if status:
        raise RuntimeError("The compiled update failed. Pass --no-compile to see why.")

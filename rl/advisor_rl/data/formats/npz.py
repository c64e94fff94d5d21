"""NumPy files: flat arrays, imitation's trajectories and stable-baselines' expert data."""

from contextlib import ExitStack
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from advisor_rl.data.formats import objects
from advisor_rl.data.log import Block, Column, Log, Rows, naturally_sorted, width
from advisor_rl.errors import InputError
from advisor_rl.files import check_unpacked_size, open_zip
from advisor_rl.pickles import load_inert

NPY_MAGIC = npy.MAGIC_PREFIX


def read(path: Path, head: bytes, files: ExitStack) -> Log:
    if head.startswith(NPY_MAGIC):
        array = _Array(files.enter_context(path.open("rb")), path)
        if not array.dtype.hasobject:
            raise InputError(
                f"{path} is a single array. Save observations, actions, rewards and terminals "
                "together with numpy.savez."
            )
        return objects.read(array.unpickled(), str(path), "npy")
    archive = files.enter_context(open_zip(path))
    arrays = {
        member.removesuffix(".npy"): _Array(files.enter_context(archive.open(member)), path)
        for member in naturally_sorted(archive.namelist())
        if member.endswith(".npy")
    }
    if not arrays:
        raise InputError(
            f"{path} is a zip archive without NumPy arrays, perhaps a checkpoint. Give the "
            "dataset here; unpack it first, or save tensors with numpy.savez."
        )
    if {"obs", "acts", "indices"} <= set(arrays):
        return _read_imitation(arrays)
    # Infos are the one member that is commonly pickled, and nothing needs them.
    pickled = {key for key, a in arrays.items() if a.dtype.hasobject and "info" not in key}
    if pickled:
        contents = {k: a.unpickled() if k in pickled else a for k, a in arrays.items()}
        return objects.read(contents, str(path), "npz")
    log = Log("npz", [Block.of(arrays)])
    if {"episode_starts", "episode_returns"} <= set(arrays):
        return replace(log, format="stable-baselines npz", finished=True)
    return log


def _read_imitation(arrays: dict[str, _Array]) -> Log:
    """`indices` split the actions; each episode before has one more observation than that."""
    steps = arrays["acts"].shape[0]
    bounds = [0, *map(int, arrays["indices"][:]), steps]
    if bounds != sorted(bounds) or arrays["obs"].shape[0] != steps + len(bounds) - 1:
        raise ValueError("the indices do not fit the arrays")
    blocks = []
    for i, (start, stop) in enumerate(pairwise(bounds)):
        columns: dict[str, Column] = {"obs": Rows(arrays["obs"], start + i, stop + i + 1)}
        columns |= {k: Rows(arrays[k], start, stop) for k in ("acts", "rews") if k in arrays}
        if "terminal" in arrays:
            columns["terminal"] = Rows(arrays["terminal"], i, i + 1)
        blocks.append(Block.of(columns))
    return Log("imitation npz", blocks, grouped_by="at its indices")


class _Array:
    """An npy stream read by rows, where `numpy.load` would hold a second copy of all of it."""

    def __init__(self, stream: IO[bytes], path: Path) -> None:
        self._stream, self._path = stream, path
        old = npy.read_magic(stream) == (1, 0)
        header = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(stream)
        self.shape, self._fortran, self.dtype = header
        self._start = stream.tell()
        self._whole: np.ndarray | None = None

    def __getitem__(self, rows: slice) -> np.ndarray:
        if self._fortran:
            return np.asarray(self)[rows]
        start, stop, _ = rows.indices(self.shape[0])
        size = width(self) * self.dtype.itemsize
        self._stream.seek(self._start + start * size)
        flat = np.frombuffer(bytearray(self._stream.read((stop - start) * size)), self.dtype)
        return flat.reshape(stop - start, *self.shape[1:])

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        if self._whole is None:
            check_unpacked_size(self._path, np.prod(self.shape, dtype=float) * self.dtype.itemsize)
            self._stream.seek(0)
            self._whole = npy.read_array(self._stream, allow_pickle=False)
        return self._whole

    def unpickled(self) -> Any:
        self._stream.seek(self._start)
        value = load_inert(self._stream, self._path)
        return value[()] if isinstance(value, np.ndarray) and not value.shape else value

"""HDF5 files: flat (D4RL), a group for each episode (robomimic, Isaac Lab), or d3rlpy's."""

import math
import re
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from advisor_rl.data.log import Block, Column, Log, naturally_sorted
from advisor_rl.errors import InputError
from advisor_rl.files import parsing, read_head

MAGIC = b"\x89HDF\r\n\x1a\n"


def read(path: Path, files: ExitStack) -> Log:
    file = open_file(path, files)
    if "num_episodes" in file and "columns" in file:
        return _read_d3rlpy(file)
    root = file["data"] if isinstance(file.get("data"), h5py.Group) else file
    groups = [
        root[name].name
        for name in naturally_sorted(root)
        if re.fullmatch(r"\D*\d+", name) and root.get(name, getclass=True) is h5py.Group
    ]
    if not groups:
        return Log("D4RL hdf5", [Block(list_arrays(root), opener(file, f"{root.name}/"))])
    keys = list_arrays(file[groups[0]])
    # Isaac Lab records success as an attribute of the episode.
    labelled = all("success" in file[group].attrs for group in groups)
    blocks = [
        Block([*keys, "success"], _with_success(file, group))
        if labelled
        else Block(keys, opener(file, f"{group}/"))
        for group in groups
    ]
    robomimic = groups[0].startswith("/data/demo_")
    kind = "robomimic hdf5" if robomimic else "hdf5"
    return Log(kind, blocks, grouped_by="a group for each episode", finished=robomimic)


def open_file(path: Path, files: ExitStack) -> h5py.File:
    read_head(path)
    with parsing(path, "an HDF5 file"):
        try:
            file = files.enter_context(h5py.File(path, "r"))
        except BlockingIOError as error:
            raise InputError(
                f"{path} is still being written by another program. Wait for that to close it."
            ) from error
    # HDF5 lets its cache of headers grow to hundreds of megabytes, and each is needed only briefly.
    cache = file.id.get_mdc_config()
    cache.set_initial_size = True
    cache.min_size = cache.initial_size = cache.max_size = 2**19
    file.id.set_mdc_config(cache)
    return file


def list_arrays(group: h5py.Group) -> list[str]:
    """The paths of the arrays below a group."""
    paths: list[str] = []
    group.visit_links(paths.append)
    return [p for p in naturally_sorted(paths) if isinstance(group.get(p), h5py.Dataset)]


def opener(
    file: h5py.File, prefix: str, paths: Mapping[str, str] | None = None
) -> Callable[[str], Column]:
    """Opens the array at `prefix` + key, or at `prefix` + `paths`[key]."""
    handle = file.id
    return lambda key: _open(handle, prefix + (paths[key] if paths else key))


def _with_success(file: h5py.File, group: str) -> Callable[[str], Column]:
    success, others = np.asarray(file[group].attrs["success"]), opener(file, f"{group}/")
    return lambda key: success if key == "success" else others(key)


def _read_d3rlpy(file: h5py.File) -> Log:
    """Episode i is in `observations_i`, or for a tuple in `observations_i_0` and so on."""
    found = (re.fullmatch(r"([a-z]+)_0(?:_(\d+))?", name) for name in naturally_sorted(file))
    templates = {
        f"{m[1]}/{m[2]}" if m[2] else m[1]: m[0].replace("_0", "_{}", 1) for m in found if m
    }
    count = int(file["num_episodes"][()])
    if count > len(file):
        raise EOFError("fewer arrays than episodes")
    paths = ({key: path.format(i) for key, path in templates.items()} for i in range(count))
    blocks = [Block(list(templates), opener(file, "", episode)) for episode in paths]
    return Log("d3rlpy h5", blocks, grouped_by="arrays for each episode")


def _open(file: Any, path: str) -> Column:
    array = _Array(h5py.h5d.open(file, path.encode()))
    return array if array.shape else np.asarray(h5py.Dataset(array.handle)[()])


class _Array:
    """Reads through h5py's low-level API: for short episodes `h5py.Dataset` is most of the cost."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle
        self._space = handle.get_space()
        self.shape: tuple[int, ...] = self._space.shape or ()
        self._dtype: np.dtype | None = None

    @property
    def dtype(self) -> np.dtype:
        if self._dtype is None:
            self._dtype = self.handle.dtype
        return self._dtype

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(self.shape[0])
        out = np.empty((stop - start, *self.shape[1:]), self.dtype)
        if out.shape == self.shape:
            self.handle.read(h5py.h5s.ALL, h5py.h5s.ALL, out)
        elif math.prod(out.shape):
            self._space.select_hyperslab((start, *[0] * (out.ndim - 1)), out.shape)
            self.handle.read(h5py.h5s.create_simple(out.shape), self._space, out)
        return out

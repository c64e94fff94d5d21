"""The state from which a run goes on: one file that is replaced whole, and rows written once.

A save first adds a file of the rows that are new, and then replaces the file that lists them. A
kill at any moment therefore leaves the last complete save, and at worst a file that none lists.
"""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import safe_open

from advisor_rl.checkpoints.formats.native import METADATA_KEY, decode, encode
from advisor_rl.errors import InputError
from advisor_rl.files import parsing
from advisor_rl.training.table import Table
from advisor_rl.writing import written_whole

VERSION = 1

_STATE = "state.safetensors"
_BYTES_A_FILE = 2**24


class Saves:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._parts: list[tuple[int, int, int]] = []  # a file's number, and its range of rows
        self._settled = self._written = 0

    def exists(self) -> bool:
        return (self._folder / _STATE).exists()

    def save(self, state: dict[str, Any], table: Table, settled: int) -> None:
        """`state` is a nest of checkpoints, arrays and JSON. Rows from `settled` on may change."""
        parts = [part for part in self._parts if part[1] < self._settled and table.holds(*part[1:])]
        stride = max(_BYTES_A_FILE // (4 * table.rows.shape[1]), 1)
        oldest = max(self._settled, table.fixed, table.end - table.capacity)
        for first, end in ((self._settled, table.fixed), (oldest, table.end)):
            for start in range(first, end, stride):
                self._written += 1
                stop = min(start + stride, end)
                _write(self._path(self._written), {"rows": table.read(start, stop)})
                parts.append((self._written, start, stop))
        _write(self._folder / _STATE, {"parts": parts, "settled": settled, "state": state})
        self._parts, self._settled = parts, settled
        listed = {self._folder / _STATE, *(self._path(number) for number, *_ in parts)}
        for stale in set(self._folder.iterdir()) - listed:
            if stale.is_dir():  # the draft of a write that was killed
                shutil.rmtree(stale)
            else:
                stale.unlink()

    def load(self) -> dict[str, Any]:
        """The last state. Its rows follow with `fill`."""
        saved = _read(self._folder / _STATE)
        self._parts, self._settled = list(saved["parts"]), saved["settled"]
        self._written = max((number for number, *_ in self._parts), default=0)
        return saved["state"]

    def fill(self, table: Table) -> None:
        for number, start, _ in self._parts:
            table.write(start, _read(self._path(number))["rows"])

    def remove(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def _path(self, number: int) -> Path:
        return self._folder / f"rows-{number:06}.safetensors"


def _write(path: Path, content: dict[str, Any]) -> None:
    arrays: dict[str, np.ndarray] = {}
    description = json.dumps({"version": VERSION, "content": encode(content, "", arrays)})
    with written_whole(path, overwrite=True) as draft:
        draft.write_bytes(safetensors.numpy.save(arrays, {METADATA_KEY: description}))


def _read(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"{path} is missing, and the run cannot go on without it. Put it back.")
    with parsing(path, "a run's state"), safe_open(path, "pt") as file:
        document = json.loads(file.metadata()[METADATA_KEY])
        if document["version"] > VERSION:
            raise InputError(f"{path} was written by a later advisor. Upgrade advisor.")
        names = file.keys()
        return decode(document["content"], {name: file.get_tensor(name).clone() for name in names})

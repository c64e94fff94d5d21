"""Choosing the parts of an observation, and joining columns into matrices."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from advisor_rl.data.log import Block, Column, chunks, width
from advisor_rl.data.names import Names, Parts, listing
from advisor_rl.errors import InputError
from advisor_rl.layout import WHOLE, Layout


@dataclass(frozen=True)
class Selection:
    """The columns that make up an observation."""

    parts: Parts
    following: Parts
    """The same parts of the next observation, or nothing where the file lacks any of them."""
    skipped: tuple[str, ...]
    """Parts that are no vectors of numbers."""

    def layout(self, block: Block) -> Layout:
        columns = {part: block.column(key) for part, key in self.parts.items()}
        # A table's x, y, z are elements of one array, whereas a dictionary's parts have names.
        if all(part == key and len(columns[part].shape) == 1 for part, key in self.parts.items()):
            return Layout.plain(len(columns))
        return Layout.of((part, width(column)) for part, column in columns.items())


def select(names: Names, block: Block, chosen: Sequence[str] | None = None) -> Selection:
    """The parts in `chosen`, or else every part that is a state."""
    parts, following = names.parts("observations"), names.parts("next_observations")
    if set(following) != set(parts) and len(following) == len(parts):
        following = dict(zip(parts, following.values(), strict=True))
    if chosen and WHOLE in following:
        following[parts[WHOLE]] = following[WHOLE]
    if chosen:
        parts = _choose(names, parts, chosen)
    states = {part: key for part, key in parts.items() if _is_state(block.column(key))}
    following = {part: following.get(part, f"next_{key}") for part, key in states.items()}
    return Selection(
        states,
        following if set(following.values()) <= set(names.keys) else {},
        tuple(part or key for part, key in parts.items() if part not in states),
    )


def _choose(names: Names, parts: Parts, chosen: Sequence[str]) -> Parts:
    choice: Parts = {}
    for wanted in map(str.strip, chosen):
        found = {
            part: key
            for part, key in parts.items()
            if part and (wanted in (part, key) or part.startswith(f"{wanted}/"))
        }
        if not found and wanted not in names.keys:
            raise InputError(
                f"{names.name} has no observation part {wanted!r}. Give --observation-keys "
                f"from: {listing([part for part in parts if part] or names.keys)}."
            )
        choice |= found or {wanted: wanted}
    return choice


def _is_state(column: Column) -> bool:
    """Not text, and not an image, whether it is stored as pixels or as a JPEG's bytes."""
    if column.dtype.kind not in "biuf" or not column.shape:
        return False
    if column.dtype == np.uint8 and width(column) >= 192:  # 8 x 8 in colour
        return False
    return len(column.shape) < 3 or width(column) < 32 * 32


def float_type(columns: Sequence[Column]) -> type:
    """float32 unless the file is more precise: replaying a step in a simulator needs the digits."""
    return np.float64 if any(column.dtype == np.float64 for column in columns) else np.float32


def copy_rows(columns: Sequence[Column], start: int, out: np.ndarray) -> None:
    """Fill `out` with the columns side by side, from row `start` on."""
    left = 0
    for column in columns:
        for rows, values in chunks(column, start, start + len(out)):
            out[rows, left : left + width(column)] = values
        left += width(column)


def pick_rows(columns: Sequence[Column], rows: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` with the given rising rows of the columns side by side."""
    left, first = 0, rows[0]
    for column in columns:
        for place, values in chunks(column, first, rows[-1] + 1):
            low, high = np.searchsorted(rows, (first + place.start, first + place.stop))
            inside = rows[low:high] - first - place.start
            out[low:high, left : left + width(column)] = values[inside]
        left += width(column)


def find_jumps(block: Block, selection: Selection, steps: int) -> np.ndarray:
    """(steps,) bool: the logged next observation is not the one in the following row."""
    jumps = np.zeros(steps, bool)
    for part, key in selection.following.items():
        logged = chunks(block.column(key), 0, steps - 1)
        following = chunks(block.column(selection.parts[part]), 1, steps)
        for (rows, a), (_, b) in zip(logged, following, strict=True):
            # The tolerance lets one of the two be stored in single precision.
            jumps[rows] |= ~np.isclose(a, b, rtol=1e-5, atol=1e-6, equal_nan=True).all(axis=1)
    return jumps

"""Choosing the parts of an observation, and joining columns into matrices."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from advisor_rl.data.log import Block, Column, chunks, open_column, width
from advisor_rl.data.names import Names, Parts, listing
from advisor_rl.errors import InputError
from advisor_rl.files import check_unpacked_size
from advisor_rl.layout import WHOLE, Layout


@dataclass(frozen=True)
class Selection:
    """The columns that make up an observation."""

    parts: Parts
    following: Parts
    """The same parts of the next observation, or nothing where the file lacks any of them."""
    widths: list[int]
    layout: Layout
    skipped: tuple[str, ...]
    """Parts that are no vectors of numbers."""

    def open(self, block: Block, steps: int, where: str) -> tuple[list[Column], list[Column]]:
        """A block's observations, which may have a row more, and its next ones if it logs them."""
        states = open_vector(block, self.parts.values(), self.widths, [steps, steps + 1], where)
        if not self.following:
            return states, []
        return states, open_vector(block, self.following.values(), self.widths, [steps], where)


def select(names: Names, block: Block, chosen: Sequence[str] | None = None) -> Selection:
    """The parts in `chosen`, or else every part that is a state."""
    parts, following = names.parts("observations"), names.parts("next_observations")
    if set(following) != set(parts) and len(following) == len(parts):
        following = dict(zip(parts, following.values(), strict=True))
    if chosen and WHOLE in following and WHOLE in parts:
        following[parts[WHOLE]] = following[WHOLE]
    if chosen:
        parts = _choose(names, parts, chosen)
    states = {part: key for part, key in parts.items() if _is_state(block.column(key))}
    following = {part: following.get(part, f"next_{key}") for part, key in states.items()}
    widths = [width(block.column(key)) for key in states.values()]
    # A table's x, y, z are elements of one array, whereas a dictionary's parts have names.
    plain = all(part == key and len(block.column(key).shape) == 1 for part, key in states.items())
    return Selection(
        states,
        following if set(following.values()) <= set(names.keys) else {},
        widths,
        Layout.plain(len(states)) if plain else Layout.of(zip(states, widths, strict=True)),
        tuple(part or key for part, key in parts.items() if part not in states),
    )


def describes_flat_vector(names: Names, chosen: Sequence[str]) -> bool:
    """Whether `chosen` says what the file's one observation vector holds, and picks no columns."""
    parts = names.parts("observations")
    flat = bool(parts) and all(part in (WHOLE, key) for part, key in parts.items())
    others = set(chosen) - {parts.get(WHOLE)}
    return flat and bool(others) and others.isdisjoint(names.keys)


def _choose(names: Names, parts: Parts, chosen: Sequence[str]) -> Parts:
    choice: Parts = {}
    for wanted in chosen:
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


def open_vector(
    block: Block, keys: Iterable[str], widths: Sequence[int], lengths: Sequence[int], where: str
) -> list[Column]:
    """The columns of one vector, checked to be numbers of these widths and one of these lengths."""
    columns = []
    for key, expected in zip(keys, widths, strict=True):
        column = open_column(block, key, where)
        if column.dtype.kind not in "biuf":
            raise InputError(
                f"{where}: {key!r} does not hold plain numbers. Save it as a NumPy array."
            )
        if not column.shape or column.shape[0] not in lengths or width(column) != expected:
            raise InputError(
                f"{where}: {key!r} has shape {column.shape} where {lengths[0]:,} rows of "
                f"{expected} are expected. Store one row a step, or choose columns with --key."
            )
        columns.append(column)
    check_unpacked_size(where, sum(math.prod(c.shape) * c.dtype.itemsize for c in columns))
    return columns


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


def find_jumps(states: Sequence[Column], following: Sequence[Column]) -> np.ndarray:
    """(steps,) bool: the logged next observation is not the one in the following row."""
    steps = following[0].shape[0]
    jumps = np.zeros(steps, bool)
    for state, logged in zip(states, following, strict=True):
        pairs = zip(chunks(logged, 0, steps - 1), chunks(state, 1, steps), strict=True)
        for (rows, a), (_, b) in pairs:
            # The tolerance lets one of the two be stored in single precision.
            jumps[rows] |= ~np.isclose(a, b, rtol=1e-5, atol=1e-6, equal_nan=True).all(axis=1)
    return jumps

"""What a reader hands over: named columns that are read only when they are asked for."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from advisor_rl.data.dataset import EnvRecord
from advisor_rl.errors import InputError

_CHUNK_BYTES = 2**22


class Column(Protocol):
    """An array, possibly still on disk. Callers read its rows in rising order."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def __getitem__(self, rows: slice, /) -> np.ndarray: ...


@dataclass(frozen=True)
class Block:
    """The columns of consecutive steps, under the file's own names."""

    keys: Sequence[str]
    """Nested names are joined with a slash. Parts of an observation are listed in their order."""
    column: Callable[[str], Column]
    """Opens a column, or raises KeyError."""

    @classmethod
    def of(cls, columns: Mapping[str, Column]) -> Block:
        return cls(list(columns), columns.__getitem__)


@dataclass(frozen=True)
class Log:
    """A file's contents before they are cut into episodes."""

    format: str
    blocks: Sequence[Block]
    grouped_by: str | None = None
    """Where each block is one episode: how the file groups them, in words."""
    finished: bool = False
    """The format stores no unfinished episode."""
    rewards_aligned: bool = False
    """The format has exactly one reward a step, so they can be counted in place of the actions."""
    starts_midway: bool = False
    """Each block may begin inside an episode, as a ring buffer does once it has wrapped."""
    returns_only: bool = False
    """Each row is a whole episode, with its return as the reward."""
    env: EnvRecord | None = None
    evaluation_env: EnvRecord | None = None
    reference_scores: tuple[float, float] | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Rows:
    """A range of another column's rows."""

    source: Column
    start: int
    stop: int

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.stop - self.start, *self.source.shape[1:])

    @property
    def dtype(self) -> np.dtype:
        return self.source.dtype

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(self.shape[0])
        return self.source[self.start + start : self.start + stop]


def open_column(block: Block, key: str, where: str) -> Column:
    try:
        return block.column(key)
    except KeyError:
        raise InputError(
            f"{where} has no {key!r}, unlike the first episode. Repair or remove that episode."
        ) from None


def width(column: Column) -> int:
    """The number of values in one row."""
    return math.prod(column.shape[1:])


def chunks(column: Column, start: int, stop: int) -> Iterator[tuple[slice, np.ndarray]]:
    """Rows `start` to `stop` as matrices of a few megabytes, each with its place from `start`."""
    size = max(1, _CHUNK_BYTES // (8 * max(1, width(column))))
    for low in range(start, stop, size):
        high = min(low + size, stop)
        yield slice(low - start, high - start), column[low:high].reshape(high - low, -1)


def naturally_sorted(names: Iterable[Any]) -> list[Any]:
    """Sorted by name, with episode_2 before episode_10."""
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(20), str(name)))

"""How the parts of an observation are laid out in one flat vector."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate

WHOLE = ""
"""The key of an observation that is a plain array. Nested keys are joined with a slash."""

TIME_LEFT = "<time left>"
"""The key of a part that no environment emits: 1 - step / horizon, for policies trained on it."""


@dataclass(frozen=True)
class Layout:
    """The keys of an observation with their widths, in the order in which they are joined."""

    parts: tuple[tuple[str, int], ...]

    @classmethod
    def of(cls, parts: Iterable[tuple[str, int]]) -> Layout:
        return cls(tuple((str(key), int(width)) for key, width in parts))

    @classmethod
    def plain(cls, width: int) -> Layout:
        return cls.of([(WHOLE, width)])

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(key for key, _ in self.parts)

    @property
    def width(self) -> int:
        return sum(width for _, width in self.parts)

    @property
    def named(self) -> bool:
        """Whether the parts have names by which they can be matched and reordered."""
        return WHOLE not in self.keys

    def slices(self) -> dict[str, slice]:
        """The columns of each part."""
        ends = accumulate(width for _, width in self.parts)
        return {k: slice(end - w, end) for (k, w), end in zip(self.parts, ends, strict=True)}

    def __str__(self) -> str:
        return ", ".join(f"{key or 'array'} ({width})" for key, width in self.parts)

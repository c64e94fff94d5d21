"""How a long call tells its caller where it is. The library itself prints nothing."""

from collections.abc import Callable
from typing import NamedTuple


class Progress(NamedTuple):
    stage: str
    done: int = 0
    total: int | None = None
    detail: str = ""
    lasting: bool = False
    """A result or a warning, which should stay in view when the next stage begins."""


OnProgress = Callable[[Progress], None]


def silent(progress: Progress) -> None:
    """The default listener."""


def report_count(report: OnProgress, stage: str, done: int, total: int) -> None:
    """For `advisor_rl`, whose callbacks give plain counts."""
    report(Progress(stage, done, total))

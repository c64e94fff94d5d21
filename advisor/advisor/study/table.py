"""The results of a study as one CSV table, a row for each job. It needs no torch."""

import csv
import io
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

from advisor.report.wording import visible
from advisor_evaluation import Regime
from advisor_evaluation.samples import LARGEST_RETURN
from advisor_rl.errors import InputError
from advisor_rl.files import read_head

FORMAT_VERSION = 1
RESULTS = "results.csv"
AUTO = "auto"
MAX_TABLE_BYTES = 256 * 2**20

_CAUSE_LENGTH = 600
_CURVE_POINTS = 2_000
_FORMULA = "=", "+", "-", "@", "'"


class Kind(StrEnum):
    DATASET = "dataset"
    PRETRAINING = "pretraining"
    DIAGNOSIS = "diagnosis"
    RUN = "run"


class Status(StrEnum):
    DONE = "done"
    FAILED = "failed"
    BLOCKED = "blocked"
    """A job that it needs has failed."""
    WAITING = "waiting"


class Names(NamedTuple):
    """A job's place in the grid."""

    kind: Kind
    task: str
    dataset: str
    start: str = ""
    """The pretrainer, or the name of the given checkpoint."""
    recipe: str = ""
    seed: int | None = None
    metric: str = ""

    def __str__(self) -> str:
        parts = *self[1:5], "" if self.seed is None else f"seed {self.seed}", self.metric
        return f"{self.kind} {' / '.join(filter(None, parts))}"


Curve = tuple[tuple[int, float], ...]


@dataclass(frozen=True)
class Row:
    job: str
    """The hash of the job's definition."""
    names: Names
    status: Status
    regime: Regime | None = None
    conclusive: bool | None = None
    advised: str = ""
    policy_return: float | None = None
    """J(π0). In a diagnosis by another metric, this and the next four are in its units."""
    data_return: float | None = None
    margin: float | None = None
    low: float | None = None
    high: float | None = None
    final_return: float | None = None
    delivered_return: float | None = None
    episodes: int | None = None
    """A dataset's, or those that a diagnosis played."""
    steps: int | None = None
    evaluation_steps: int | None = None
    seconds: float | None = None
    digest: str = ""
    """Of the dataset that the job made, or of its policy's tensors and of their file.

    A file changes with any setting that a release adds, but older tables hold its digest alone.
    """
    cause: str = ""
    curve: Curve = ()

    def made_the_same(self, other: Row) -> bool:
        return not set(self.digest.split()).isdisjoint(other.digest.split())

    def return_at(self, step: float) -> float:
        """The last evaluation up to `step`."""
        return [mean for at, mean in self.curve if at <= step][-1]


_VALUES = [field.name for field in fields(Row)][2:]
_COLUMNS = ["format", "job", *Names._fields, *_VALUES]


def table_text(lines: Iterable[str]) -> str:
    """From `line_of` each row."""
    return "".join([",".join(_COLUMNS), "\n", *lines])


def line_of(row: Row) -> str:
    values = {name: getattr(row, name) for name in _VALUES}
    values["cause"] = " ".join(row.cause.split())[:_CAUSE_LENGTH]
    values["seconds"] = row.seconds and round(row.seconds, 2)
    every = math.ceil(len(row.curve) / _CURVE_POINTS) or 1
    points = row.curve[:-1:every] + row.curve[-1:]
    values["curve"] = " ".join(f"{step}={_cell(mean)}" for step, mean in points)
    text = io.StringIO()
    cells = FORMAT_VERSION, row.job, *row.names, *values.values()
    csv.writer(text, lineterminator="\n").writerow(map(_cell, cells))
    return text.getvalue()


def _cell(value: Any) -> str:
    if isinstance(value, str):
        # A spreadsheet runs text that begins like a formula, unless an apostrophe comes first.
        return "'" * (text := visible(value)).lstrip().startswith(_FORMULA) + text
    if isinstance(value, float):
        return f"{value:.7g}"
    return "" if value is None else str(value).lower()


def read_table(path: Path) -> list[Row]:
    read_head(path)
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(f"{path} is over {MAX_TABLE_BYTES >> 20} MiB, so it is no study's table.")
    with path.open(encoding="utf-8-sig", newline="") as file:
        reader = csv.reader(file, strict=True)
        try:
            header = [name.strip().lower() for name in next(reader, [])]
            if missing := [name for name in _COLUMNS if name not in header]:
                raise InputError(
                    f"{path} is not a study's {RESULTS}: it has no column {missing[0]}. Check the "
                    "path, and that the headings are on the first line with commas between them."
                )
            return [_row(header, cells, path) for cells in reader if "".join(cells).strip()]
        except (ValueError, KeyError, csv.Error) as error:
            raise InputError(
                f"{path} is damaged at line {reader.line_num} ({error!s:.100}). Restore the "
                "table, or delete that line."
            ) from error


def _row(header: list[str], line: list[str], path: Path) -> Row:
    if len(line) != len(header):
        raise ValueError("it has too many or too few cells")
    cells = dict(zip(header, line, strict=True))
    if _count(cells["format"]) > FORMAT_VERSION:
        raise InputError(f"{path} was written by a later advisor. Upgrade advisor.")
    values = {name: _READERS.get(name, _text)(cells[name]) for name in _COLUMNS[1:]}
    names = Names(*(values.pop(name) for name in Names._fields))
    row = Row(names=names, **values)
    if row.status is Status.DONE and names.kind is Kind.RUN:
        needed = names.seed, row.policy_return, row.final_return, row.delivered_return, row.seconds
        if None in needed or not row.steps or not row.curve or row.curve[0][0]:
            raise ValueError("a finished run lacks a result")
    measured = row.policy_return, row.data_return, row.margin, row.low, row.high
    if row.regime and names.kind is Kind.DIAGNOSIS and None in measured:
        raise ValueError("a diagnosis lacks a result")
    return row


def _text(cell: str) -> str:
    return cell.removeprefix("'")


def _number(cell: str) -> float:
    if not abs(value := float(cell)) <= LARGEST_RETURN:
        raise ValueError(f"{cell} is not finite")
    return value


def _count(cell: str) -> int:
    # pandas writes 3.0 in a column that has empty cells.
    if not 0 <= (value := int(cell.removesuffix(".0"))) < 2**63:
        raise ValueError(f"{cell} is no count")
    return value


def _curve(cell: str) -> Curve:
    points = (point.split("=") for point in cell.split())
    return tuple((_count(step), _number(mean)) for step, mean in points)


def _optional(read: Callable[[str], Any]) -> Callable[[str], Any]:
    return lambda cell: read(cell) if cell else None


_READERS: dict[str, Callable[[str], Any]] = {
    "kind": Kind,
    "status": Status,
    "regime": _optional(Regime),
    "conclusive": _optional(lambda cell: {"true": True, "false": False}[cell.lower()]),
    "curve": _curve,
    **dict.fromkeys(("seed", "episodes", "steps", "evaluation_steps"), _optional(_count)),
    **{field.name: _optional(_number) for field in fields(Row) if field.type == float | None},
}

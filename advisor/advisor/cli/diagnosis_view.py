"""A diagnosis at a glance."""

from collections.abc import Iterator
from dataclasses import asdict

from rich.console import Group, RenderableType
from rich.text import Text

from advisor.cli.layout import Row, fact_rows, finding_rows, number, rows
from advisor.cli.terminal import plain
from advisor.diagnosis import Diagnosis
from advisor.metrics import Metric
from advisor.report import wording
from advisor_evaluation import Regime

_COLOURS = {Regime.SUPERIOR: "green", Regime.COMPARABLE: "yellow", Regime.INFERIOR: "magenta"}
_CELLS = 61


def brief(diagnosis: Diagnosis) -> RenderableType:
    """The regime, both returns and the gap."""
    d = diagnosis
    headline = Text.assemble(
        (d.regime.title(), f"bold {_COLOURS[d.regime]}"),
        f": {wording.MEANINGS[d.regime]} ",
        ("(conclusive)", "dim") if d.conclusive else ("(not conclusive)", "bold"),
    )
    policy, data = wording.SIDES[d.metric]
    played, logged = wording.sides(d)
    caveat = wording.caveat(d)
    place = "the data" if d.metric is Metric.Q_FUNCTION else d.env
    table = rows(
        [
            *([("Metric", plain(caveat, "yellow"))] if caveat else []),
            (policy, played + (f" of {place}" if place else "")),
            (data, logged),
            ("Gap", wording.gap(d)),
            ("", ""),
            ("", _gauge(d)),
        ]
    )
    return Group(headline, Text(), table)


def full(diagnosis: Diagnosis) -> RenderableType:
    advice = diagnosis.recommendation
    family = wording.FAMILIES[advice.family]
    return Group(
        brief(diagnosis),
        Text(),
        rows(_details(diagnosis)),
        Text(),
        rows(
            [
                ("Recipe", plain(advice.recipe, "bold") + plain(f" ({family})")),
                ("Why", advice.reason),
                ("Evidence", advice.evidence),
            ]
        ),
    )


def _details(d: Diagnosis) -> Iterator[Row]:
    yield from wording.details(d)
    yield from fact_rows([asdict(fact) for fact in d.load])
    yield from finding_rows([asdict(finding) for finding in d.findings])


def _gauge(d: Diagnosis) -> Text:
    """The gap's interval on an axis that the margin divides into the three regimes."""
    low, high = d.interval
    reach = max(3 * d.margin, 1.05 * abs(low), 1.05 * abs(high)) or 1.0
    middle = _CELLS // 2

    def cell(value: float) -> int:
        return middle + round(middle * value / reach)

    left, right = min(cell(-d.margin), middle - 1), max(cell(d.margin), middle + 1)
    axis, bar = ["─"] * _CELLS, [" "] * _CELLS
    axis[left] = axis[right] = "┼"
    for (start, end), mark in (d.interval, "┄"), (d.tested_interval, "━"):
        first, last = cell(max(start, low)), cell(min(end, high))
        bar[first : last + 1] = mark * (last - first + 1)
    bar[cell(d.gap)] = "●"
    size = number(d.margin, d.score_range.span)
    legend = "\n━ as tested, against this data   ┄ with the data's own noise" if "┄" in bar else ""
    names = "Inferior" + "Comparable".center(_CELLS - 16) + "Superior"
    ticks = f"-{size}".rjust(left + 1) + " " * (right - left - 1) + f"+{size}"
    return Text.assemble(
        (names + "\n", "dim"),
        ("".join(bar).rstrip() + "\n", f"bold {_COLOURS[d.regime]}"),
        "".join(axis) + "\n",
        (ticks + legend, "dim"),
    )

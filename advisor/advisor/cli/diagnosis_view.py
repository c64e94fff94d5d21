"""A diagnosis at a glance."""

from collections.abc import Iterator
from dataclasses import asdict
from functools import partial

from rich.console import Group, RenderableType
from rich.text import Text

from advisor.cli.layout import Row, counted, fact_rows, finding_rows, number, rows
from advisor.cli.terminal import plain
from advisor.diagnosis import Diagnosis
from advisor.metrics import Metric
from advisor_evaluation import Regime, Sample

_COLOURS = {Regime.SUPERIOR: "green", Regime.COMPARABLE: "yellow", Regime.INFERIOR: "magenta"}
_CELLS = 61
_SIDES = {
    Metric.RETURN: ("J(π0)", "J(π_D)"),
    Metric.Q_FUNCTION: ("Q(s, π0)", "Q(s, a_D)"),
    Metric.BC: ("J(π0)", "J(clone)"),
    Metric.DENSE_PROXY: ("Dense π0", "Dense π_D"),
}


def brief(diagnosis: Diagnosis) -> RenderableType:
    """The regime, both returns and the gap."""
    d, show = diagnosis, partial(number, scale=diagnosis.score_range.span)
    meaning = {
        Regime.SUPERIOR: "the policy is better than its data",
        Regime.COMPARABLE: "neither policy nor data is clearly better",
        Regime.INFERIOR: "the policy is worse than its data",
    }[d.regime]
    headline = Text.assemble(
        (d.regime.title(), f"bold {_COLOURS[d.regime]}"),
        f": {meaning} ",
        ("(conclusive)", "dim") if d.conclusive else ("(not conclusive)", "bold"),
    )

    def side(sample: Sample) -> str:
        return f"{show(sample.mean)} ± {show(sample.sd)} over {counted(sample.episodes, 'episode')}"

    low, high = (show(end, sign="+") for end in d.interval)
    policy, data = _SIDES[d.metric]
    place = "the data" if d.metric is Metric.Q_FUNCTION else d.env
    table = rows(
        [
            *_caveat(d),
            (policy, side(d.policy) + (f" of {place}" if place else "")),
            (data, side(d.dataset)),
            ("Gap", f"{show(d.gap, sign='+')}, {d.confidence:.0%} interval {low} to {high}"),
            ("", ""),
            ("", _gauge(d)),
        ]
    )
    return Group(headline, Text(), table)


def full(diagnosis: Diagnosis) -> RenderableType:
    advice = diagnosis.recommendation
    family = {"pi0-centric": "π0-centric", "d-centric": "D-centric"}[advice.family]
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


def _caveat(d: Diagnosis) -> Iterator[Row]:
    if d.metric is not Metric.RETURN:
        a = d.metric_accuracy
        text = (
            f"{d.metric}, a diagnostic only. On {a.settings} of Li et al. (2026) it had "
            f"{a.accuracy:.0%} accuracy and {a.opposite:.0%} opposite predictions; the raw return "
            f"had {a.return_accuracy:.0%} and {a.return_opposite:.0%}."
        )
        yield "Metric", plain(text, "yellow")


def _details(d: Diagnosis) -> Iterator[Row]:
    scores, show = d.score_range, partial(number, scale=d.score_range.span)
    margin = (
        f"±{show(d.margin)}, {d.margin / scores.span:.0%} of the range "
        f"{show(scores.low)} to {show(scores.high)} ({scores.source})."
    )
    if d.flip_margin is not None:
        other = "above" if d.regime is not Regime.COMPARABLE else "below"
        margin += f" The verdict flips {other} {show(d.flip_margin)}."
    yield "Margin", margin
    tests = f"Superior p = {d.p_superior:.2g}, Inferior p = {d.p_inferior:.2g}"
    tests += f", at level {d.level:.2g}"
    if d.test != "welch" and d.welch_p_superior is not None:
        tests += f" (plain Welch: {d.welch_p_superior:.2g}, {d.welch_p_inferior:.2g})"
    yield "Tests", tests
    if not d.conclusive:
        yield "To settle", _shortfall(d)
    yield from fact_rows([asdict(fact) for fact in d.load])
    yield from finding_rows([asdict(finding) for finding in d.findings])


def _shortfall(d: Diagnosis) -> str:
    thin = {"policy": "the policy", "dataset": "the dataset"}.get(d.thin or "", "both sides")
    needs = (d.policy_episodes_needed, "of the policy"), (d.dataset_episodes_needed, "of data")
    more = [f"{counted(count, 'more episode')} {what}" for count, what in needs if count]
    if not more:
        return "The gap is so near the margin that no practical number of episodes would settle it."
    return f"The evidence on {thin} is thin. About {' and '.join(more)} would settle it."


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

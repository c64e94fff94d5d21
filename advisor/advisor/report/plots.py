"""The plots, each as the `src` of an <img>."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from advisor.diagnosis import Diagnosis
from advisor.report import canvas
from advisor.report.canvas import DATA, GAIN, INK, LOSS, MUTED, POLICY
from advisor.report.outcome import Curve, Outcome

_BINS = 32
_DOTS = 60
_DASHES = (0, (4, 2.5))
_ZONES = {"Inferior": "#f7e9f3", "Comparable": "#fbf1d3", "Superior": "#e3f3ea"}


class Line(NamedTuple):
    series: np.ndarray
    colour: str
    dashed: bool


def distributions(d: Diagnosis) -> str:
    """A histogram of each side's episodes, the policy's above the axis and the data's below."""
    axes = canvas.plot(5.2, 2.2, left=0.3, right=0.3)
    sides = (d.policy, d.policy_returns, POLICY, 1), (d.dataset, d.dataset_returns, DATA, -1)
    seen = [x for s, returns, *_ in sides for x in returns or (s.mean - s.sd, s.mean + s.sd)]
    pad = (np.ptp(seen) or d.score_range.span) / _BINS / 2
    edges = np.linspace(min(seen) - pad, max(seen) + pad, _BINS + 2)
    for sample, returns, colour, up in sides:
        if returns:
            counts = np.histogram(returns, edges)[0]
            axes.stairs(up * counts / counts.max(), edges, fill=True, color=colour, alpha=0.55)
        else:
            ends = sample.mean - sample.sd, sample.mean + sample.sd
            axes.fill_between(ends, 0, up * 0.3, color=colour, alpha=0.25, linewidth=0)
        axes.plot([sample.mean] * 2, [0, up * 1.1], color=colour, linewidth=1.8)
        canvas.label(axes, "mean", (sample.mean, up * 1.23), colour, ha="center")
    axes.axhline(0, color=MUTED, linewidth=0.6)
    axes.set(ylim=(-1.45, 1.35), yticks=[])
    return canvas.image(axes)


def gap(d: Diagnosis) -> str:
    """The gap's intervals on an axis that the margin divides into the three regimes."""
    axes = canvas.plot(5.2, 2.2, left=0.3, right=0.3)
    low, high = d.interval
    reach = max(3 * d.margin, 1.12 * abs(low), 1.12 * abs(high)) or d.score_range.span
    edges = -reach, -d.margin, d.margin, reach
    for i, ((name, colour), align) in enumerate(
        zip(_ZONES.items(), ("left", "center", "right"), strict=True)
    ):
        axes.axvspan(edges[i], edges[i + 1], color=colour, linewidth=0)
        chosen = name.lower() == d.regime
        at, weight = ((i - 1) * 0.96 * reach, 0.88), "bold" if chosen else "normal"
        canvas.label(axes, name, at, INK if chosen else MUTED, ha=align, fontweight=weight)
    axes.vlines(edges[1:3], 0, 0.78, color=MUTED, linewidth=0.8, linestyles=_DASHES)
    tested = np.clip(d.tested_interval, low, high)
    axes.plot(d.interval, [0.42] * 2, "|-", color=INK, linewidth=1.1, markersize=9)
    axes.plot(tested, [0.42] * 2, color=INK, linewidth=4.5, solid_capstyle="butt")
    axes.plot(d.gap, 0.42, "o", color="white", markeredgecolor=INK, markeredgewidth=1.6, ms=8)
    axes.set(xlim=(-reach, reach), ylim=(0, 1), yticks=[])
    return canvas.image(axes)


def learning(outcome: Outcome, colour: str, columns: int) -> str:
    """One run's curve against both priors, with its stability and plasticity beside it."""
    curve, log = outcome.curve, outcome.source.log
    assert curve is not None
    width, height = {1: (10.4, 3.3), 2: (5.0, 2.7)}.get(columns, (3.4, 2.4))
    axes = canvas.plot(width, height, right=0.6)
    if (episodes := log.series.get("episode_return")) is not None:
        axes.plot(*canvas.thinned(episodes), ".", color=MUTED, alpha=0.4, ms=5, markeredgewidth=0)
    _evaluations(axes, curve, colour)
    _priors(axes, curve)
    if (floor := outcome.source.settings.get("floor")) is not None:
        axes.axhline(float(floor), color=LOSS, linewidth=1, linestyle=":")
    for kind, marker in ("reset", "v"), ("rollback", "X"):
        steps = sorted({step for event, step in log.marks if event == kind})
        place = axes.get_xaxis_transform()
        axes.plot(steps, [0.98] * len(steps), marker, color=INK, ms=6, transform=place)
    canvas.along_steps(axes, max(curve.steps[-1], log.step))
    _terms(axes, curve, inch=1 / (width - 1.2))
    return canvas.image(axes)


def together(curves: Sequence[tuple[Curve, str]]) -> str:
    axes = canvas.plot(10.4, 3.5)
    for curve, colour in curves:
        _evaluations(axes, curve, colour)
    for curve in {(c.means[0], c.dataset_mean): c for c, _ in curves}.values():
        _priors(axes, curve)
    canvas.along_steps(axes, max(curve.steps[-1] for curve, _ in curves))
    return canvas.image(axes)


def metric(lines: Sequence[Line], *, wide: bool) -> str:
    """Positive values that span decades, as losses do, get a logarithmic axis."""
    axes = canvas.plot(5.2, 2.3) if wide else canvas.plot(3.4, 1.7)
    shown = [canvas.thinned(line.series) for line in lines]
    for points, (_, colour, dashed) in zip(shown, lines, strict=True):
        marker, style = "o" if points.shape[1] == 1 else "", _DASHES if dashed else "-"
        axes.plot(*points, color=colour, linewidth=1.4, linestyle=style, marker=marker, ms=3)
    steps, values = np.concatenate(shown, axis=1)
    if 0 < 100 * values.min() < values.max():
        axes.set_yscale("log")
        axes.yaxis.set(major_locator=LogLocator(numticks=5), minor_locator=NullLocator())
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: canvas.tick(value)))
    canvas.along_steps(axes, steps.max())
    return canvas.image(axes)


def _evaluations(axes: Axes, curve: Curve, colour: str) -> None:
    # Thinning keeps the points that the terms rest on.
    spread = np.linspace(0, len(curve.means) - 1, 5 * _DOTS).astype(int)
    kept = np.union1d(spread, [curve.means.argmin(), curve.means.argmax()])
    steps, means, errors = curve.steps[kept], curve.means[kept], curve.errors[kept]
    axes.fill_between(steps, means - errors, means + errors, color=colour, alpha=0.14, linewidth=0)
    axes.plot(steps, means, "o-" if len(kept) <= _DOTS else "-", color=colour, lw=1.8, ms=3.5)


def _priors(axes: Axes, curve: Curve) -> None:
    for value, colour in (curve.means[0], POLICY), (curve.dataset_mean, DATA):
        if value is not None:
            axes.axhline(value, color=colour, linewidth=1.2, linestyle=_DASHES, zorder=1.5)


def _terms(axes: Axes, curve: Curve, inch: float) -> None:
    """In the right margin: down from the better prior to the worst point, then up to the best."""
    terms, place = curve.terms, axes.get_yaxis_transform()
    worst = terms.prior + terms.stability
    for level in worst, terms.best:
        axes.axhline(level, color=MUTED, linewidth=0.5, linestyle=":", zorder=1)
    low, high = axes.set_ylim(axes.get_ylim())
    for name, start, end, colour, x in (
        ("stability", terms.prior, worst, LOSS, 1 + 0.12 * inch),
        ("plasticity", worst, terms.best, GAIN, 1 + 0.39 * inch),
    ):
        head = "_" if abs(end - start) < 0.03 * (high - low) else "v" if end < start else "^"
        style: dict[str, Any] = {"color": colour, "transform": place, "clip_on": False}
        axes.plot([x, x], [start, end], linewidth=1.8, **style)
        axes.plot([x], [end], head, ms=6, **style)
        middle = np.clip((start + end) / 2, low + 0.13 * (high - low), high - 0.13 * (high - low))
        canvas.label(axes, name, (x, middle), colour, xycoords=place, xytext=(4, 0), rotation=90)

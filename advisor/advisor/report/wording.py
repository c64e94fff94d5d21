"""Numbers and sentences that the report and the terminal both show."""

import math
import unicodedata
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from advisor.metrics import Metric

if TYPE_CHECKING:
    from advisor.diagnosis import Diagnosis

MEANINGS = {
    "superior": "the policy is better than its data",
    "comparable": "neither policy nor data is clearly better",
    "inferior": "the policy is worse than its data",
}
FAMILIES = {"pi0-centric": "π0-centric", "d-centric": "D-centric"}
SIDES = {
    Metric.RETURN: ("J(π0)", "J(π_D)"),
    Metric.Q_FUNCTION: ("Q(s, π0)", "Q(s, a_D)"),
    Metric.BC: ("J(π0)", "J(clone)"),
    Metric.DENSE_PROXY: ("Dense π0", "Dense π_D"),
}


def visible(text: object) -> str:
    """With control codes spelled out, so that they can neither act nor reorder the text."""
    hidden = "Cc", "Cf", "Cs"
    return "".join(ascii(c)[1:-1] if unicodedata.category(c) in hidden else c for c in str(text))


def number(value: float, scale: float, sign: str = "") -> str:
    """With the decimals that suit a task whose returns span `scale`."""
    decimals = min(max(3 - math.floor(math.log10(abs(scale) or 1)), 1), 8)
    return f"{value:{sign or '-'}z,.{decimals}f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def bases(d: Diagnosis) -> tuple[str, str]:
    """What each mean rests on. A J(π_D) that the user gave is recorded as one episode."""
    played, logged = (f"over {counted(s.episodes, 'episode')}" for s in (d.policy, d.dataset))
    return played, logged if d.dataset.episodes > 1 else "from one value"


def sides(d: Diagnosis) -> list[str]:
    """The policy's sample and the dataset's."""
    show, samples = partial(number, scale=d.score_range.span), (d.policy, d.dataset)
    return [f"{show(s.mean)} ± {show(s.sd)} {n}" for s, n in zip(samples, bases(d), strict=True)]


def gap(d: Diagnosis) -> str:
    value, low, high = (number(x, d.score_range.span, "+") for x in (d.gap, *d.interval))
    return f"{value}, {d.confidence:.0%} interval {low} to {high}"


def caveat(d: Diagnosis) -> str | None:
    if d.metric is Metric.RETURN:
        return None
    a = d.metric_accuracy
    return (
        f"{d.metric}, a diagnostic only. On {a.settings} of Li et al. (2026) it had "
        f"{a.accuracy:.0%} accuracy and {a.opposite:.0%} opposite predictions; the raw return "
        f"had {a.return_accuracy:.0%} and {a.return_opposite:.0%}."
    )


def details(d: Diagnosis) -> Iterator[tuple[str, str]]:
    """The margin, the tests and the rollouts, each with its label."""
    scores, show = d.score_range, partial(number, scale=d.score_range.span)
    margin = (
        f"±{show(d.margin)}, {d.margin / scores.span:.0%} of the range "
        f"{show(scores.low)} to {show(scores.high)} ({scores.source})."
    )
    if d.flip_margin is not None:
        other = "below" if d.regime == "comparable" else "above"
        margin += f" The verdict flips {other} {show(d.flip_margin)}."
    yield "Margin", margin
    tests = f"Superior p = {d.p_superior:.2g}, Inferior p = {d.p_inferior:.2g}"
    tests += f", at level {d.level:.2g}"
    if d.test != "welch" and d.welch_p_superior is not None:
        tests += f" (plain Welch: {d.welch_p_superior:.2g}, {d.welch_p_inferior:.2g})"
    yield "Tests", tests
    if not d.conclusive:
        yield "To settle", shortfall(d)
    if d.route:
        yield "Route", d.route


def shortfall(d: Diagnosis) -> str:
    thin = {"policy": "the policy", "dataset": "the dataset"}.get(d.thin or "", "both sides")
    needs = (d.policy_episodes_needed, "of the policy"), (d.dataset_episodes_needed, "of data")
    more = [f"{counted(count, 'more episode')} {what}" for count, what in needs if count]
    if not more:
        return "The gap is so near the margin that no practical number of episodes would settle it."
    return f"The evidence on {thin} is thin. About {' and '.join(more)} would settle it."

"""What a source amounts to: its curve, its figures and its headline."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from advisor.report import wording
from advisor.report.sources import Source
from advisor_evaluation import Decomposition, decompose

_DELIVERED = {"last": "the last policy", "best": "the best policy on the curve"}
_STOPS = {
    "floor": "because the return fell below the floor",
    "callback": "at the request of a callback",
    "caller": "at the request of the control loop",
}


class Fact(NamedTuple):
    label: str
    value: str
    detail: str = ""


@dataclass(frozen=True)
class Curve:
    """The evaluations of a run, of which the first is π0's."""

    steps: np.ndarray
    means: np.ndarray
    errors: np.ndarray
    dataset_mean: float | None
    terms: Decomposition


@dataclass(frozen=True, kw_only=True)
class Outcome:
    source: Source
    kind: str
    headline: str
    alerts: list[str]
    facts: list[Fact]
    notes: list[str]
    curve: Curve | None
    scale: float
    """The span of the task's returns, which sets the decimals."""
    env: str | None
    inputs: list[tuple[str, str]]


def outcome_of(source: Source) -> Outcome:
    d, settings, summary, curve = source.diagnosis, source.settings, source.summary, _curve(source)
    seen = curve.means if curve else [summary.get("final_return") or 1]
    scale = d.score_range.span if d else float(np.abs(seen).max())
    kind = "Diagnosis" if not settings else "Pretraining" if "method" in settings else "Fine-tuning"
    env = settings.get("env") or (d.env if d else None)
    named = {role: file["path"] for role, file in source.files.items()} | settings | {"env": env}
    roles = {"checkpoint": "Policy", "returns": "Trials", "data": "Data", "env": "Environment"}
    findings = [f"{each.message} {each.fix}".strip() for each in d.findings] if d else []
    return Outcome(
        source=source,
        kind=kind,
        headline=_headline(source, curve, scale),
        alerts=list(_alerts(source)),
        facts=list(_facts(source, curve, scale)),
        notes=[*findings, *summary.get("notes", ())],
        curve=curve,
        scale=scale,
        env=env,
        inputs=[(label, str(named[role])) for role, label in roles.items() if named.get(role)],
    )


def _curve(source: Source) -> Curve | None:
    points = source.summary.get("curve") or source.log.evaluations
    if not points:
        return None
    steps, means, errors = np.array(
        [(point["step"], point["mean"], point["standard_error"]) for point in points], float
    ).T
    dataset_mean = source.diagnosis.dataset.mean if source.diagnosis else None
    return Curve(steps, means, errors, dataset_mean, decompose(means, dataset_mean))


def _headline(source: Source, curve: Curve | None, scale: float) -> str:
    d, summary, show = source.diagnosis, source.summary, partial(wording.number, scale=scale)
    if d and not source.settings:
        return f"{d.regime.title()}: {wording.MEANINGS[d.regime]}"
    if not summary:
        return "This run has not finished"
    if curve is None:
        score = summary["final_return"]
        return "A policy was pretrained" + ("" if score is None else f", and scores {show(score)}")
    if summary["delivered"] == "initial":
        return "Nothing beat the starting policy"
    end, start = show(summary["delivered_return"]), show(curve.means[0])
    return f"The delivered policy scores {end}, from {start} at the start"


def _alerts(source: Source) -> Iterator[str]:
    settings, summary, d = source.settings, source.summary, source.diagnosis
    if settings and not summary:
        yield (
            f"The log ends at step {source.log.step:,} of {settings['steps']:,}: the run was "
            "interrupted, or is still going."
        )
    if count := source.log.unreadable:
        yield f"The plots leave out {wording.counted(count, 'damaged line')} of metrics.jsonl."
    if reason := summary.get("stopped"):
        yield f"The run stopped early, {_STOPS.get(reason, f'for this reason: {reason}')}."
    if summary.get("delivered") == "initial":
        yield "The delivered policy is the starting policy π0 itself: no fine-tuned one did better."
    if d and not settings and not d.conclusive:
        yield f"This verdict is not conclusive. {wording.shortfall(d)}"
    if d and (caveat := wording.caveat(d)):
        yield f"The metric is {caveat}"


def _facts(source: Source, curve: Curve | None, scale: float) -> Iterator[Fact]:
    d, settings, summary = source.diagnosis, source.settings, source.summary
    show = partial(wording.number, scale=scale)
    policy, data = wording.SIDES[d.metric] if d else ("J(π0)", "")
    if d:
        played, logged = wording.bases(d)
        start = curve.means[0] if curve else d.policy.mean
        yield Fact("Starting policy", show(start), f"{policy}, {played}")
        yield Fact("Dataset", show(d.dataset.mean), f"{data}, {logged}")
    elif curve:
        yield Fact("Starting policy", show(curve.means[0]), policy)
    if d and not settings:
        yield Fact("Gap", show(d.gap, sign="+"), f"against a margin of ±{show(d.margin)}")
        advice = d.recommendation
        yield Fact("Recipe", advice.recipe, f"recommended; {wording.FAMILIES[advice.family]}")
        return
    if curve and summary:
        which = _DELIVERED.get(summary["delivered"], "π0 itself")
        yield Fact("Delivered", show(summary["delivered_return"]), f"{which}, on new start states")
    elif curve:
        yield Fact("Latest", show(curve.means[-1]), f"at step {curve.steps[-1]:,.0f}")
    if "method" in settings:
        if (score := summary.get("final_return")) is not None:
            yield Fact("Pretrained policy", show(score), "mean return in the simulator")
        yield Fact("Method", settings["method"], f"with the {settings['preset']} preset")
    else:
        recipe = settings["recipe"]["name"]
        advised = d.recommendation.recipe if d else None
        detail = "as recommended" if advised == recipe else f"{advised} was recommended"
        yield Fact("Recipe", recipe, detail if advised else "")
    steps = summary.get("steps", source.log.step)
    yield Fact("Steps", f"{steps:,}", _duration(summary.get("seconds", source.log.seconds)))


def _duration(seconds: Any) -> str:
    if seconds is None:
        return ""
    if seconds < 120:
        return f"in {seconds:.0f} s"
    return f"in {seconds / 60:.0f} min" if seconds < 7200 else f"in {seconds / 3600:.1f} h"

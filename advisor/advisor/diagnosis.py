"""A diagnosis as it is returned and stored. Importing it does not load torch."""

from __future__ import annotations  # or `inspect.signature` fails on the names that need torch

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from advisor import provenance
from advisor.comparability import Finding
from advisor.metrics import ACCURACY, Accuracy, Metric
from advisor.recommendation import Recommendation, recommend
from advisor_evaluation import MarginRule, Regime, Sample, ScoreRange, Verdict

if TYPE_CHECKING:
    from advisor_rl.checkpoints import Fact

_QUANTILES = 200


@dataclass(frozen=True, kw_only=True)
class Diagnosis(Verdict):
    """The verdict, with what it rests on and what to do about it."""

    recommendation: Recommendation
    score_range: ScoreRange
    test: str
    metric: Metric
    """What `policy`, `dataset`, the gap and the margin measure."""
    metric_accuracy: Accuracy
    findings: tuple[Finding, ...] = ()
    load: tuple[Fact, ...] = ()
    """How the checkpoint was read."""
    env: str | None = None
    horizon: int | None = None
    seed: int | None = None
    route: str | None = None
    """How the rollouts were run. None where there were none."""
    policy_returns: tuple[float, ...] = field(default=(), repr=False)
    dataset_returns: tuple[float, ...] = field(default=(), repr=False)
    """Of more than 200 episodes, 200 evenly spaced quantiles from the worst to the best."""
    # The same returns give equal diagnoses, whichever files they came from.
    command: str | None = field(default=None, repr=False, compare=False)
    files: dict[str, dict[str, Any]] = field(default_factory=dict, repr=False, compare=False)
    versions: dict[str, str] = field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def of(
        cls,
        verdict: Verdict,
        rule: MarginRule,
        metric: Metric = Metric.RETURN,
        *,
        logged: np.ndarray | Sequence[float] = (),
        **details: Any,
    ) -> Diagnosis:
        advice = recommend(verdict.regime)
        if metric is not Metric.RETURN:
            advice = replace(advice, evidence=f"For regimes by return only: {advice.evidence}")
        if len(logged) > _QUANTILES:
            logged = np.quantile(logged, np.linspace(0, 1, _QUANTILES), method="nearest")
        return cls(
            **vars(verdict),
            recommendation=advice,
            score_range=rule.score_range,
            test=rule.test,
            metric=metric,
            metric_accuracy=ACCURACY[metric],
            dataset_returns=tuple(map(float, logged)),
            **details,
        )

    def traced_to(
        self,
        words: Sequence[Any],
        options: Mapping[str, Any],
        largest: float = math.inf,
        /,
        **sources: Any,
    ) -> Diagnosis:
        """With the command that repeats it, and the hashes and versions that it rests on.

        `words` and `options` go to `provenance.command`, and the rest to `provenance.fingerprints`.
        """
        return replace(
            self,
            command=provenance.command(["diagnose", *words], options),
            files=provenance.fingerprints(largest, **sources),
            versions=provenance.versions(),
        )

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        content = asdict(self)
        return content.pop("recommendation") | content

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> Diagnosis:
        """The inverse of `to_dict`, also through JSON. Fields that it lacks keep their defaults."""
        builders: dict[str, Any] = {
            "regime": Regime,
            "metric": Metric,
            "policy": lambda sample: _built(Sample, sample),
            "dataset": lambda sample: _built(Sample, sample),
            "score_range": lambda scores: _built(ScoreRange, scores),
            "metric_accuracy": lambda accuracy: _built(Accuracy, accuracy),
            "findings": lambda findings: tuple(_built(Finding, each) for each in findings),
            "load": lambda facts: tuple(map(_fact, facts)),
            "interval": tuple,
            "tested_interval": tuple,
            "policy_returns": tuple,
            "dataset_returns": tuple,
        }
        parts = {name: build(content[name]) for name, build in builders.items() if name in content}
        return _built(cls, {**content, **parts, "recommendation": _built(Recommendation, content)})


def _built(kind: Any, content: Mapping[str, Any]) -> Any:
    return kind(**{f.name: content[f.name] for f in fields(kind) if f.name in content})


def _fact(content: Mapping[str, Any]) -> Fact:
    from advisor_rl.checkpoints import Fact

    return _built(Fact, content)

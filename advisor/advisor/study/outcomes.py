"""What the rows of one setting say: its regime, its ranking, and which family of recipes won."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np

from advisor.metrics import Metric
from advisor.study.table import AUTO, Kind, Row, Status
from advisor_evaluation import Challenge, Regime, Sample, family_outcome, welch_p
from advisor_evaluation.comparisons import Sign

PI0_CENTRIC = "warmup", "regularized"
D_CENTRIC = "replay", "replay-reset"
OUTCOMES = {1: "pi0-centric", 0: "neither", -1: "d-centric"}


@dataclass(frozen=True)
class Standing:
    """One recipe in one setting, at the seeds that all the ranked recipes have finished."""

    recipe: str
    seeds: int
    final_return: float
    standard_error: float | None
    delivered_return: float
    seconds: float
    p_against_best: float | None


@dataclass(frozen=True)
class AutoResult:
    """`auto` against the best other recipe of one setting."""

    best: str
    gains: bool
    reached_at_half: bool
    worse: bool
    seconds: float
    best_seconds: float
    diagnosis_episodes: float


@dataclass(eq=False)
class SettingResults:
    """A task, a dataset and a starting policy."""

    task: str
    dataset: str
    start: str
    diagnoses: dict[str, Row] = field(default_factory=dict)
    """Those with a verdict, by metric."""
    runs: dict[str, dict[int | None, Row]] = field(default_factory=dict)
    """The finished ones by seed, for every recipe of the grid."""

    @property
    def name(self) -> str:
        return f"{self.task} / {self.dataset} / {self.start}"

    @property
    def diagnosis(self) -> Row | None:
        return self.diagnoses.get(Metric.RETURN)

    @property
    def regime(self) -> Regime | None:
        return self.diagnosis.regime if self.diagnosis else None

    def together(self, recipes: Sequence[str], least: int = 2) -> list[list[Row]]:
        """(recipes, seeds) at the seeds that all have finished. Empty if those are too few."""
        seeds = [s for s in self.runs[recipes[0]] if all(s in self.runs[r] for r in recipes)]
        return [[self.runs[r][s] for s in seeds] for r in recipes] if len(seeds) >= least else []

    @cached_property
    def _ranked(self) -> dict[str, list[Row]]:
        """A seed brings its own start states, so means over different seeds cannot be ranked."""
        begun = [recipe for recipe, runs in self.runs.items() if runs]
        return dict(zip(begun, self.together(begun, least=1), strict=False)) if begun else {}

    @cached_property
    def outcome(self) -> Sign | None:
        first, second = ([r for r in each if r in self.runs] for each in (PI0_CENTRIC, D_CENTRIC))
        if not (first and second and (rows := self.together(first + second))):
            return None
        finals = column(rows, "final_return")
        return family_outcome(finals[: len(first)], finals[len(first) :])

    @cached_property
    def ranking(self) -> list[Standing]:
        """The best first."""
        done = self._ranked
        finals = {recipe: column([rows], "final_return")[0] for recipe, rows in done.items()}
        order, ranking = sorted(done, key=lambda recipe: -finals[recipe].mean()), []
        for recipe in order:
            own, best = finals[recipe], finals[order[0]]
            tested = recipe != order[0] and len(own) > 1
            ranking.append(
                Standing(
                    recipe,
                    len(own),
                    float(own.mean()),
                    Sample.of(own).standard_error if len(own) > 1 else None,
                    _mean(done[recipe], "delivered_return"),
                    _mean(done[recipe], "seconds"),
                    welch_p(own, best) if tested else None,
                )
            )
        return ranking

    @cached_property
    def auto(self) -> AutoResult | None:
        fixed = [recipe for recipe in self.runs if recipe != AUTO]
        if not (AUTO in self.runs and fixed and self.diagnosis):
            return None
        if not (rows := self.together([AUTO, *fixed])):
            return None
        own, *others = rows
        found = Challenge.of(
            [row.return_at((row.steps or 0) / 2) for row in own],
            column([own], "final_return")[0],
            others_initial=column(others, "policy_return"),
            others_final=column(others, "final_return"),
            margin=self.diagnosis.margin or 0,
        )
        return AutoResult(
            fixed[found.best],
            found.gains,
            found.reaches_early,
            found.worse,
            _mean(own, "seconds"),
            _mean(others[found.best], "seconds"),
            fmean(row.episodes or 0 for row in own),
        )

    def mean_curve(self, recipe: str) -> np.ndarray:
        """(2, points): steps, and the mean over seeds of the last evaluation up to each."""
        rows = self._ranked[recipe]
        steps = np.unique([step for row in rows for step, _ in row.curve])
        curves = (np.array(row.curve).T for row in rows)
        means = [values[np.searchsorted(at, steps, side="right") - 1] for at, values in curves]
        return np.array([steps, np.mean(means, axis=0)])

    def to_dict(self) -> dict[str, Any]:
        shown = "conclusive", "advised", "policy_return", "data_return", "margin", "episodes"
        return {
            "task": self.task,
            "dataset": self.dataset,
            "start": self.start,
            "regime": self.regime,
            **{name: getattr(self.diagnosis, name, None) for name in shown},
            "regimes": {metric: row.regime for metric, row in self.diagnoses.items()},
            "outcome": None if self.outcome is None else OUTCOMES[self.outcome],
            "ranking": [vars(standing) for standing in self.ranking],
            "auto": self.auto and vars(self.auto),
        }


def settings_of(rows: Iterable[Row]) -> list[SettingResults]:
    grouped = defaultdict(list)
    for row in rows:
        if row.names.kind in (Kind.DIAGNOSIS, Kind.RUN):
            grouped[row.names[1:4]].append(row)
    settings = [SettingResults(*names) for names in grouped]
    for setting, own in zip(settings, grouped.values(), strict=True):
        for row in own:
            if row.names.kind is Kind.RUN:
                finished = setting.runs.setdefault(row.names.recipe, {})
                if row.status is Status.DONE:
                    finished[row.names.seed] = row
            elif row.regime:
                setting.diagnoses[row.names.metric] = row
    return settings


def column(rows: Sequence[Sequence[Row]], name: str) -> np.ndarray:
    return np.array([[getattr(row, name) for row in seeds] for seeds in rows], float)


def _mean(rows: Sequence[Row], name: str) -> float:
    return float(column([rows], name).mean())

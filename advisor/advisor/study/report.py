"""A study's findings across settings, from its table alone. It needs no torch."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

from advisor.metrics import Metric
from advisor.report import write_page
from advisor.study.outcomes import SettingResults, column, settings_of
from advisor.study.table import RESULTS, Kind, Row, Status, read_table
from advisor_evaluation import Confusion, regrets
from advisor_evaluation.comparisons import REGIMES
from advisor_rl.errors import InputError
from advisor_rl.files import user_path

ALL = "all"


def read_study(
    source: str | os.PathLike[str], *, tasks: Iterable[str] | None = None
) -> StudyReport:
    """The report on a study's folder, or on its results.csv. Nothing else is read or run.

    Args:
        tasks: the names of those to report on, by default all.
    """
    path = user_path(source)
    rows = read_table(path / RESULTS if path.is_dir() else path)
    if tasks is not None:
        known = dict.fromkeys(row.names.task for row in rows)
        wanted = dict.fromkeys([tasks] if isinstance(tasks, str) else tasks)
        if unknown := [name for name in wanted if name not in known]:
            raise InputError(f"{path} has no task {unknown[0]}. It has: {', '.join(known):.300}.")
        rows = [row for row in rows if row.names.task in wanted]
    if twice := [names for names, n in Counter(row.names for row in rows).items() if n > 1]:
        raise InputError(f"{path} has several rows for the {twice[0]}. Keep one for each job.")
    return StudyReport(tuple(rows))


@dataclass(frozen=True)
class MetricRecord:
    """How well a metric's regimes foretold the outcomes, and the return's on the same settings."""

    own: Confusion
    by_return: Confusion


@dataclass(frozen=True)
class Regret:
    """In shares of the score range, with a 95% interval."""

    recipe: str
    mean: float
    low: float
    high: float
    settings: int


@dataclass(frozen=True)
class AutoRecord:
    """Counts of settings, and means for one run."""

    settings: int
    gaining: int
    reached_at_half: int
    """Of those that gain."""
    worse: int
    seconds: float
    best_seconds: float
    diagnosis_episodes: float
    regret: dict[str, float]
    """The mean for `auto` and for each other recipe, on these settings, the least first."""


@dataclass(frozen=True, repr=False)
class StudyReport:
    """Each comparison rests on the seeds that all of its recipes have finished, two at least."""

    rows: tuple[Row, ...]

    @cached_property
    def settings(self) -> list[SettingResults]:
        return settings_of(self.rows)

    @property
    def missing(self) -> list[Row]:
        """Jobs that failed, are blocked by one that did, or have not run yet."""
        return [row for row in self.rows if row.status is not Status.DONE]

    @property
    def without_verdict(self) -> list[Row]:
        diagnoses = (row for row in self.rows if row.names.kind is Kind.DIAGNOSIS)
        return [row for row in diagnoses if row.status is Status.DONE and not row.regime]

    @cached_property
    def metrics(self) -> dict[Metric, MetricRecord]:
        found = {}
        for metric in Metric:
            decided = (s for s in self.settings if s.outcome is not None and s.diagnosis)
            if judged := [s for s in decided if metric in s.diagnoses]:
                both = _confusion(judged, metric), _confusion(judged, Metric.RETURN)
                found[metric] = MetricRecord(*both)
        return found

    @property
    def confusion(self) -> Confusion | None:
        """Regimes by the return, against the family of recipes that won."""
        return self.metrics[Metric.RETURN].own if self.metrics else None

    @cached_property
    def spans(self) -> dict[str, float]:
        """Each task's score range: the widest that its diagnoses give together."""
        ends: dict[str, list[Any]] = defaultdict(list)
        for setting in self.settings:
            if setting.diagnosis:
                ends[setting.task] += setting.diagnosis.low, setting.diagnosis.high
        return {task: span for task, own in ends.items() if (span := max(own) - min(own))}

    @cached_property
    def regret(self) -> dict[str, list[Regret]]:
        """Over all settings and by regime, the least first."""
        recipes = _shared_recipes(self.settings)
        ready = [
            s for s in self.settings if recipes and s.task in self.spans and s.together(recipes)
        ]
        return {name: self._regrets(group, recipes) for name, group in _by_regime(ready).items()}

    @cached_property
    def auto(self) -> dict[str, AutoRecord]:
        """Over all settings and by regime."""
        found, ready = {}, [s for s in self.settings if s.auto and s.task in self.spans]
        recipes = _shared_recipes(ready)
        for name, group in _by_regime(ready).items():
            results = [s.auto for s in group if s.auto]
            found[name] = AutoRecord(
                settings=len(results),
                gaining=sum(each.gains for each in results),
                reached_at_half=sum(each.gains and each.reached_at_half for each in results),
                worse=sum(each.worse for each in results),
                seconds=fmean(each.seconds for each in results),
                best_seconds=fmean(each.best_seconds for each in results),
                diagnosis_episodes=fmean(each.diagnosis_episodes for each in results),
                regret={each.recipe: each.mean for each in self._regrets(group, recipes)},
            )
        return found

    def _regrets(self, group: Sequence[SettingResults], recipes: Sequence[str]) -> list[Regret]:
        if not recipes:
            return []
        scores = [column(s.together(recipes), "final_return") / self.spans[s.task] for s in group]
        estimates = zip(recipes, *regrets(scores), strict=True)
        found = (Regret(r, float(m), float(a), float(b), len(group)) for r, m, a, b in estimates)
        return sorted(found, key=lambda regret: regret.mean)

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        statuses = Counter(row.status for row in self.rows)
        return {
            "jobs": {status: statuses[status] for status in Status},
            "table": self.confusion and self.confusion.counts,
            "metrics": {
                metric: _rates(record.own) | {"by_return": _rates(record.by_return)}
                for metric, record in self.metrics.items()
            },
            "regret": {name: list(map(vars, each)) for name, each in self.regret.items()},
            "auto": {name: vars(record) for name, record in self.auto.items()},
            "settings": [setting.to_dict() for setting in self.settings],
            "missing": list(map(listed, self.missing)),
            "without_verdict": list(map(listed, self.without_verdict)),
        }

    def write_page(self, path: str | os.PathLike[str]) -> Path:
        """One HTML file that needs no other. Only an earlier report is ever replaced."""

        def page() -> str:
            from advisor.study.page import render

            return render(self)

        return write_page(user_path(path), page)


def listed(row: Row) -> dict[str, Any]:
    return {"job": row.job, **row.names._asdict(), "status": row.status, "cause": row.cause}


def _shared_recipes(settings: Sequence[SettingResults]) -> list[str]:
    """Those that every setting has and one has a result for. Empty if they are under two."""
    begun = dict.fromkeys(recipe for s in settings for recipe, runs in s.runs.items() if runs)
    shared = [recipe for recipe in begun if all(recipe in s.runs for s in settings)]
    return shared if len(shared) > 1 else []


def _confusion(settings: Sequence[Any], metric: Metric) -> Confusion:
    return Confusion.of(
        [s.diagnoses[metric].regime for s in settings], [s.outcome for s in settings]
    )


def _rates(confusion: Confusion) -> dict[str, float]:
    counts = {name: getattr(confusion, name) for name in ("settings", "correct", "opposite")}
    return counts | {"accuracy": confusion.correct / confusion.settings}


def _by_regime(settings: list[SettingResults]) -> dict[str, list[SettingResults]]:
    groups = {regime.value: [s for s in settings if s.regime is regime] for regime in REGIMES}
    return {name: group for name, group in ({ALL: settings} | groups).items() if group}

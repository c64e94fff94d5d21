"""The report as titled tables of text, which the terminal and the page both show."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from advisor.metrics import ACCURACY
from advisor.report.wording import counted, number
from advisor.study.outcomes import SettingResults
from advisor.study.report import ALL, StudyReport
from advisor.study.table import Kind, Status
from advisor_evaluation import Confusion
from advisor_evaluation.comparisons import ALPHA, REGIMES

_WINNERS = {1: "π0-centric", 0: "neither", -1: "D-centric", None: ""}
_MOST_CAUSES = 20


class Section(NamedTuple):
    title: str
    lead: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    words: int = 1
    """How many columns hold words, before those that hold numbers."""


def headline(report: StudyReport) -> str:
    if len(report.settings) == 1 and len(ranking := report.settings[0].ranking) > 1:
        clear = all(s.p_against_best is not None and s.p_against_best < ALPHA for s in ranking[1:])
        doubt = "" if clear else ", but not significantly above all the others"
        return f"{ranking[0].recipe} ends highest{doubt}"
    if (confusion := report.confusion) is not None:
        return (
            f"The regime foretold the outcome in {confusion.correct} of "
            f"{counted(confusion.settings, 'setting')}, and its opposite in {confusion.opposite}"
        )
    if report.regret:
        return f"{report.regret[ALL][0].recipe} has the least regret"
    return "There are too few finished runs to compare recipes across settings"


def extent(report: StudyReport) -> str:
    runs = [row for row in report.rows if row.names.kind is Kind.RUN]
    done = sum(row.status is Status.DONE for row in runs)
    hours = sum(row.seconds or 0 for row in report.rows) / 3600
    work = f"{hours:,.1f} hours" if hours >= 1 else f"{60 * hours:.1f} minutes"
    return (
        f"{counted(len(tasks(report)), 'task')}, {counted(len(report.settings), 'setting')}, "
        f"{done:,} of {counted(len(runs), 'run')} finished, {work} of work"
    )


def tasks(report: StudyReport) -> set[str]:
    return {setting.task for setting in report.settings}


def findings(report: StudyReport) -> Iterator[Section]:
    """One setting says nothing about regimes, and its ranking says all about regret."""
    if len(report.settings) > 1:
        if report.confusion:
            yield _regimes(report.confusion)
            yield _metrics(report)
        if report.regret:
            yield _regret(report)
    if report.auto:
        yield _auto(report)


def gaps(report: StudyReport) -> Iterator[Section]:
    for title, rows, lead in (
        (
            "Missing",
            report.missing,
            "Running the study again takes these up. Recipes are compared only at the seeds that "
            "all of them have finished, and a setting with fewer than two is left out.",
        ),
        ("No verdict", report.without_verdict, "These settings have no regime by that metric."),
    ):
        first = {(row.status, row.cause): row for row in reversed(rows)}
        counts = Counter((row.status, row.cause) for row in rows)
        lines = [
            [str(first[key].names), key[1], f"{count:,} {key[0]}"] for key, count in counts.items()
        ]
        if len(lines) > _MOST_CAUSES:
            lead += f" The table of results has {len(lines) - _MOST_CAUSES:,} more causes."
        if lines:
            yield Section(title, lead, ["First job", "Cause", "Jobs"], lines[:_MOST_CAUSES], 2)


def ranking(report: StudyReport, setting: SettingResults) -> Section:
    largest = max((abs(standing.final_return) for standing in setting.ranking), default=0)
    show = partial(number, scale=report.spans.get(setting.task, largest))
    lead = "There is no diagnosis."
    if (d := setting.diagnosis) and d.regime:
        lead = (
            f"{d.regime.title()}{'' if d.conclusive else ' (inconclusive)'}: J(π0) "
            f"{show(d.policy_return or 0)}, J(π_D) {show(d.data_return or 0)}. "
            f"The diagnosis advises {d.advised}."
        )
    rows = [
        [
            s.recipe,
            show(s.final_return)
            + ("" if s.standard_error is None else f" ± {show(s.standard_error)}"),
            "" if s.p_against_best is None else f"{s.p_against_best:.2g}",
            show(s.delivered_return),
            str(s.seeds),
            f"{s.seconds:,.0f}",
        ]
        for s in setting.ranking
    ]
    header = "Recipe", "Final ± s.e.", "p vs best", "Delivered", "Seeds", "Seconds"
    return Section(setting.name, lead, header, rows)


def overview(report: StudyReport) -> Section:
    rows = []
    for s in report.settings:
        d, best = s.diagnosis, s.ranking[0] if s.ranking else None
        priors = (d.policy_return, d.data_return) if d else (None, None)
        values = *priors, best.final_return if best else None
        scale = report.spans.get(s.task, 1_000)
        words = s.name, (s.regime or "").title(), _WINNERS[s.outcome], best.recipe if best else ""
        rows.append([*words, *("" if v is None else number(v, scale) for v in values)])
    header = "Setting", "Regime", "Winner", "Best recipe", "J(π0)", "J(π_D)", "Final"
    return Section("Settings", "", header, rows, 4)


def _regimes(confusion: Confusion) -> Section:
    labels = "π0-centric > D-centric", "π0-centric ≈ D-centric", "π0-centric < D-centric"
    return Section(
        "Regimes and outcomes",
        "The better of warmup and regularized against the better of replay and replay-reset, as "
        f"far as the grid has them, by Welch's t-test on the seeds' final returns at {ALPHA}.",
        ["Fine-tuning", *(regime.title() for regime in REGIMES)],
        [[label, *map(str, row)] for label, row in zip(labels, confusion.counts, strict=True)],
    )


def _metrics(report: StudyReport) -> Section:
    rows = [
        [
            metric.value,
            _share(record.own.correct, record.own.settings),
            _share(record.own.opposite, record.own.settings),
            _share(record.by_return.correct, record.by_return.settings),
            f"{ACCURACY[metric].accuracy:.0%}, {ACCURACY[metric].opposite:.0%}",
        ]
        for metric, record in report.metrics.items()
    ]
    return Section(
        "Metrics",
        "How often each metric's regime foretold the outcome, and how often the return's did on "
        "the same settings. The published accuracy and opposite rate are Li et al.'s (2026).",
        ["Metric", "Accuracy", "Opposite", "By return", "Published"],
        rows,
    )


def _regret(report: StudyReport) -> Section:
    by_group = {name: {r.recipe: r for r in group} for name, group in report.regret.items()}
    overall = by_group.pop(ALL)
    return Section(
        "Regret",
        "How far a recipe's mean final return is below the setting's best, in % of the score "
        "range. The 95% interval is a bootstrap over settings and seeds.",
        [
            "Recipe",
            f"All ({report.regret[ALL][0].settings})",
            "Interval",
            *(f"{name.title()} ({report.regret[name][0].settings})" for name in by_group),
        ],
        [
            [
                recipe,
                f"{100 * regret.mean:.1f}",
                f"{100 * regret.low:.1f} to {100 * regret.high:.1f}",
                *(f"{100 * group[recipe].mean:.1f}" for group in by_group.values()),
            ]
            for recipe, regret in overall.items()
        ],
    )


def _auto(report: StudyReport) -> Section:
    columns = [
        {
            "Settings": f"{r.settings:,}",
            "Settings that gain": f"{r.gaining:,}",
            "Reached at half": _share(r.reached_at_half, r.gaining),
            "Significantly worse": _share(r.worse, r.settings),
            **{f"Regret of {recipe}": f"{100 * mean:.1f}" for recipe, mean in r.regret.items()},
            "Seconds of auto": f"{r.seconds:,.1f}",
            "Seconds of the best": f"{r.best_seconds:,.1f}",
            "Diagnosis episodes": f"{r.diagnosis_episodes:,.0f}",
        }
        for r in report.auto.values()
    ]
    return Section(
        "auto against the best recipe in hindsight",
        "A setting gains if its best other recipe ends above π0. auto reaches that recipe if its "
        "mean at half the steps is at least the recipe's final mean. Regret is in % of the score "
        "range. Seconds and episodes are means for one run of all the steps.",
        ["", *map(str.title, report.auto)],
        [[label, *(column[label] for column in columns)] for label in columns[0]],
    )


def _share(count: int, total: int) -> str:
    return f"{count}/{total} ({count / total:.0%})" if total else "0/0"

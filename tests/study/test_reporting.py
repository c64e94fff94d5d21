import csv
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from typer.testing import CliRunner

import advisor
from advisor.cli import app
from advisor.study.table import Kind, Names, Row, Status, line_of, table_text
from support.browser import CHROMIUM, chromium
from support.reports import MARKUP, SHOWN
from support.studies import study_file


def diagnosis(setting, regime, metric="return"):
    scale = {"policy_return": 20.0, "data_return": 30.0, "margin": 5.0, "low": 0.0, "high": 200.0}
    names = Names(Kind.DIAGNOSIS, *setting, metric=metric)
    return Row(str(names), names, Status.DONE, regime=regime, advised="replay", **scale)


def runs(setting, recipe, final, half=20, start=20):
    """Three seeds, which end 1 below, at and 1 above `final`."""
    for seed in range(3):
        names, end = Names(Kind.RUN, *setting, recipe, seed), final + seed - 1.0
        curve = (0, start), (40, 0), (50, half), (60, 999), (100, end)
        returns = {"policy_return": start, "final_return": end, "delivered_return": end + 1}
        costs = {"seconds": 8, "episodes": 10 * (seed + 1)} if recipe == "auto" else {"seconds": 4}
        yield Row(str(names), names, Status.DONE, steps=100, curve=curve, **returns, **costs)


def grid(task="t"):
    rows = []
    for dataset, regime, by_q, finals, half in (
        ("a", "superior", "inferior", (100, 60, 80, 40, 100), 100),
        ("b", "superior", "superior", (20, 30, 40, 90, 70), 60),
        ("c", "inferior", None, (10, 10, 60, 20, 80), 59),
        ("d", "comparable", "superior", (20, 0, 20, 0, 20), 20),
    ):
        setting = task if dataset < "c" else "u", dataset, "bc"
        rows += [diagnosis(setting, regime), diagnosis(setting, by_q, "q-function")]
        recipes = "warmup", "regularized", "replay", "replay-reset", "auto"
        for recipe, final in zip(recipes, finals, strict=True):
            rows += runs(setting, recipe, final, half)
    return rows


def saved(rows):
    Path("results.csv").write_text(table_text(map(line_of, rows)), encoding="utf-8")
    return advisor.read_study("results.csv")


def shown(*words):
    result = CliRunner().invoke(app, ["study", "results.csv", *words], env={"COLUMNS": "100"})
    assert result.exit_code == 0, result.output
    return result.stdout


def test_the_findings_on_paper():
    saved(grid())
    found = json.loads(shown("--json"))
    assert found["table"] == [[1, 0, 0], [0, 1, 0], [1, 0, 1]]
    assert [found["metrics"]["return"][key] for key in ("accuracy", "opposite")] == [0.75, 1]
    by_q = found["metrics"]["q-function"]
    assert (by_q["settings"], by_q["correct"], by_q["opposite"]) == (3, 0, 2)
    assert by_q["by_return"]["correct"] == 2 and len(found["without_verdict"]) == 1
    behind = {"auto": 20, "replay": 90, "warmup": 140, "replay-reset": 140, "regularized": 190}
    assert {r["recipe"]: r["mean"] for r in found["regret"]["all"]} == pytest.approx(
        {recipe: total / 4 / 200 for recipe, total in behind.items()}
    )
    regrets = {name: record.pop("regret") for name, record in found["auto"].items()}
    assert regrets["superior"] == pytest.approx(
        {"auto": 0.05, "replay-reset": 0.15, "warmup": 0.175, "replay": 0.175, "regularized": 0.25}
    )
    counts = {name: list(record.values()) for name, record in found["auto"].items()}
    assert counts == {
        "all": [4, 3, 1, 1, 8, 4, 20],
        "superior": [2, 2, 1, 1, 8, 4, 20],
        "comparable": [1, 0, 0, 0, 8, 4, 20],
        "inferior": [1, 1, 0, 0, 8, 4, 20],
    }
    text = " ".join(shown().split())
    assert "in 3 of 4 settings, and its opposite in 1" in text
    assert "π0-centric < D-centric 1 0 1" in text
    assert (
        "All Superior Comparable Inferior Settings 4 2 1 1 Settings that gain 3 2 0 1 "
        "Reached at half 1/3 (33%) 1/2 (50%) 0/0 0/1 (0%) "
        "Significantly worse 1/4 (25%) 1/2 (50%) 0/1 (0%) 0/1 (0%) "
        "Regret of auto 2.5 5.0 0.0 0.0 Regret of replay 11.2 17.5 0.0 10.0"
    ) in text
    assert "Seconds of auto 8.0 8.0 8.0 8.0 Seconds of the best 4.0 4.0 4.0 4.0" in text


def test_noisy_results_give_the_findings_that_scipy_does():
    rng, count = np.random.default_rng(0), 40
    recipes = "warmup", "regularized", "replay", "replay-reset", "mixed", "auto"
    regimes = rng.choice(["superior", "comparable", "inferior"], count)
    finals = (rng.normal(15, 12, (count, 6, 1)) + rng.normal(0, 8, (count, 6, 3))).round(2)
    halves = rng.normal(30, 10, (count, 3)).round(2)
    rows = []
    for i in range(count):
        rows.append(diagnosis(setting := ("t", str(i), "bc"), str(regimes[i])))
        for recipe, ends in zip(recipes, finals[i], strict=True):
            for row, half, end in zip(runs(setting, recipe, 0), halves[i], ends, strict=True):
                rows.append(replace(row, final_return=end, curve=((0, 20), (50, half), (100, end))))
    report = saved(rows[i] for i in rng.permutation(len(rows)))

    def best(part):
        return part[np.arange(count), part.mean(axis=2).argmax(axis=1)]

    def sign(first, second):
        test = stats.ttest_ind(first, second, axis=1, equal_var=False)
        return np.sign(test.statistic) * (test.pvalue < 0.05)

    outcomes, top = sign(best(finals[:, :2]), best(finals[:, 2:4])), best(finals[:, :5])
    rise = stats.ttest_1samp(top, 20, axis=1, alternative="greater").pvalue < 0.025
    gains, means = rise | (top.mean(axis=1) > 25), finals.mean(axis=2)
    reached = gains & (halves.mean(axis=1) >= top.mean(axis=1))
    for column, regime in enumerate(("superior", "comparable", "inferior")):
        own, found = regimes == regime, report.auto[regime]
        assert [row[column] for row in report.confusion.counts] == [
            sum(outcomes[own] == outcome) for outcome in (1, 0, -1)
        ]
        assert (found.settings, found.gaining, found.reached_at_half, found.worse) == tuple(
            sum(own & each) for each in (own, gains, reached, sign(finals[:, 5], top) < 0)
        )
        behind = (means.max(axis=1, keepdims=True) - means)[own].mean(axis=0) / 200
        assert found.regret == pytest.approx(dict(zip(recipes, behind, strict=True)))
        assert {r.recipe: r.mean for r in report.regret[regime]} == pytest.approx(found.regret)


def test_a_report_on_some_tasks_is_that_of_a_table_with_no_others():
    rows = [*grid(), *(row for row in grid("v") if row.names.task == "v")]
    expected = saved(row for row in rows if row.names.task != "t").to_dict()
    assert saved(rows).to_dict() != expected
    assert advisor.read_study(".", tasks=["v", "u"]).to_dict() == expected
    assert json.loads(shown("--task", "u", "--task", "v", "--json")) == json.loads(
        json.dumps(expected)
    )
    with pytest.raises(advisor.InputError, match=r"no task tu\. It has: t, u, v"):
        advisor.read_study(".", tasks="tu")
    refused = CliRunner().invoke(app, ["study", str(study_file()), "--out", "out", "--task", "t"])
    assert refused.exit_code == 2 and not Path("out").exists()


def test_auto_has_its_regret_where_only_some_tasks_run_it():
    report = saved(r for r in grid() if (r.names.task, r.names.recipe) != ("u", "auto"))
    assert "auto" not in {each.recipe for each in report.regret["all"]}
    assert report.auto["all"].settings == 2
    assert report.auto["all"].regret["auto"] == pytest.approx(20 / 2 / 200)


def test_a_recipe_with_no_result_anywhere_leaves_the_regret_of_the_others():
    expected = saved(row for row in grid() if row.names.recipe != "auto").regret
    rows = (Row(r.job, r.names, Status.FAILED) if r.names.recipe == "auto" else r for r in grid())
    assert expected and saved(rows).regret == expected


def test_an_easy_seed_does_not_lift_an_unfinished_recipe_to_the_top():
    *hard, easy = runs(setting := ("t", "a", "bc"), "warmup", 49.5)
    unfinished = (Row(row.job, row.names, Status.WAITING) for row in hard)
    (found,) = saved([*unfinished, easy, *runs(setting, "replay", 50)]).settings
    ranked = [(each.recipe, each.final_return, each.seeds) for each in found.ranking]
    assert ranked == [("replay", 51, 1), ("warmup", 50.5, 1)]
    assert found.mean_curve("replay")[1, -1] == 51


def test_two_results_for_one_run_are_refused():
    with pytest.raises(advisor.InputError, match="several rows for the run t / a / bc / warmup"):
        saved([*grid(), replace(grid()[2], job="an earlier definition", final_return=0)])


def test_a_table_that_pandas_or_an_editor_saved_reads_the_same():
    expected = saved(grid()).rows
    header, *lines = Path("results.csv").read_text().splitlines()
    lines = [f"{i}," + line.replace(",100,,", ",100.0,,") for i, line in enumerate(lines)]
    Path("results.csv").write_text("\r\n".join([f",{header.upper()}", *lines, " ", ",,"]))
    assert advisor.read_study("results.csv").rows == expected


def test_one_task_gets_a_plain_ranking():
    saved(row for row in grid() if row.names.dataset == "b")
    lines = [" ".join(line.split()) for line in shown().splitlines()]
    first = lines.index("replay-reset 90.0 ± 0.6 91.0 3 4")
    assert lines[0] == "replay-reset ends highest" and "Regret" not in lines
    assert [line.split()[0] for line in lines[first + 1 : first + 3]] == ["auto", "replay"]


def test_an_unfinished_recipe_takes_only_its_own_comparisons_with_it():
    def unfinished(row):
        return row.names.recipe == "auto" and row.names.dataset == "a" and row.names.seed

    rows = [
        Row(r.job, r.names, Status.FAILED, cause="No power.") if unfinished(r) else r
        for r in grid()
    ]
    report = saved(rows)
    assert report.confusion.settings == 4
    assert report.auto["all"].settings == report.regret["all"][0].settings == 3
    assert "run t / a / bc / auto / seed 1 No power. 2 failed" in " ".join(shown().split())


def test_a_study_with_no_result_yet_has_a_report():
    saved(Row(row.job, row.names, Status.WAITING) for row in grid())
    assert "0 of 60 runs finished" in shown("--out", "page.html")
    assert "Jobs without a result: 68" in Path("page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "'quoted", 'a,"b"'])
def test_a_name_is_no_formula_and_comes_back_as_it_was(name):
    names = Names(Kind.RUN, name, name, name, name, 0)
    row = Row("key", names, Status.FAILED, policy_return=-1.5, cause=name.strip())
    assert saved([row]).rows == (row,)
    (cells,) = csv.DictReader(Path("results.csv").read_text().splitlines())
    assert [c for c in cells.values() if c.lstrip().startswith(tuple("=+-@"))] == ["-1.5"]


def test_a_name_is_text_in_the_terminal():
    saved(row for row in grid(MARKUP) if row.names.task == MARKUP)
    assert f"{SHOWN} / a / bc" in shown() and "\x1b" not in Path("results.csv").read_text()


@pytest.mark.skipif(CHROMIUM is None, reason="chromium is not on PATH")
def test_the_page_needs_nothing_else_and_shows_names_as_text():
    names = Names(Kind.RUN, "v", MARKUP, "bc", MARKUP, 0)
    report = saved([*grid(MARKUP), Row("k", names, Status.FAILED, cause="<script>1</script>")])
    with chromium() as browser:
        visit = browser.visit(report.write_page("page.html").absolute())
    assert visit.requests == [] and visit.console == [] and "script" not in visit.tags
    assert len(visit.widths) == 4 and all(visit.widths) and not visit.overflows
    assert f"{SHOWN} / a / bc" in visit.text and "<script>1</script>" in visit.text


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\n1,", "\n2,", "later advisor"),
        (",99,", ",nan,", "line 4"),
        (",99,", ",,", "lacks a result"),
        (",done,", ",", "too few cells"),
        ("40=0", "40", "line 4"),
        (",20,30,", ",,30,", "diagnosis lacks a result"),
        (",curve", "", "no column curve"),
        ("format,job,", "format;job;", "commas between them"),
    ],
)
def test_a_damaged_table_is_refused(old, new, message):
    saved(grid())
    Path("results.csv").write_text(Path("results.csv").read_text().replace(old, new, 1))
    with pytest.raises(advisor.InputError, match=message):
        advisor.read_study("results.csv")


def test_a_report_loads_no_torch():
    saved(grid())
    code = "import sys, advisor; advisor.read_study('.').to_dict(); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"

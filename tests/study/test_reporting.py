import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import advisor
from advisor.cli import app
from advisor.study.table import Kind, Names, Row, Status, line_of, table_text
from support.browser import CHROMIUM, chromium
from support.reports import MARKUP, SHOWN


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
    counts = {name: list(record.values()) for name, record in found["auto"].items()}
    assert counts == {
        "all": [4, 3, 1, 1, 8, 4, 20],
        "superior": [2, 2, 1, 1, 8, 4, 20],
        "comparable": [1, 0, 0, 0, 8, 4, 20],
        "inferior": [1, 1, 0, 0, 8, 4, 20],
    }
    text = " ".join(shown().split())
    assert "in 3 of 4 settings, and its opposite in 1" in text
    assert "π0-centric < D-centric 1 0 1" in text and "All 1/3 (33%) 1/4 (25%) 8 4 20" in text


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

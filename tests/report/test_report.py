import json
import os
import subprocess
import sys
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from typer.testing import CliRunner

import advisor
from advisor.cli import app, diagnosis_view, terminal
from advisor.report import canvas, plots
from advisor.report.outcome import outcome_of
from advisor.report.sources import read_source
from support.reports import FORMAT_1, MARKUP, SHOWN, Page, log, marked_up_run, stored_run

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("trials.csv").write_text("return\n" + "1\n2\n4\n" * 5)
    Path("data.csv").write_text("return\n50\n70\n81\n")


@pytest.fixture
def drawn(monkeypatch):
    """Makes each plot return its axes."""
    monkeypatch.setattr(canvas, "image", lambda axes: axes)


def run(*words):
    return CliRunner().invoke(app, list(map(str, words)), env={"COLUMNS": "400"})


DIAGNOSE = "diagnose", "--returns", "trials.csv", "--data", "data.csv", "--margin", "2"


def test_the_curve_is_drawn_against_both_priors_with_its_terms(tmp_path, drawn):
    means = [10, 4, 30, 25]
    curve = [{"step": 9 * i, "mean": m, "standard_error": 1} for i, m in enumerate(means)]
    dataset = {"mean": 18, "sd": 1, "episodes": 5}
    folder = stored_run(tmp_path / "run", summary={"curve": curve}, diagnosis={"dataset": dataset})
    axes = plots.learning(outcome_of(read_source(folder)), "#000000", columns=1)

    def heights(colour):
        return next(list(line.get_ydata()) for line in axes.lines if line.get_color() == colour)

    assert heights("#000000") == means
    assert heights(canvas.POLICY) == [10, 10] and heights(canvas.DATA) == [18, 18]
    assert heights(canvas.LOSS) == [18, 4] and heights(canvas.GAIN) == [4, 30]


def test_both_distributions_and_the_gap_are_drawn_where_they_lie(drawn):
    d = advisor.diagnose_returns([1, 1, 4], [50, 70, 81], margin=2)
    policy, data = (patch.get_data() for patch in plots.distributions(d).patches)
    for (heights, edges, _), returns, sizes in (
        (policy, [1, 4], [1, 0.5]),
        (data, [50, 70, 81], [-1, -1, -1]),
    ):
        assert heights[np.searchsorted(edges, returns) - 1].tolist() == sizes
        assert np.count_nonzero(heights) == len(returns)
    axes = plots.gap(d)
    assert [tuple(line.get_xdata()) for line in axes.lines[::2]] == [d.interval, (2 - 67,)]
    assert [ends[0, 0] for ends in axes.collections[0].get_segments()] == [-2, 2]


def test_a_run_shows_what_its_folder_records(tmp_path):
    files = {"data": {"path": "demos.npz", "size": 2000, "sha256": "ab" * 32}}
    folder = stored_run(
        tmp_path / "run",
        settings={"command": "advisor finetune sac.zip --auto", "files": files, "floor": -1500},
        summary={"delivered": "initial", "stopped": "floor", "notes": ["Q diverged."], "new": 1},
    )
    log(folder, {"event": "rollback", "step": 500, "seconds": 2}, {"event": "new", "size": 1})
    assert advisor.write_report(folder) == folder / "report.html"
    page = Page(folder / "report.html")
    for said in (
        "The delivered policy is the starting policy π0 itself",
        "stopped early, because the return fell below the floor",
        "Prior -464.4", "Stability -934.8", "Plasticity +53.2", "Floor", "Rollback", "Q diverged.",
        "advisor finetune sac.zip --auto", "SHA-256 " + "ab" * 32, "mujoco 3.11.0",
    ):  # fmt: skip
        assert said in page.text
    assert {"TD loss on offline and online data", "Entropy"} < set(page.images)
    assert not {"Seconds", "Size", "Step"} & set(page.images)


def test_a_run_that_its_control_loop_stopped_says_so(tmp_path):
    folder = stored_run(tmp_path / "run", summary={"stopped": "caller"})
    assert "at the request of the control loop" in Page(advisor.write_report(folder)).text


def test_an_interrupted_run_shows_what_it_has(tmp_path):
    folder = stored_run(tmp_path / "run")
    (folder / "summary.json").unlink()
    metrics = folder / "metrics.jsonl"
    metrics.write_text(metrics.read_text()[:-30])
    text = Page(advisor.write_report(folder)).text
    assert "has not finished" in text and "Latest -1,346.1 at step 400" in text
    assert "damaged" not in text
    log(folder, {"event": "episode", "step": 900, "episode_return": 0})
    assert "leave out 1 damaged line" in Page(advisor.write_report(folder)).text
    metrics.unlink()
    assert "step 0 of 800" in Page(advisor.write_report(folder)).text


def test_a_long_or_diverged_log_stays_light(tmp_path):
    folder = stored_run(tmp_path / "run")
    noise = np.random.default_rng(0).lognormal(0, 9, 20_000).tolist()
    noise += [float("nan"), float("inf"), None]
    log(folder, *({"event": "update", "step": 800 + i, "q": q} for i, q in enumerate(noise)))
    log(
        folder, *({"event": "episode", "step": i, "episode_return": q} for i, q in enumerate(noise))
    )
    assert advisor.write_report(folder).stat().st_size < 200_000


def test_runs_stand_side_by_side_and_share_axes_only_within_an_environment(tmp_path):
    stored_run(tmp_path / "a"), stored_run(tmp_path / "b", summary={"delivered_return": -77})
    stored_run(tmp_path / "c", settings={"env": "Hopper-v5"})
    assert run("report", "a", "b", "c").stdout.strip() == "Wrote report.html"
    page = Page("report.html")
    assert "Delivered -1,132.8 the best policy on the curve, on new start states -77.0" in page.text
    assert [alt for alt in page.images if "curves" in alt] == ["The learning curves on Pendulum-v1"]
    assert page.images.count("The learning curve against both priors") == 3
    assert page.images.count("The gap and its interval against the margin") == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_saved_diagnosis_gives_the_same_report(encoding):
    printed = run(*DIAGNOSE, "--json", "--report", "direct.html").stdout
    assert json.loads(printed)["regime"] == "inferior"
    Path("saved.json").write_text(printed, encoding=encoding, newline="\r\n")
    text = Page(advisor.write_report("saved.json")).text
    assert text == Page("direct.html").text
    assert "advisor diagnose --returns trials.csv --data data.csv --margin 2.0" in text


@pytest.mark.parametrize(
    ("trials", "data", "margin"),
    [([3], 3, 1), ([0, 0], [0, 0], 1), ([1e40, -1e40], [1e-9, 0], 1), ([1, 0], [1, 1], 0)],
)
def test_degenerate_returns_can_be_drawn(trials, data, margin):
    diagnosis = advisor.diagnose_returns(trials, data, margin=margin)
    assert len(Page(advisor.write_report(diagnosis)).images) == 2


def test_markup_stays_text_in_the_page(tmp_path):
    folder = marked_up_run(tmp_path)
    for sources in (folder, [folder, folder]):
        path = advisor.write_report(sources, "out.html")
        page = Page(path)
        assert f"Environment {SHOWN}" in page.text and "script" not in page.tags
        assert not any(raw in path.read_text() for raw in ("<b>[", "\x1b", "\u202e"))


def test_markup_stays_text_in_the_terminal(tmp_path):
    Path("trials.csv").rename(f"{MARKUP}.csv")
    stored_run(tmp_path / MARKUP, "pretrained")
    for words in (
        ["inspect", f"{MARKUP}.csv"],
        ["inspect", MARKUP],
        ["report", MARKUP],
        ["report", f"{MARKUP}.missing"],
        [*DIAGNOSE[:2], f"{MARKUP}.csv", *DIAGNOSE[3:], "--report", f"{MARKUP}.html"],
    ):
        output = run(*words).output
        assert SHOWN in output and "\x1b" not in output


def test_markup_stays_text_on_a_colour_terminal(tmp_path, monkeypatch, capfd):
    for name, value in {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": "200"}.items():
        monkeypatch.setenv(name, value)
    stored = json.loads((marked_up_run(tmp_path) / "diagnosis.json").read_text())
    terminal.show(diagnosis_view.full(advisor.Diagnosis.from_dict(stored | {"recipe": MARKUP})))
    with terminal.working() as on_progress:
        on_progress(advisor.Progress("Fine-tuning", 1, 2, detail=MARKUP))
    for output in capfd.readouterr():
        assert SHOWN in output and "\x1b[" in output and "\u202e" not in output


def test_only_a_report_is_ever_replaced():
    Path("thesis.html").write_text("<html>mine")
    for words in (("report", FORMAT_1 / "pretrained", "--out"), (*DIAGNOSE, "--report")):
        for taken in ("thesis.html", "."):
            result = run(*words, taken)
            assert (result.exit_code, result.stdout) == (2, "") and "not a report" in result.stderr
    assert Path("thesis.html").read_text() == "<html>mine"
    assert [run(*DIAGNOSE, "--report", "new/a.html").exit_code for _ in range(2)] == [0, 0]
    assert os.listdir("new") == ["a.html"]  # noqa: PTH208


def test_a_bad_source_is_refused_with_its_cause(tmp_path):
    Path("deep.json").write_text("[" * 100_000)
    Path("partial.json").write_text('{"regime": "superior"}')
    stored_run(tmp_path / "damaged", summary={"curve": "none"})
    for source, cause in (
        ("missing", "does not exist"),
        (tmp_path, "holds no run"),
        ("trials.csv", "is not the output of diagnose --json"),
        ("deep.json", "is not the output"),
        (FORMAT_1 / "finetuned" / "summary.json", "is not a diagnosis"),
        ("partial.json", "cannot be read as a diagnosis"),
        ("damaged", "cannot be read as a run"),
        (3, "cannot be made of"),
        ([], "1 to 24"),
    ):
        with pytest.raises(advisor.InputError, match=cause):
            advisor.write_report(source)
    assert not list(tmp_path.rglob("*.html"))


def test_the_users_matplotlib_style_neither_breaks_it_nor_changes(tmp_path):
    with matplotlib.rc_context({"text.usetex": True, "font.family": "No Such Font"}):
        before = matplotlib.rcParams.copy()
        assert len(Page(advisor.write_report(FORMAT_1 / "finetuned", "a.html")).images) == 10
        assert dict.items(matplotlib.rcParams) == dict.items(before)


def test_it_is_silent_and_loads_neither_torch_nor_pyplot():
    script = f"""
import sys, advisor, advisor.cli.diagnosis_view
advisor.diagnose_returns([1, 2], [3, 4], margin=1)
assert not {{"matplotlib", "jinja2"}} & set(sys.modules)
advisor.write_report({str(FORMAT_1 / "finetuned")!r}, "a.html")
assert not {{"torch", "matplotlib.pyplot"}} & set(sys.modules)
"""
    # matplotlib complains of a settings folder that it cannot make.
    env = os.environ | {"MPLCONFIGDIR": "trials.csv/matplotlib"}
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, env=env)
    assert (result.returncode, result.stdout, result.stderr) == (0, b"", b"")

import hashlib
import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock
from typer.testing import CliRunner

import advisor
from advisor.cli import app
from advisor.options import Options
from advisor.study import pool
from advisor.study.datasets import mixture
from advisor.study.table import read_table
from advisor_rl.checkpoints import save_checkpoint
from support.studies import study_file
from support.tasks import dial_data

LONG = "seeds = 1\nrecipes = ['replay']\nsteps = 170\neval_every = 85\nsave_every = 0.05\n"
LONG += "settings.warmup_steps = 120\n"
MADE = (
    ('checkpoints.agent = "agent.safetensors"', 'pretrainers = ["rebrac"]'),
    ('"demos.npz"', '{policy = "support.studies:half", episodes = 10, noise = 0.1}'),
    ('["warmup", "replay"]', '["replay"]'),
)


@pytest.fixture
def performed(monkeypatch):
    """The names of the jobs that were begun in this process."""
    names, perform = [], pool.perform
    monkeypatch.setattr(pool, "perform", lambda *a: names.append(str(a[0].names)) or perform(*a))
    monkeypatch.setattr("advisor.study.page.render", lambda report: "")
    return names


def run(*changes, more="", out="out"):
    return advisor.run_study(study_file(*changes, more=more), out=out, workers=0)


def results(report):
    return [replace(row, seconds=None) for row in report.rows]


@pytest.mark.cuda
def test_workers_share_a_gpu():
    report = advisor.run_study(study_file(*MADE, more='device = "cuda"'), out="out", workers=2)
    settings = [json.loads(file.read_text()) for file in Path("out").glob("jobs/*/settings.json")]
    assert not report.missing and [each["device"] for each in settings] == ["cuda"] * 3


def test_a_run_of_a_study_is_the_run_that_a_user_would_get(performed):
    report = run(more="recipes = ['replay', 'auto']\nseeds = [3]")
    common = {"steps": 30, "eval_every": 15, "eval_episodes": 2, "episodes": 20, "seed": 3}
    common |= {"env": "support.tasks:dial", "simulator": True, "score_range": (-10, 10)}
    for row in report.rows[1:]:
        recipe = row.names.recipe
        alone = advisor.finetune(
            "agent.safetensors", "demos.npz", recipe=recipe, out=recipe, **common
        )
        np.testing.assert_allclose(row.curve[1:], [p[:2] for p in alone.curve[1:]], rtol=1e-6)
        assert row.delivered_return == pytest.approx(alone.delivered_return)
    diagnosis, fixed, auto = report.rows
    assert (diagnosis.regime, diagnosis.data_return) == ("superior", pytest.approx(3, abs=0.05))
    assert (fixed.regime, auto.regime, auto.advised, auto.episodes) == (
        None,
        "superior",
        "anchored",
        20,
    )


def test_each_metric_is_diagnosed_in_its_own_units(performed, monkeypatch):
    monkeypatch.setattr("advisor.measuring._CLONE_UPDATES", (20, 20))
    more = "dense_reward = 'support.studies:dense'\ndense_score_range = [-9, 9]\nseeds = 1"
    (setting,) = run(("metrics = []", ""), MADE[2], more=more).settings
    assert set(setting.diagnoses) == {"return", "q-function", "bc", "dense-proxy"}
    dense = setting.diagnoses["dense-proxy"]
    assert (setting.regime, dense.regime, dense.margin) == ("superior", "inferior", 0.9)


def test_only_new_jobs_run_and_changed_ones_are_never_mixed_in(performed):
    first = run()
    assert len(performed) == 5 and not first.missing
    performed.clear()
    assert run().rows == first.rows and not performed
    grown = run(more="seeds = 3")
    assert [name[-6:] for name in performed] == ["seed 2"] * 2 and grown.rows[:5] == first.rows
    longer = run(more="steps = 40\nseeds = 1")
    assert [row.steps for row in longer.rows] == [None, 40, 40]
    assert len(read_table(Path("out/retired.csv"))) == 6
    performed.clear()
    assert run(more="seeds = 3").rows == grown.rows and not performed


def test_a_study_goes_on_from_its_table_alone(performed):
    whole = run(*MADE, out="whole")
    run(*MADE, more="seeds = 1")
    Path("next").mkdir()
    shutil.copy("out/results.csv", "next")
    performed.clear()
    assert results(run(*MADE, out="next")) == results(whole)
    assert [name.split()[0] for name in performed] == ["dataset", "pretraining", "run"]


def test_a_policy_is_known_by_its_tensors_or_by_its_whole_file(performed):
    digest = run(*MADE, more="seeds = 1").rows[1].digest
    file, table = next(Path("out/jobs").glob("pre*/policy.safetensors")), Path("out/results.csv")
    whole = hashlib.sha256(file.read_bytes()).hexdigest()[:16]
    table.write_text(table.read_text().replace(digest, whole))
    assert not run(*MADE).missing
    save_checkpoint(replace(advisor.load_checkpoint(file), layout=None), file)
    assert whole != hashlib.sha256(file.read_bytes()).hexdigest()[:16]
    assert not run(*MADE, more="seeds = 3").missing


def test_a_policy_that_comes_out_differently_is_not_mixed_with_the_first(performed):
    digest = run(*MADE, more="seeds = 1").rows[1].digest
    table = Path("out/results.csv")
    table.write_text(table.read_text().replace(digest, "another"))
    for _ in range(2):
        (blocked,) = run(*MADE).missing
        assert blocked.status == "blocked" and "differs from the one" in blocked.cause
    lines = table.read_text().splitlines(keepends=True)
    table.write_text("".join(lines[:2] + lines[3:]))
    stale = next(Path("out/jobs").glob("run-*")) / "stale"
    stale.touch()
    performed.clear()
    assert not run(*MADE).missing and len(performed) == 5 and not stale.exists()


def test_a_failed_job_is_reported_and_the_next_invocation_resumes_it(performed):
    Path("faults").write_text("raise")
    study_file(more=LONG.replace("seeds = 1", "seeds = 2"))
    command = ["study", "study.toml", "--out", "out", "--workers", "0", "--json"]
    result = CliRunner().invoke(app, command)
    (failed,) = (shown := json.loads(result.stdout))["missing"]
    assert result.exit_code == 1 and shown["jobs"]["done"] == 2
    assert (failed["seed"], failed["status"]) == (0, "failed") and "cable" in failed["cause"]
    listed = CliRunner().invoke(app, [*command[:4], "--dry-run"]).stdout
    assert "failed  run dial / demos / agent / replay / seed 0" in listed and "1 of 3" in listed

    begun = next(Path("out/jobs").glob("*seed-0*/settings.json"))
    written = begun.stat().st_mtime_ns
    assert CliRunner().invoke(app, command).exit_code == 0
    assert begun.stat().st_mtime_ns == written and performed[3:] == performed[1:2]


def test_a_failure_blocks_only_what_rests_on_it(performed):
    np.savez("demos.npz", **dial_data(0) | {"rewards": np.zeros(2000)})
    report = run(more="pretrainers = ['calql']\nrecipes = ['warmup']\nseeds = 1")
    assert [row.status for row in report.rows] == ["done"] * 2 + ["failed"] + ["blocked"] * 2
    assert all("Every reward" in row.cause for row in report.missing)


def test_ctrl_c_stops_the_study_and_it_ends_as_if_it_had_not(performed):
    Path("faults").write_text("SIGINT")
    with pytest.raises(KeyboardInterrupt) as stop:
        run(more=LONG)
    assert stop.value.__notes__ == ["To go on, run the same command again."]
    assert [row.status for row in advisor.read_study("out").rows] == ["done", "waiting"]
    assert results(run(more=LONG)) == results(run(more=LONG, out="undisturbed"))


def test_a_script_without_a_guard_survives_a_killed_worker(performed):
    Path("faults").write_text("SIGKILL")
    study_file(more=LONG.replace("0.05", "0"))
    Path("script.py").write_text(
        f"import sys, advisor\nsys.path.append({str(Path(__file__).parents[1])!r})\n"
        "print('begun')\n"
        "advisor.run_study('study.toml', out='out', workers=1, on_progress=print)"
    )
    shown = subprocess.check_output([sys.executable, "script.py"], text=True)
    assert shown.count("begun") == 1 and shown.count("by a signal (Killed)") == 1
    assert results(advisor.read_study("out")) == results(run(more=LONG, out="undisturbed"))
    assert Path("out/report.html").stat().st_size


@pytest.mark.parametrize(("name", "status"), [("SIGTERM", 143), ("SIGKILL", -9)])
def test_a_run_saves_when_its_study_is_ended_from_outside(name, status, performed):
    """A run that began again would meet the second fault."""
    Path("faults").write_text(f"{name} the study\nraise")
    study_file(more=LONG.replace("0.05", "1e6"))
    command = [sys.executable, "-m", "advisor", "study", "study.toml", "--out=out", "--workers=1"]
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    assert subprocess.run(command, env=env, capture_output=True).returncode == status
    with FileLock(next(Path("out/jobs").glob("run-*")) / ".lock", timeout=60):
        assert [row.status for row in advisor.read_study("out").rows] == ["done", "waiting"]
    assert not run(more=LONG).missing


def test_a_second_process_cannot_write_the_study():
    with FileLock("out/.study-lock"), pytest.raises(advisor.InputError, match="Another process"):
        run()
    assert not Path("out/results.csv").exists()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("notes.txt", "mine", "neither empty nor a study's"),
        ("results.csv", "a,b\n1,2", "not a study's results.csv"),
        ("study.json", '{"format_version": 2}', "later advisor"),
    ],
)
def test_a_folder_that_is_not_ours_is_left_alone(name, content, message):
    Path("out").mkdir()
    Path("out", name).write_text(content)
    with pytest.raises(advisor.InputError, match=message):
        run()
    assert [file.read_text() for file in Path("out").iterdir()] == [content]


def test_rollouts_have_the_noise_that_was_asked_for(performed):
    more = """seeds = 1
datasets.random = {policy = "random", episodes = 40}
datasets.both.mix = {random = 30, demos = 10}
"""
    report = run(MADE[1], MADE[2], more=more)
    noisy, uniform = (advisor.load_dataset(f) for f in sorted(Path("out/jobs").glob("dataset-*")))
    assert (noisy.actions.mean(), noisy.actions.std()) == pytest.approx((0.5, 0.1), abs=0.025)
    assert (uniform.actions.mean(), uniform.actions.std()) == pytest.approx((0, 3**-0.5), abs=0.08)
    kept = [i * 40 // 30 for i in range(30)]
    expected = np.mean([*uniform.returns[kept], *noisy.returns])
    assert report.settings[2].diagnosis.data_return == pytest.approx(expected)


def test_a_mixture_keeps_the_steps_of_its_episodes_and_no_false_one():
    logs = [dial_data(value, episodes=4, seed=seed) for seed, value in enumerate((0.1, 0.9))]
    parts = [replace(advisor.load_dataset(log), jumps=np.array([13, 24])) for log in logs]
    mixed = mixture([{"data": parts[0]}, {"data": parts[1], "episodes": 2}], Options())
    rows = np.delete(np.arange(40), [13, 24]), np.delete(np.r_[0:10, 20:30], 14)
    found = mixed.transitions()
    for name in ("observations", "actions", "rewards", "next_observations"):
        expected = np.concatenate([log[name][kept] for log, kept in zip(logs, rows, strict=True)])
        np.testing.assert_array_equal(getattr(found, name), expected)

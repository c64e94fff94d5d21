"""A run that is stopped in any way and resumed ends as an unbroken one does."""

import errno
import itertools
import json
import os
import shutil
import signal
import sys
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import advisor
from advisor import Recipe, Reset
from advisor.folders import RunFolder
from advisor.tuning import preparing
from advisor_rl.training import learner
from support.runs import DIAL, QUICK, logged, outcome, sabotaged, sending
from support.tasks import constant, dial, dial_data, small_agent

CASES = {
    "cal-ql with replay": (
        small_agent(cql_samples=2, **QUICK),
        Recipe("a", 15, regularize=True, replay="separate", lr_warmup_steps=30),
    ),
    "new critics and n-step returns": (small_agent("td3", critics=0), Recipe("b", 15)),
    "resets in an ensemble": (
        small_agent("td3", critics=3, **QUICK),
        Recipe("c", 15, replay="append", reset=Reset(every=25), update_ratio=2),
    ),
}


def finetune(out, case="cal-ql with replay", **options):
    agent, recipe = CASES[case]
    options = {"env": dial, "steps": 75, "eval_every": 33, "eval_episodes": 2, **DIAL, **options}
    return advisor.finetune(agent, dial_data(0.5, 20), recipe=recipe, out=out, **options)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("advisor.folders.write_report", lambda folder: None)
        return outcome(finetune(tmp_path_factory.mktemp("unbroken")).folder)


def snapshots_of(run, tmp_path, monkeypatch, count):
    """Copies of the folder as a kill would leave it, each just before a file is put in place."""
    copies, usual = [], os.fsync

    def copy_then_sync(descriptor):
        copies.append(shutil.copytree(tmp_path / "run", tmp_path / f"killed-{len(copies)}"))
        usual(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", copy_then_sync)
        run(tmp_path / "run")
    begun = [copy for copy in copies if (copy / "settings.json").exists()]
    return [begun[0], *np.random.default_rng(0).choice(begun, count, replace=False), begun[-1]]


@pytest.mark.parametrize("case", CASES)
def test_a_kill_in_the_middle_of_any_write_loses_nothing(case, tmp_path, monkeypatch):
    monkeypatch.setattr(learner, "MAX_CAPACITY", 40)  # so that the buffer wraps around
    asked = itertools.count()  # a save falls due by count, so that a slow machine makes no more
    monkeypatch.setattr(
        RunFolder, "unsaved_seconds", property(lambda _: 99 * (next(asked) % 37 == 0))
    )
    run = lambda out: finetune(out, case, floor=-9.0)  # noqa: E731
    for killed in snapshots_of(run, tmp_path, monkeypatch, 3):
        advisor.resume(killed, dial)
        assert outcome(killed) == outcome(tmp_path / "run")


@pytest.mark.parametrize("method", ["bc", "calql", "rebrac"])
def test_so_does_one_of_pretraining(method, tmp_path, monkeypatch):
    def run(out):
        data, options = dial_data(0.5, 20), {"hidden": [8], "simulator": True, "save_every": 0}
        settings = None if method == "bc" else {"batch_size": 8}
        advisor.pretrain(method, data, dial, steps=6, out=out, settings=settings, **options)

    for killed in snapshots_of(run, tmp_path, monkeypatch, 2):
        assert isinstance(advisor.resume(killed, dial), advisor.Pretrained)
        assert outcome(killed) == outcome(tmp_path / "run")


@pytest.mark.parametrize(
    ("number", "raised"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)]
)
def test_a_signal_saves_the_very_step(number, raised, unbroken, tmp_path):
    def interrupt(progress):
        if progress.stage == "Fine-tuning":
            signal.raise_signal(number)

    before = signal.getsignal(number)
    with pytest.raises(raised) as stop:
        finetune(tmp_path, on_progress=interrupt)
    assert "advisor resume" in stop.value.__notes__[0] and signal.getsignal(number) == before
    stages = []
    advisor.resume(tmp_path, dial, on_progress=stages.append)
    assert [each.done for each in stages if each.stage == "Fine-tuning"] == [75]
    assert outcome(tmp_path) == unbroken


def fail(_):
    raise RuntimeError("the cable came loose")


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (fail, "cable came loose"),
        (lambda result: (np.full(2, np.nan), *result[1:]), "NaN or infinite observation"),
        (lambda result: (result[0], np.inf, *result[2:]), "NaN or infinite reward"),
    ],
)
def test_a_failing_environment_stops_the_run_with_its_state_saved(
    fault, cause, tmp_path, monkeypatch
):
    env = sabotaged(monkeypatch, 47, fault)
    options = {"recipe": Recipe("any", 10), "steps": 60, "eval_episodes": 2, "eval_every": 99}
    with pytest.raises(advisor.InputError, match=cause):
        advisor.finetune(small_agent(), env=env, out=tmp_path, **options, **DIAL)
    assert advisor.load_checkpoint(tmp_path / "last.safetensors").critic.moments.steps == 36
    assert advisor.resume(tmp_path, dial).policy.actor is not None
    assert [line["step"] for line in logged(tmp_path, "episode")] == [10, 20, 30, 40, 50, 60]


def test_a_loss_that_overflows_leaves_the_last_good_state(tmp_path, monkeypatch):
    env = sabotaged(monkeypatch, 45, lambda result: (result[0], 1e30, *result[2:]))
    options = {"recipe": Recipe("any", 10), "steps": 60, "eval_episodes": 2, "eval_every": 99}
    with pytest.raises(advisor.TrainingError, match="no longer finite"):
        advisor.finetune(small_agent(), env=env, out=tmp_path, **options, **DIAL)
    assert np.isfinite(advisor.load_checkpoint(tmp_path / "last.safetensors")(np.ones(2))).all()
    assert advisor.resume(tmp_path, dial).steps == 60


@pytest.mark.parametrize("writes", [6, 9, 20])
def test_a_full_disk_is_named_and_loses_nothing(writes, unbroken, tmp_path, monkeypatch):
    usual, left = Path.write_bytes, iter(range(writes))

    def write_some(path, data):
        if next(left, None) is None:
            usual(path, data[:100])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        usual(path, data)

    with monkeypatch.context() as patch, pytest.raises(advisor.InputError, match="No space left"):
        patch.setattr(Path, "write_bytes", write_some)
        finetune(tmp_path, save_every=0)
    monkeypatch.setattr(RunFolder, "unsaved_seconds", -1)  # a save on each step is slow
    with (tmp_path / "metrics.jsonl").open("a") as log:
        log.write('{"event": "upd')
    advisor.resume(tmp_path, dial)
    assert outcome(tmp_path) == unbroken


def test_a_robot_is_not_made_to_retrace_its_episode(tmp_path, monkeypatch):
    sabotaged(monkeypatch, 20 + 14, sending())
    options = {"recipe": Recipe("any", 10), "steps": 30, "eval_episodes": 2, "eval_every": 99}
    with pytest.raises(KeyboardInterrupt):
        advisor.finetune(small_agent(), env=dial(), out=tmp_path, **options)
    run = advisor.resume(tmp_path, robot := dial())
    assert len(robot.unwrapped.actions) == 30 - 14 + run.evaluation_steps - 20
    assert [line["step"] for line in logged(tmp_path, "episode")] == [10, 24]


def test_two_processes_cannot_write_one_run(tmp_path):
    refusals = []

    def intrude(progress):
        if progress.stage == "Fine-tuning" and not refusals:
            with pytest.raises(advisor.InputError, match="Another process") as refusal:
                advisor.resume(tmp_path, dial)
            refusals.append(refusal)

    assert finetune(tmp_path, on_progress=intrude).steps == 75 and refusals


def interrupted(out, checkpoint, env, **options):
    def interrupt(progress):
        if progress.stage == "Fine-tuning":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        advisor.finetune(
            checkpoint, env=env, recipe="minimal", steps=60, out=out, eval_episodes=1,
            on_progress=interrupt, **options,
        )  # fmt: skip


def test_a_registered_environment_is_rebuilt_with_its_arguments(tmp_path):
    agent, options = small_agent(observations=3), {"env_kwargs": {"g": 3.0}, "horizon": 20}
    interrupted(tmp_path / "a", agent, "Pendulum-v1", **options)
    advisor.finetune(
        agent, env="Pendulum-v1", recipe="minimal", steps=60, out=tmp_path / "b", eval_episodes=1,
        **options,
    )  # fmt: skip
    advisor.resume(tmp_path / "a")
    assert outcome(tmp_path / "a") == outcome(tmp_path / "b")


def test_a_module_that_the_folder_names_is_not_imported(tmp_path, monkeypatch):
    interrupted(tmp_path / "run", small_agent(), "support.tasks:dial")
    settings = tmp_path / "run/settings.json"
    settings.write_text(settings.read_text().replace("support.tasks", "planted"))
    (tmp_path / "planted.py").write_text("from support.tasks import dial")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(advisor.InputError, match="Pass it again with --env"):
        advisor.resume(tmp_path / "run")
    assert "planted" not in sys.modules


def test_another_environment_is_refused(tmp_path):
    interrupted(tmp_path, small_agent(), dial)
    with pytest.raises(advisor.InputError, match="differs from the run's"):
        advisor.resume(tmp_path, gym.wrappers.RescaleAction(dial(), *np.float32([-2, 2])))


def test_another_id_is_refused_though_its_spaces_fit(tmp_path, monkeypatch):
    monkeypatch.setitem(gym.registry, "Other-v0", replace(gym.spec("Pendulum-v1"), id="Other-v0"))
    interrupted(tmp_path, small_agent(observations=3), "Pendulum-v1", horizon=20)
    with pytest.raises(advisor.InputError, match="differs from the run's"):
        advisor.resume(tmp_path, "Other-v0")


def test_arguments_given_to_resume_win_over_the_run_s(tmp_path):
    interrupted(
        tmp_path, small_agent(observations=3), "Pendulum-v1", horizon=20, env_kwargs={"g": 3}
    )
    with pytest.raises(advisor.InputError, match="TypeError"):
        advisor.resume(tmp_path, "Pendulum-v1", env_kwargs={"g": "heavy"})


def test_a_log_that_is_a_link_is_not_cut_short(tmp_path):
    interrupted(tmp_path / "run", small_agent(), dial)
    (other := tmp_path / "other.txt").write_text("mine\n" * 10_000)
    (tmp_path / "run/metrics.jsonl").unlink()
    (tmp_path / "run/metrics.jsonl").symlink_to(other)
    with pytest.raises(advisor.InputError, match="is a link"):
        advisor.resume(tmp_path / "run", dial)
    assert other.read_text() == "mine\n" * 10_000


def test_a_log_that_a_power_cut_shortened_goes_on_in_whole_lines(tmp_path):
    interrupted(tmp_path, small_agent(), dial)
    os.truncate(tmp_path / "metrics.jsonl", (tmp_path / "metrics.jsonl").stat().st_size - 9)
    advisor.resume(tmp_path, dial)
    assert logged(tmp_path, "evaluation")[-1]["step"] == 60


@pytest.mark.parametrize("entry", ["parts", "origin", "plan", "learner", "logged", "rows"])
def test_a_save_with_an_entry_missing_is_called_damaged(entry, tmp_path):
    interrupted(tmp_path, small_agent(), dial)
    for path in (tmp_path / "resume-state").iterdir():
        name = b'\\"%b\\":' % entry.encode()
        path.write_bytes(path.read_bytes().replace(name, name.upper()))
    with pytest.raises(advisor.InputError, match="damaged"):
        advisor.resume(tmp_path, dial)


def test_a_policy_that_is_no_network_stays_a_candidate(tmp_path, monkeypatch):
    monkeypatch.setattr(preparing, "distil", lambda *_: (small_agent().actor, 0))
    interrupted(tmp_path, constant(1.0), dial, simulator=True)
    run = advisor.resume(tmp_path, dial)
    assert (run.delivered, run.delivered_return) == ("initial", 10)
    with pytest.raises(advisor.InputError, match="Give that policy"):
        advisor.load_checkpoint(tmp_path)


def test_a_finished_run_gives_its_result_again(tmp_path):
    run = finetune(tmp_path)
    assert json.dumps(advisor.resume(tmp_path).to_dict()) == json.dumps(run.to_dict())


def test_what_a_kill_before_the_first_save_leaves_does_not_block_a_new_start(unbroken, tmp_path):
    (tmp_path / "resume-state/.draft-x").mkdir(parents=True)
    (tmp_path / ".lock").touch()
    with pytest.raises(advisor.InputError, match="before its first save"):
        advisor.resume(tmp_path)
    assert outcome(finetune(tmp_path).folder) == unbroken


@pytest.mark.parametrize(("name", "cause"), [("state", "damaged"), ("rows-000001", "damaged")])
def test_a_damaged_save_is_named(name, cause, tmp_path):
    interrupted(tmp_path, small_agent(), dial)
    path = tmp_path / f"resume-state/{name}.safetensors"
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(advisor.InputError, match=f"{name}.*{cause}"):
        advisor.resume(tmp_path, dial)

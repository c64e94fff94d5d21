"""The floor, early stopping, and what a run leaves untouched."""

import subprocess
import sys

import numpy as np
import pytest

import advisor
from advisor import Recipe
from support.runs import DIAL, QUICK, logged
from support.tasks import dial, dial_data, small_agent
from support.tensor_envs import Reach

STATES = np.zeros((1, 2))


@pytest.fixture(autouse=True)
def _brief_timing(monkeypatch):
    monkeypatch.setattr("advisor.forecasting._TIMED_SECONDS", 0.01)


def misled(out, **options):
    """The data pays for the opposite of what the dial does, and is all that the agent learns."""
    data = dial_data(0.0)
    data["actions"] = np.random.default_rng(0).uniform(-1, 1, data["actions"].shape)
    data["rewards"] = -data["actions"][:, 0]
    recipe = Recipe("misled", replay="separate", offline_share=1.0)
    options = {"steps": 400, "eval_every": 60, "eval_episodes": 2, "data_return": 0.0, **options}
    agent = small_agent("td3", lean=1.0, **QUICK)
    return agent, advisor.finetune(agent, data, dial, recipe=recipe, out=out, **DIAL, **options)


def test_a_run_that_only_gets_worse_delivers_its_start(tmp_path):
    agent, run = misled(tmp_path, steps=120)
    assert run.final_return < 0 and run.delivered == "initial"
    assert advisor.load_checkpoint(tmp_path)(STATES) == agent(STATES)


def test_the_floor_rolls_back_three_times_and_then_stops(tmp_path):
    _, run = misled(tmp_path, floor=5.0)
    assert [line["step"] for line in logged(tmp_path, "rollback")] == [60, 120, 180]
    assert (run.stopped, run.steps, run.delivered) == ("floor", 240, "initial")
    last = advisor.load_checkpoint(tmp_path / "last.safetensors")
    assert last.critic.moments.steps == 60


def test_or_stops_at_once(tmp_path):
    _, run = misled(tmp_path, floor=5.0, on_floor="stop")
    assert (run.stopped, run.steps) == ("floor", 60) and "below the floor of 5.0" in run.notes[-1]


@pytest.mark.parametrize("steps", [60, 400])
def test_a_policy_below_the_floor_is_not_played_again(steps, tmp_path):
    _, run = misled(tmp_path, floor=5.0, on_floor="stop", steps=steps, episodes=2)
    assert run.evaluation_steps == 20 * len(["π0", "the failure", "π0's choice", "π0's score"])


def test_a_floor_above_the_start_waits_until_it_is_reached(tmp_path):
    _, run = misled(tmp_path, floor=9.9, steps=120)
    assert run.stopped is None and "holds only once it is reached" in run.notes[-1]


def test_a_callback_ends_training_at_the_point_that_it_accepts(tmp_path):
    run = advisor.finetune(
        small_agent(**QUICK), env=dial, recipe=Recipe("any", 10), steps=5000, eval_every=23,
        out=tmp_path, stop_when=lambda point: point.mean > 5, compile=False, **DIAL,
    )  # fmt: skip
    assert [point.mean > 5 for point in run.curve] == [False] * (len(run.curve) - 1) + [True]
    assert (run.stopped, run.steps) == ("callback", run.curve[-1].step) and run.steps % 23 == 0


def test_an_evaluation_may_use_the_last_steps_that_a_budget_spares(tmp_path):
    options = {"recipe": Recipe("any", 5), "eval_every": 15, "eval_episodes": 2, **DIAL}
    run = advisor.finetune(small_agent(), env=dial, budget=155, episodes=2, out=tmp_path, **options)
    assert run.steps == 155 - 20 - 20 - 5 * 20


def test_a_budget_that_the_diagnosis_would_leave_no_warm_up_is_refused(tmp_path):
    options = {"recipe": Recipe("any", 50), "eval_episodes": 1, "episodes": 20, **DIAL}
    with pytest.raises(advisor.InputError, match="but the run has 20"):
        advisor.finetune(small_agent(), dial_data(0.5), dial, budget=270, out=tmp_path, **options)


def test_a_budget_neither_overshoots_in_a_tensor_environment_nor_cuts_its_episodes(tmp_path):
    options = {"recipe": Recipe("any", 200), "eval_every": 8, "eval_episodes": 8, "episodes": 8}
    env, cost = Reach(), 8 * 10
    budget = 6 * cost + 29 * 8 + 3
    run = advisor.finetune(small_agent(), env=env, budget=budget, out=tmp_path, **options, **DIAL)
    assert run.steps == 29 * 8 and len(logged(tmp_path, "episode")) >= 2 * 8


@pytest.mark.reports
def test_a_report_that_cannot_be_written_leaves_the_run_finished(tmp_path):
    def intrude(_):
        (tmp_path / "report.html").write_text("my own page")

    options = {"recipe": "minimal", "steps": 5, "eval_episodes": 1, "stop_when": intrude}
    run = advisor.finetune(small_agent(), env=dial, out=tmp_path, **options)
    assert "There is no report" in run.notes[-1] and "is not a report" in run.notes[-1]
    assert advisor.resume(tmp_path).steps == 5
    assert (tmp_path / "report.html").read_text() == "my own page"


def test_a_forecast_with_nothing_to_diagnose_does_not_move_a_robot():
    found = advisor.forecast(small_agent(), env=(robot := dial()), recipe="minimal", steps=40)
    assert robot.unwrapped.resets == 0 and found.learning_seconds > 0


def test_tensorboard_gets_the_same_metrics(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    _, run = misled(tmp_path, steps=70, tensorboard=True)
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("evaluation/mean")
    assert [(e.step, pytest.approx(e.value)) for e in events] == [p[:2] for p in run.curve]


def test_a_forecast_has_the_settings_of_the_run_and_does_not_move_a_robot_for_timing(tmp_path):
    robot, options = dial(), {"steps": 40, "score_range": (-10, 10), "settings": {"polyak": 0.5}}
    found = advisor.forecast(small_agent(), dial_data(0.9), robot, out=tmp_path / "a", **options)
    assert len(robot.unwrapped.actions) == 10 * found.diagnosis.policy.episodes
    assert found.environment_seconds is None and found.learning_seconds > 0
    assert not (tmp_path / "a").exists() and found.settings["agent"]["polyak"] == 0.5
    run = advisor.finetune(small_agent(), dial_data(0.9), dial(), out=tmp_path, **options)
    assert (found.recipe, found.reason) == (run.recipe, run.diagnosis.recommendation.reason)


SCRIPT = """
import logging, multiprocessing, random, shutil, signal, sys, threading, warnings
import numpy as np, torch
sys.path.insert(0, {tests!r})
from support.tasks import dial, dial_data, small_agent
import advisor

def globals_now():
    return (
        random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist(),
        torch.get_num_threads(), torch.get_num_interop_threads(), torch.get_default_dtype(),
        torch.is_grad_enabled(), torch.get_float32_matmul_precision(), np.geterr(),
        torch.are_deterministic_algorithms_enabled(), torch.backends.mkldnn.enabled,
        [signal.getsignal(s) for s in (signal.SIGINT, signal.SIGTERM)], sys.getswitchinterval(),
        logging.root.level, list(logging.root.handlers), multiprocessing.active_children(),
    )

torch.set_num_threads(3)
torch.set_grad_enabled(False)
before, data = globals_now(), dial_data(0.5)
options = dict(env=dial, simulator=True, score_range=(-10, 10))
advisor.diagnose(small_agent(), data, **options)
advisor.pretrain("bc", data, steps=3, hidden=[8], out="bc", compile=bool(shutil.which("g++")))
advisor.finetune(small_agent(), data, steps=30, out="run", tensorboard=True, **options)
advisor.resume("run")
with advisor.open_tuner(small_agent(), env=dial(), recipe="minimal", steps=9, out="own") as tuner:
    with tuner.updating():
        for _ in range(9):
            tuner.observe(np.zeros(2), tuner.act(np.zeros(2)), 0.0, np.zeros(2), False)
        while not tuner._learner.updated:
            pass
assert globals_now() == before
"""


def test_the_library_prints_nothing_and_leaves_global_state_alone(tmp_path, request):
    script = SCRIPT.format(tests=str(request.config.rootpath / "tests"))
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert (tmp_path / "run/report.html").exists() and (tmp_path / "bc/report.html").exists()

"""Fine-tuning in the caller's own loop."""

import threading
from contextlib import nullcontext

import gymnasium as gym
import numpy as np
import pytest

import advisor
from advisor import Recipe
from advisor_rl.training.learner import Learner
from support.runs import QUICK, STATE, logged, opened, outcome, play
from support.tasks import Dial, constant, dial, dial_data, small_agent


@pytest.mark.parametrize("threaded", [False, True])
def test_it_learns_within_a_budget_that_counts_every_step(threaded, tmp_path):
    robot = Dial()
    with opened(tmp_path) as tuner, tuner.updating() if threaded else nullcontext():
        turns = play(tuner, robot, update=not threaded)
    run = tuner.result
    assert run.initial_return < -4 and run.delivered_return > 5
    assert 450 < len(robot.actions) == tuner.steps == run.steps + run.evaluation_steps <= 500
    assert 10 * sum(turn.evaluation for turn in turns) == run.evaluation_steps
    assert (
        run.policy.critic.moments.steps
        <= run.steps - 20
        == advisor.load_checkpoint(tmp_path / "last.safetensors").critic.moments.steps
    )


def test_our_own_loop_gives_the_same_run(tmp_path):
    options = {"recipe": Recipe("any", 20), "steps": 95, "eval_episodes": 2, "eval_every": 40}
    agent = small_agent(**QUICK)
    advisor.finetune(agent, env=dial(), out=tmp_path / "ours", **options)
    with advisor.open_tuner(
        agent, env=(robot := dial()), out=tmp_path / "theirs", **options
    ) as tuner:
        assert robot.unwrapped.resets == 0
        play(tuner, robot)
    assert outcome(tmp_path / "theirs") == outcome(tmp_path / "ours")


def test_finetune_keeps_to_a_budget_with_its_diagnosis(tmp_path):
    robot, options = dial(), {"score_range": (-10, 10), "eval_every": 20, "out": tmp_path}
    options["settings"] = {"clone_updates": 0}
    run = advisor.finetune(small_agent(), dial_data(0.5), robot, budget=600, **options)
    assert len(robot.unwrapped.actions) == run.steps + run.evaluation_steps <= 600
    assert run.steps > 50 and run.diagnosis.policy.episodes == 10


def test_act_and_observe_do_not_wait_for_an_update(tmp_path, monkeypatch):
    entered, released, usual = threading.Event(), threading.Event(), Learner.update

    def stuck(learner):
        entered.set()
        assert released.wait(30)
        usual(learner)

    monkeypatch.setattr(Learner, "update", stuck)
    with opened(tmp_path, recipe=Recipe("any")) as tuner, tuner.updating():
        tuner.observe(STATE, [0.0], 0.0, STATE, False)
        assert entered.wait(30)
        for _ in range(5):
            tuner.observe(STATE, tuner.act(STATE), 0.0, STATE, False)
        released.set()
    assert tuner.steps == 6


def test_a_failure_in_the_updating_thread_reaches_the_loop(tmp_path):
    with (
        pytest.raises(advisor.TrainingError),
        opened(tmp_path, recipe=Recipe("any"), budget=10**7) as tuner,
        tuner.updating(),
    ):
        while True:
            tuner.observe(STATE, tuner.act(STATE), 1e30, STATE, False)


@pytest.mark.parametrize("chosen", [False, True])
def test_it_resets_and_acts_at_random_only_if_the_caller_chose_that(chosen, tmp_path):
    agent, data, robot = small_agent(lean=-3.0), dial_data(0.9), Dial()
    advice = advisor.diagnose(agent, data, dial, simulator=True, score_range=(-10, 10))
    recipe = "replay-reset" if chosen else "auto"
    with opened(tmp_path, agent, data, recipe=recipe, diagnosis=advice) as tuner:
        play(tuner, robot, most=7)
    assert (max(robot.actions) > 0) == chosen


def test_a_loop_that_is_left_goes_on_where_it_was(tmp_path):
    with opened(tmp_path / "whole") as tuner:
        play(tuner, Dial())
    with opened(tmp_path / "broken") as tuner:
        play(tuner, Dial(), most=1)  # in the middle of π0's evaluation
    for most in 9, None:
        with advisor.reopen_tuner(tmp_path / "broken") as tuner:
            play(tuner, Dial(), most=most)
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "whole")
    with pytest.raises(advisor.InputError, match="has finished"):
        advisor.reopen_tuner(tmp_path / "broken").__enter__()


def test_stopping_early_still_delivers(tmp_path):
    with opened(tmp_path, budget=10_000) as tuner:
        play(tuner, Dial(), most=8)
        tuner.stop()
        play(tuner, Dial())
    assert (tuner.result.stopped, tuner.result.steps) == ("caller", 60)
    with pytest.raises(advisor.InputError, match="is closed"):
        tuner.act(STATE)


def test_an_episode_that_the_loop_breaks_off_is_no_whole_one(tmp_path):
    with opened(tmp_path, steps=13, recipe=Recipe("any", 5, regularize=True)) as tuner:
        for turn in tuner.episodes():
            for _ in range(3 if tuner.steps == 20 and not turn.evaluation else 10):
                tuner.observe(STATE, tuner.act(STATE), 1.0, STATE, False)
    assert [line["episode_return"] for line in logged(tmp_path, "episode")] == [10]


def test_dict_observations_and_reused_buffers(tmp_path):
    part, agent = gym.spaces.Box(-1, 1, (1,)), small_agent("td3", exploration_noise=0.0)
    spaces = {"observation_space": gym.spaces.Dict(a=part, b=part), "action_space": part}
    options = {"recipe": Recipe("any", 5), "steps": 9, "out": tmp_path}
    with advisor.open_tuner(agent, horizon=10, **spaces, **options) as tuner:
        seen = {"b": np.array([0.5]), "a": np.array([-1.0])}
        assert tuner.act(seen) == pytest.approx(agent(np.array([-1, 0.5])), abs=1e-6)
        tuner.observe(seen, seen["b"], 0.0, seen, False)
        seen["b"][0] = 99
        tuner.update()
        assert tuner._learner.table.rows[0, :3].tolist() == [-1, 0.5, 0.5]


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        ((np.zeros(3), [0.0], 0.0, STATE), "does not fit"),
        (({"a": STATE}, [0.0], 0.0, STATE), "does not fit"),
        ((STATE, [0.0], 0.0, STATE + np.nan), "observation holds NaN"),
        ((STATE, [0.0], np.nan, STATE), "reward holds NaN"),
        ((np.array([1e300, -1e300]), [0.0], 0.0, STATE), "observation holds NaN or infinity"),
        ((STATE, [0.0], -1e300, STATE), "reward holds NaN or infinity"),
        ((STATE, [0.0], STATE, 0.0), "order of its arguments"),
    ],
)
def test_a_bad_step_is_refused_and_not_stored(step, cause, tmp_path):
    with opened(tmp_path) as tuner:
        with pytest.raises(advisor.InputError, match=cause):
            tuner.observe(*step, False)
        assert tuner.steps == 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"recipe": "auto"}, "cannot diagnose"),
        ({"agent": constant(0.0)}, "not a network"),
        ({"budget": 140}, "choosing a policy can take 140"),
        ({"budget": None}, "no length"),
    ],
)
def test_a_refusal_leaves_no_folder(options, cause, tmp_path):
    with pytest.raises(advisor.InputError, match=cause):
        opened(tmp_path / "run", **options).__enter__()
    assert not (tmp_path / "run").exists()

import json
import random
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

import advisor
from advisor_rl.checkpoints import Fact
from support.tasks import constant, dial, dial_data, small_agent

RANGE = {"env": dial, "score_range": (-10, 10)}
DOUBT = (Fact("activation", "relu", "assumed", proved=False, fix="Pass --activation."),)


@pytest.mark.parametrize(
    ("value", "regime", "recipe", "family"),
    [
        (0.8, "superior", "anchored", "pi0-centric"),
        (0.32, "comparable", "anchored-replay", "d-centric"),
        (-0.3, "inferior", "anchored-replay", "d-centric"),
    ],
)
def test_each_regime_gets_its_recipe(value, regime, recipe, family):
    found = advisor.diagnose(constant(value), dial_data(0.3), **RANGE)
    shown = json.loads(json.dumps(found.to_dict(), allow_nan=False))
    assert (shown["regime"], shown["recipe"], shown["family"]) == (regime, recipe, family)
    assert shown["gap"] == pytest.approx(10 * value - 3, abs=0.02)
    assert (shown["margin"], shown["conclusive"]) == (1, True)


@pytest.mark.parametrize(
    ("algorithm", "task", "regime"),
    [
        ("sac", "HalfCheetah", "superior"),
        ("sac", "Walker2d", "inferior"),
        ("ppo", "Hopper", "inferior"),
    ],
)
def test_public_checkpoints_get_their_verdicts_on_demonstrations(real, algorithm, task, regime):
    data = real / f"berkeley/expert_data_{task}-v4.pkl"
    found = advisor.diagnose(real / f"zoo/{algorithm}-{task}-v3", data, env=f"{task}-v4")
    assert found.regime == regime


def test_the_public_pendulum_pair_is_comparable(real):
    found = advisor.diagnose(real / "zoo/ddpg-Pendulum-v1", real / "imitation/final.npz", margin=60)
    assert found.regime == "comparable"


@pytest.mark.parametrize("keys", [None, "observation"])
def test_the_maze_file_gets_no_verdict_in_its_successor(real, keys):
    data = real / "guda/maze2d-umaze-v1.hdf5"
    with pytest.raises(advisor.NoVerdictError, match="unlabelled"):
        advisor.diagnose(lambda x: x[:, :2], data, "PointMaze_UMaze-v3", observation_keys=keys)


def test_trials_are_compared_with_data_cut_to_their_horizon(real):
    door = real / "dapg/door-v0_demos.pickle"
    found = advisor.diagnose_returns([150, 190], door, margin=50, horizon=200)
    assert found.dataset.mean == pytest.approx(171.7, abs=0.05)


def test_a_policy_may_take_only_some_parts_of_the_observation(tmp_path):
    def reach(observations):
        return np.pad(5 * (observations[:, 10:] - observations[:, :3]), ((0, 0), (0, 1)))

    options = {"env": "FetchReach-v4", "observation_keys": "observation,desired_goal"}
    advisor.collect(reach, episodes=4, out=tmp_path, **options)
    found = advisor.diagnose(reach, tmp_path, episodes=4, margin=5, **options)
    assert found.regime == "comparable"


def test_the_same_seed_repeats_and_another_does_not():
    def returns(seed):
        found = advisor.diagnose(small_agent(), dial_data(0.3), episodes=5, seed=seed, **RANGE)
        return found.policy_returns

    assert returns(1) == returns(1)
    assert not set(returns(1)) & set(returns(2))


def test_a_simulator_with_no_known_range_gets_one_from_a_random_policy():
    found = advisor.diagnose(constant(0.1), dial_data(0.8), env=dial, simulator=True)
    assert (found.score_range.low, found.score_range.high) == pytest.approx((0, 8.2), abs=1)


def test_a_robot_gets_no_random_action_and_is_asked_for_its_range():
    env = dial()
    with pytest.raises(advisor.InputError, match="--score-range"):
        advisor.diagnose(constant(0.25), dial_data(0.8), env=env)
    advisor.diagnose(constant(0.25), dial_data(0.8), env=env, margin=1)
    assert set(env.unwrapped.actions) == {0.25}


def test_a_given_data_return_stands_in_for_missing_rewards():
    data = {name: values for name, values in dial_data(0.8).items() if name != "rewards"}
    with pytest.raises(advisor.NoVerdictError):
        advisor.diagnose(constant(0.1), data, **RANGE)
    assert advisor.diagnose(constant(0.1), data, data_return=8, **RANGE).regime == "inferior"


def test_an_unproved_load_that_scores_like_chance_gets_no_verdict():
    agent = small_agent(lean=0.0)
    assert advisor.diagnose(agent, dial_data(0.8), simulator=True, **RANGE).regime == "inferior"
    with pytest.raises(advisor.NoVerdictError, match=r"random policy.*--activation"):
        advisor.diagnose(replace(agent, facts=DOUBT), dial_data(0.8), simulator=True, **RANGE)


def test_a_policy_far_below_its_own_training_log_is_pointed_out():
    agent = replace(small_agent(lean=-2.0), training_returns=np.array([9.0, 9.2]))
    found = advisor.diagnose(agent, dial_data(0.3), simulator=True, **RANGE)
    assert any("training returns of 9.1" in finding.message for finding in found.findings)


def test_open_readings_are_tried_in_a_simulator_and_never_on_a_robot():
    right = replace(small_agent(lean=2.0), facts=DOUBT)
    agent = replace(small_agent(lean=-2.0), facts=DOUBT, alternatives=(right,))
    found = advisor.diagnose(agent, dial_data(0.3), simulator=True, **RANGE)
    assert found.regime == "superior" and "other reading -9.6" in found.load[0].source
    env = dial()
    with pytest.raises(advisor.NoVerdictError, match="robot"):
        advisor.diagnose(agent, dial_data(0.3), env=env, margin=1)
    assert env.unwrapped.actions == []


def test_plausible_readings_must_agree_on_the_regime():
    other = replace(small_agent(lean=0.5), facts=DOUBT)
    agent = replace(small_agent(lean=1.0), facts=DOUBT, alternatives=(other,))
    assert advisor.diagnose(agent, dial_data(0.2), simulator=True, **RANGE).regime == "superior"
    with pytest.raises(advisor.NoVerdictError, match=r"score from 4\.6 to 7\.6"):
        advisor.diagnose(agent, dial_data(0.6), simulator=True, **RANGE)


def test_returns_are_read_from_data_that_cannot_be_trained_on():
    data = dial_data(0.3) | {"observations": np.zeros((2000, 4, 4, 3), np.uint8)}
    del data["next_observations"]
    found = advisor.diagnose_returns([8, 9] * 10, data, score_range=(-10, 10))
    assert (found.regime, round(found.dataset.mean)) == ("superior", 3)


@pytest.mark.parametrize(
    ("trials", "data"),
    [([1, 1, 0], [120.5, 98.1]), ([1, 1, 0], [80, 90]), ([82.5, 91], [True, True])],
)
def test_successes_are_not_compared_with_returns(trials, data):
    with pytest.raises(advisor.NoVerdictError, match="same measure"):
        advisor.diagnose_returns(trials, data, score_range=(0, 200))


def test_a_few_subtasks_are_not_taken_for_successes():
    assert advisor.diagnose_returns([0, 1] * 5, [4, 3], score_range=(0, 4)).regime == "inferior"


def test_successes_against_a_given_rate_need_no_range():
    found = advisor.diagnose_returns([1] * 19 + [0], 0.5)
    assert (found.regime, found.margin) == ("superior", 0.05)


def test_trials_against_a_list_of_episodes():
    episode = {"observations": np.arange(4.0), "actions": np.zeros(3), "rewards": np.ones(3)}
    assert advisor.diagnose_returns([8, 9], [episode], margin=1).dataset.mean == 3


def test_a_default_that_is_spelled_out_keeps_the_known_range():
    def diagnose(gravity):
        options = {"env_kwargs": {"g": gravity}, "data_return": -200, "episodes": 2}
        return advisor.diagnose(lambda o: np.zeros((len(o), 1)), None, "Pendulum-v1", **options)

    assert diagnose(10.0).margin == 60
    assert diagnose(9.0).margin != 60


def test_a_negative_margin_is_named():
    with pytest.raises(advisor.InputError, match="margin is -1"):
        advisor.diagnose_returns([8, 9], [3, 4], margin=-1)


def test_the_library_is_silent_and_leaves_global_state_alone(capfd, tmp_path):
    def state():
        seeds = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()  # noqa: NPY002
        return seeds, torch.get_num_threads(), torch.is_grad_enabled(), list(sys.path)

    before = state()
    with torch.inference_mode():
        advisor.finetune(small_agent(lean=-2.0), dial_data(0.3), steps=30, out=tmp_path, **RANGE)
    assert state() == before
    assert capfd.readouterr() == ("", "")


def test_returns_alone_need_no_torch(tmp_path):
    (tmp_path / "rl").mkdir()  # a project's own modules of these names do not get in the way
    (tmp_path / "rl" / "__init__.py").write_text("raise SystemExit('the wrong rl')")
    (tmp_path / "evaluation.py").write_text("raise SystemExit('the wrong evaluation')")
    script = (
        "import sys, advisor;"
        "d = advisor.diagnose_returns([1] * 19 + [0], [1, 0, 0, 0] * 10);"
        "print(d.regime, d.margin, 'torch' in sys.modules)"
    )
    run = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert run.stdout == "superior 0.05 False\n", run.stderr

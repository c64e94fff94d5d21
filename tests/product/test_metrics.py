import json
import shlex
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import advisor
from advisor.cli import app
from advisor.comparability import Finding
from advisor.measuring import in_proxy_units
from advisor_rl.checkpoints import Fact, save_checkpoint
from advisor_rl.networks import Mlp, Network
from support.tasks import Dial, constant, dial, dial_data, small_agent

RANGE = {"score_range": (-10, 10)}


def agent(action, slopes=(1.0, 3.0), **settings):
    """It always plays `action`. Critic i is 100 * (the first observation) + slopes[i] * action."""
    checkpoint = small_agent("td3", lean=float(np.arctanh(action)), **settings)
    checkpoint.actor.network.weights["2.weight"].zero_()
    mlp = Mlp((3, 1), members=2)
    weights = mlp.initial(torch.Generator())
    rows = torch.tensor([[100.0, 0.0, slope] for slope in slopes])
    weights["0.weight"].copy_(rows.view_as(weights["0.weight"]))
    weights["0.bias"].zero_()
    return replace(checkpoint, critic=Network(mlp, weights))


def data(action, episodes=40):
    actions = np.full((10 * episodes, 1), action, np.float32)
    return dial_data(0, episodes) | {"actions": actions, "rewards": actions[:, 0].clip(-1, 1)}


def effort(observations, actions, next_observations):
    return -(actions[:, 0] ** 2)


def by_effort(policy, logged, env=dial, **options):
    return advisor.diagnose(
        policy, logged, env, metric="dense-proxy", dense_reward=effort, **options
    )


@pytest.mark.parametrize(
    ("action", "regime"), [(0.8, "superior"), (0.32, "comparable"), (-0.9, "inferior")]
)
def test_q_values_are_paired_and_need_no_rollout(action, regime):
    robot, logged = Dial(), data(0.3)
    env = gym.wrappers.TimeLimit(robot, 10)
    found = advisor.diagnose(
        agent(action, reward_scale=2.0), logged, env, metric="q-function", **RANGE
    )
    states = 100 * logged["observations"][:, 0].reshape(40, 10).mean(axis=1)
    assert found.dataset.mean == pytest.approx(states.mean() + 2 * 0.3, abs=1e-4)
    assert found.policy.sd == pytest.approx(states.std(ddof=1), rel=1e-4)
    assert found.gap == pytest.approx(2 * (action - 0.3), abs=1e-4)
    assert found.margin == pytest.approx(0.05 * 20 * 2 / 10)
    # The states' values have a spread of 90 margins, which would hide any gap if not paired.
    assert found.regime == regime
    assert robot.resets == 0 and not robot.actions


def test_q_values_leave_out_steps_past_the_horizon_and_clip_actions():
    logged = data(3.0)
    logged["actions"][np.arange(400) % 10 >= 5] = -1
    logged["rewards"] = logged["actions"][:, 0].clip(-1, 1)
    found = advisor.diagnose(agent(0.5), logged, dial, metric="q-function", horizon=5, margin=1)
    assert found.gap == pytest.approx(2 * (0.5 - 1), abs=1e-4)
    assert found.margin == pytest.approx(1 / 5)


def test_the_clone_is_played_in_place_of_the_logged_return():
    # The data's returns average 6 by their rewards; its actions earn 3 here.
    found = advisor.diagnose(
        constant(-0.95), data(0.3), dial, metric="bc", simulator=True, data_return=6, **RANGE
    )
    assert found.dataset.mean == pytest.approx(3, abs=0.05) and found.dataset.episodes == 100
    assert found.policy.mean == pytest.approx(-9.5)
    assert (found.regime, found.recommendation.recipe) == ("inferior", "anchored-replay")


def test_the_proxy_scores_both_sides():
    plain = advisor.diagnose(constant(1.0), data(0.3), dial, simulator=True, **RANGE)
    found = by_effort(constant(1.0), data(0.3), simulator=True)
    assert (plain.metric, plain.regime) == ("return", "superior")
    assert (found.regime, found.recommendation.recipe) == ("inferior", "anchored-replay")
    assert (found.policy.mean, found.dataset.mean) == pytest.approx((-10, -0.9))
    assert set(found.policy_returns) == {-10}
    # Uniform actions have a mean square of 1/3.
    assert found.score_range.low == pytest.approx(-10 / 3, abs=0.6)


def test_the_proxy_sees_logged_actions_within_their_bounds():
    assert by_effort(constant(1.0), data(3.0), score_range=(-10, 0)).gap == 0


def test_the_proxy_is_not_compared_over_unequal_lengths():
    # The 4 steps that each episode lacks pay nothing in the task's reward, but do in the proxy.
    longer = gym.wrappers.TimeLimit(Dial(), 14)
    with pytest.raises(advisor.NoVerdictError, match="--horizon 10"):
        advisor.diagnose(
            constant(0.0),
            data(0.0) | {"rewards": np.where(np.arange(400) % 10 == 0, 1e-3, 0.0)},
            longer,
            metric="dense-proxy",
            dense_reward=lambda observations, actions, following: np.ones(len(actions)),
            score_range=(0, 14),
        )


def test_a_bias_keeps_its_share_of_the_range():
    finding = Finding("physics", "", low=-0.1, high=0.0)
    assert in_proxy_units([finding], np.array([0, 2]), 50) == [replace(finding, low=-2.5)]
    assert in_proxy_units([finding], np.zeros(2), 50) == [replace(finding, low=None)]


@pytest.mark.parametrize(
    ("policy", "options", "cause"),
    [
        (constant(0), {"metric": "q"}, "Choose from return, q-function"),
        (constant(0), {"metric": "q-function"}, "holds no critic"),
        (agent(0), {"metric": "q-function", "episodes": 5}, "Leave out --episodes"),
        (constant(0), {"metric": "bc"}, "--simulator"),
        (constant(0), {"metric": "dense-proxy"}, "both or neither"),
        (constant(0), {"dense_reward": effort}, "both or neither"),
        (constant(0), {"metric": "dense-proxy", "dense_reward": len}, "--dense-reward function"),
        (
            agent(0).stating(Fact("activation", "relu", "assumed", proved=False)),
            {"metric": "q-function"},
            "does not record its activation",
        ),
    ],
)
def test_refusals_come_before_any_step(policy, options, cause):
    robot = Dial()
    with pytest.raises(advisor.AdvisorError, match=cause):
        advisor.diagnose(policy, data(0.3), gym.wrappers.TimeLimit(robot, 10), **options, **RANGE)
    assert not robot.actions


def test_trials_take_no_other_metric():
    with pytest.raises(advisor.InputError, match="always uses the return"):
        advisor.diagnose_returns([1, 0], [1, 1], metric="bc")


def test_the_command_shows_the_accuracy_and_names_the_recipe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_checkpoint(small_agent(lean=2.0), tmp_path / "agent.safetensors")
    np.savez("data.npz", **data(0.3))
    (tmp_path / "shaping.py").write_text("def reward(s, a, n):\n    return a[:, 0]\n")
    files = "agent.safetensors --data data.npz --env support.tasks:dial --score-range -10 10"

    def run(line):
        return CliRunner().invoke(app, shlex.split(line))

    shown = run(f"diagnose {files} --metric dense-proxy --dense-reward shaping.py:reward").stdout
    figures = "65% accuracy and 11% opposite predictions; the raw return had 78% and 4%"
    assert figures in " ".join(shown.split())
    assert shown.splitlines()[-1].strip() == (
        "advisor finetune agent.safetensors --data data.npz --recipe anchored --steps 100000 "
        "--out runs/anchored --env support.tasks:dial"
    )
    printed = json.loads(run(f"diagnose {files} --metric q-function --json").stdout)
    assert printed["metric"] == "q-function"
    assert printed["metric_accuracy"] == {
        "settings": "all 63 settings",
        "accuracy": 0.51,
        "opposite": 0.30,
        "return_accuracy": 0.71,
        "return_opposite": 0.05,
    }
    assert run(f"finetune {files} --auto --metric bc --steps 9 --out run").exit_code == 2

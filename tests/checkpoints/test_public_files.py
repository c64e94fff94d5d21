"""Checkpoints that other people trained score what they are known to score."""

import zipfile
from dataclasses import replace

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.sac.policies import SACPolicy

from advisor_rl.checkpoints import LoadOptions, bind, load_checkpoint
from advisor_rl.envs import open_task
from advisor_rl.rollouts import returns_of, roll_out
from support.checkpoints import assert_same


def mean_return(path, env, episodes, **options):
    checkpoint = load_checkpoint(path, LoadOptions(**options))
    with open_task(env) as task:
        if checkpoint.layout and checkpoint.layout.named:
            task = replace(task, layout=checkpoint.layout)
        policy = bind(checkpoint, task, None).policy
        return returns_of(roll_out(policy, task, range(episodes))).mean()


@pytest.mark.parametrize(
    ("name", "env", "episodes", "mean", "deviation"),
    [
        ("zoo/sac-HalfCheetah-v3", "HalfCheetah-v5", 2, 9416, 106),
        ("zoo/sac-Walker2d-v3", "Walker2d-v4", 2, 3704, 435),
        ("zoo/sac-Hopper-v3", "Hopper-v4", 4, 1345, 761),
        ("zoo/sac-Pendulum-v1", "Pendulum-v1", 20, -143, 2),
        ("zoo/ddpg-Pendulum-v1", "Pendulum-v1", 20, -135, 2),
        ("zoo/tqc-Pendulum-v1", "Pendulum-v1", 20, -140, 2),
        ("zoo/ppo-Pendulum-v1", "Pendulum-v1", 20, -167, 2),
        ("zoo/ppo-Hopper-v3", "Hopper-v5", 2, 2438, 10),
        ("zoo/a2c-Hopper-v3", "Hopper-v4", 4, 798, 273),
        ("zoo/tqc-FetchReach-v1", "FetchReach-v4", 4, -1.7, 0.7),
        ("gail-airl/Hopper-v3.pth", "Hopper-v4", 2, 1337, 100),
    ],
)
def test_returns(real, name, env, episodes, mean, deviation):
    assert mean_return(real / name, env, episodes) == pytest.approx(
        mean, abs=3 * deviation / episodes**0.5
    )


def test_a_bare_actor_whose_actions_are_not_stretched(real):
    path, env = real / "gail-airl/InvertedPendulum-v2.pth", "InvertedPendulum-v5"
    assert mean_return(path, env, 2, action_scale="unit") == 1000
    with open_task(env) as task:
        readings = bind(load_checkpoint(path), task, None).alternatives
    wanted = {"relu", "left within ±1", "none", "one array"}
    assert wanted in [{fact.value for fact in reading.facts} for reading in readings]


def test_a_sac_actor_is_not_offered_without_its_tanh(real):
    with open_task("Hopper-v4") as task:
        checkpoint = bind(load_checkpoint(real / "gail-airl/Hopper-v3.pth"), task, None)
    assert {other.actor.head.squash for other in checkpoint.alternatives} == {"tanh"}


def test_actions_and_values_equal_those_of_stable_baselines3(real):
    path = real / "zoo/sac-HalfCheetah-v3/HalfCheetah-v3.zip"
    policy = SACPolicy(spaces.Box(-np.inf, np.inf, (17,)), spaces.Box(-1, 1, (6,)), lambda _: 0)
    with zipfile.ZipFile(path) as archive, archive.open("policy.pth") as weights:
        policy.load_state_dict(torch.load(weights, map_location="cpu", weights_only=True))
    checkpoint = load_checkpoint(path)
    x = np.random.default_rng(0).normal(size=(256, 17)).astype(np.float32)
    actions = policy.predict(x, deterministic=True)[0]
    values = torch.cat(policy.critic(torch.tensor(x), torch.tensor(actions)), 1).detach().numpy()
    assert_same(checkpoint(x), actions)
    assert_same(checkpoint.q_values(x, actions), values.T)


def test_a_graph_with_a_batch_of_one_takes_any_batch(real):
    runtime = pytest.importorskip("onnxruntime")
    path = real / "playground/go1_policy.onnx"
    x = np.random.default_rng(0).normal(size=(5, 48)).astype(np.float32)
    session = runtime.InferenceSession(path)
    expected = np.concatenate([session.run(None, {"obs": row[None]})[0] for row in x])
    assert expected.shape == (5, 12)
    assert_same(load_checkpoint(path)(x), expected)

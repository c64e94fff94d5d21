"""Replay buffers filled and saved by Stable-Baselines3, against what the environment saw."""

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import SAC
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.vec_env import DummyVecEnv

from advisor_rl.data import load_dataset, load_returns


class Counter(gym.Env):
    """Pays its action. Odd episodes terminate after 3 steps, even ones time out after 4."""

    action_space = gym.spaces.Box(1, 5, (1,))

    def __init__(self, named):
        box = gym.spaces.Box(0, 100, (1,))
        self.named, self.returns, self.episode = named, [], -1
        self.observation_space = gym.spaces.Dict(episode=box, step=box)
        if not named:
            self.observation_space = gym.spaces.flatten_space(self.observation_space)

    def observe(self):
        values = np.array([self.episode, self.steps], np.float32)
        return {"episode": values[:1], "step": values[1:]} if self.named else values

    def reset(self, *, seed=None, options=None):
        self.episode, self.steps, self.total = self.episode + 1, 0, 0.0
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        self.total += float(action[0])
        terminated, truncated = self.steps == 3 and self.episode % 2 == 1, self.steps == 4
        if terminated or truncated:
            self.returns.append(self.total)
        return self.observe(), float(action[0]), terminated, truncated, {}


def fill(path, *, envs=1, named=False, capacity=100, **options):
    """Twenty steps in each environment: episodes of 4, 3, 4, 3 and 4, and 2 steps of another."""
    counters = [Counter(named) for _ in range(envs)]
    model = SAC(
        "MultiInputPolicy" if named else "MlpPolicy",
        DummyVecEnv([lambda counter=counter: counter for counter in counters]),
        buffer_size=capacity * envs,
        policy_kwargs={"net_arch": [4]},
        seed=0,
        **options,
    )
    model.learn(20 * envs).save_replay_buffer(path)
    return model, counters


@pytest.mark.parametrize("named", [False, True])
def test_environments_are_separated_and_actions_are_in_their_units(named, tmp_path):
    model, counters = fill(tmp_path / "buffer.pkl", envs=2, named=named)
    for source in (tmp_path / "buffer.pkl", model.replay_buffer):
        dataset = load_dataset(source)
        assert dataset.lengths.tolist() == [4, 3, 4, 3, 4, 2] * 2
        assert dataset.returns == pytest.approx(counters[0].returns + counters[1].returns)
        rows = dataset.transitions()
        np.testing.assert_allclose(rows.actions[:, 0], rows.rewards, rtol=1e-6)
        assert (rows.next_observations - rows.observations == [0, 1]).all()
        assert np.flatnonzero(rows.terminals).tolist() == [6, 13, 26, 33]


def test_a_ring_that_has_wrapped_starts_at_its_oldest_row(tmp_path):
    _, (counter,) = fill(tmp_path / "buffer.pkl", capacity=15)
    assert load_dataset(tmp_path / "buffer.pkl").lengths.tolist() == [2, 4, 3, 4, 2]
    assert load_returns(tmp_path / "buffer.pkl") == pytest.approx(counter.returns[2:])


def test_a_ring_that_shares_its_observations_skips_the_overwritten_row(tmp_path):
    sharing = {"replay_buffer_kwargs": {"handle_timeout_termination": False}}
    fill(tmp_path / "buffer.pkl", capacity=16, optimize_memory_usage=True, **sharing)
    dataset = load_dataset(tmp_path / "buffer.pkl")
    assert dataset.observations[0].tolist() == [1, 1]
    rows = dataset.transitions(horizon=4)
    live = ~rows.terminals
    assert (rows.next_observations[live] - rows.observations[live] == [0, 1]).all()
    assert len(rows.rewards) == 12


def test_a_buffer_that_a_script_filled_with_the_environments_actions():
    env = Counter(named=False)
    buffer = ReplayBuffer(10, env.observation_space, env.action_space)
    for action in (1.0, 4.0):
        buffer.add(np.zeros(2), np.zeros(2), np.array([action]), action, action == 4, [{}])
    assert load_dataset(buffer).actions.tolist() == [[1], [4]]


def holding(actions, low, high):
    """A buffer of one episode that stores these actions."""
    buffer = ReplayBuffer(10, gym.spaces.Box(0, 1, (1,)), gym.spaces.Box(low, high, (1,)))
    for action in actions:
        buffer.add(np.zeros(1), np.zeros(1), np.array([action]), 0.0, action == actions[-1], [{}])
    return buffer


@pytest.mark.parametrize(
    ("low", "high", "actions"),
    [(-0.4, 0.4, [0.1, -0.3, 0.4]), (0, 1, [0.001, 0.5]), (-np.inf, np.inf, [-0.5, 0.2])],
)
def test_a_scripts_actions_within_one_are_not_stretched(low, high, actions):
    assert load_dataset(holding(actions, low, high)).actions[:, 0] == pytest.approx(actions)


@pytest.mark.parametrize(
    ("low", "high", "actions", "meant"),
    [
        (-0.4, 0.4, [0.4, -1], [0.16, -0.4]),
        (0, 1, [0.5, 1], [0.75, 1]),
        (-2, 2, [-1, 0.5], [-2, 1]),
    ],
)
def test_an_algorithms_actions_are_stretched_to_any_bounds(low, high, actions, meant):
    assert load_dataset(holding(actions, low, high)).actions[:, 0] == pytest.approx(meant)

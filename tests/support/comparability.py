"""Small environments with one fault each, and data logged in them."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box

import advisor
from advisor import comparability
from advisor_rl.envs import open_task
from advisor_rl.rollouts import Stream, as_dataset, episode_seeds, roll_out


class Line(gym.Env):
    """A point that walks along a line. `pay(env)` is the reward and `stop(env)` the terminal."""

    observation_space = Box(-np.inf, np.inf, (1,), np.float64)
    action_space = Box(-1, 1, (1,), np.float64)

    def __init__(self, pay=lambda env: 1.0, stop=lambda env: False, won=None, start=(0, 0.1)):
        self.pay, self.stop, self.won, self.start = pay, stop, won, start
        self.episodes = self.steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episodes, self.t = self.episodes + 1, 0
        self.x = self.np_random.uniform(*self.start) if np.ptp(self.start) else float(self.start[0])
        return np.array([self.x]), {}

    def step(self, action):
        self.x, self.t, self.steps = self.x + action[0], self.t + 1, self.steps + 1
        info = {} if self.won is None else {"success": self.won(self)}
        return np.array([self.x]), float(self.pay(self)), bool(self.stop(self)), False, info


def line(horizon=10, **rules):
    """A factory of `Line`s."""
    return lambda: gym.wrappers.TimeLimit(Line(**rules), horizon)


class OwnLimit(gym.Wrapper):
    """A time limit that nothing declares."""

    def step(self, action):
        observation, reward, terminated, _, info = self.env.step(action)
        return observation, reward, terminated, self.unwrapped.t >= 10, info


def constant(value, size=1):
    return lambda observations: np.full((len(observations), size), float(value))


def noisy(policy, sd, seed=0):
    rng = np.random.default_rng(seed)
    return lambda o: (a := policy(o)) + rng.normal(0, sd, np.shape(a))


def swing_up(observations):
    """A Pendulum controller that pumps energy and then balances."""
    cos, sin, speed = observations.T
    energy = speed**2 / 2 + 15 * (cos - 1)
    balance = -10 * np.arctan2(sin, cos) - 2 * speed
    return np.where(cos > 0.85, balance, -2 * np.sign(speed * energy + 1e-9))[:, None].clip(-2, 2)


def collect(source, policy, episodes=10, seed=99, horizon=None, kwargs=None, **changes):
    """A dataset as the environment gives it, with `changes` to its fields."""
    with open_task(source, horizon=horizon, kwargs=kwargs, simulator=True) as task:
        played = roll_out(policy, task, episode_seeds(seed, Stream.COLLECTION, episodes))
        return replace(as_dataset(played, task, "data"), **changes)


def arrays(dataset, **changes):
    """The dataset as flat arrays in D4RL's layout, with no word of its environment."""
    timeouts = np.zeros(dataset.steps, bool)
    timeouts[dataset.offsets[1:] - 1] = ~dataset.terminated
    columns = {
        "observations": dataset.observations,
        "next_observations": dataset.next_observations(np.arange(dataset.steps)),
        "actions": dataset.actions,
        "rewards": dataset.rewards,
        "terminals": dataset.terminals,
        "timeouts": timeouts,
    }
    return {key: value for key, value in (columns | changes).items() if value is not None}


def joined(*parts):
    """The episodes of several datasets, as flat arrays."""
    columns = [arrays(part) for part in parts]
    return {key: np.concatenate([each[key] for each in columns]) for key in columns[0]}


def diagnose(policy, data, env, score_range=(0, 10), episodes=30, **options):
    return advisor.diagnose(
        policy, data, env, score_range=score_range, episodes=episodes, device="cpu", **options
    )


def refined(policy, data, env, episodes=10, **options):
    """The comparison once the rollouts have shown their stopping rule, and the audit of it."""
    with open_task(env, **options) as task:
        comparison = comparability.reconcile(task, advisor.load_dataset(data), seed=0)
        played = roll_out(policy, comparison.task, episode_seeds(0, Stream.DIAGNOSIS, episodes))
        comparison = comparability.refine(comparison, played)
        return comparison, comparability.audit(comparison, played, policy, seed=0)


def said(result, kind):
    """The messages of one kind of finding in a diagnosis, a comparison or a list."""
    findings = getattr(result, "findings", result)
    return " ".join(finding.message for finding in findings if finding.kind == kind)


def biases(result):
    return [finding for finding in result.findings if (finding.low, finding.high) != (0, 0)]

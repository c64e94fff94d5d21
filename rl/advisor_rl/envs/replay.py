"""Taking logged steps again in a simulator, to see what it pays for them and where they lead."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from advisor_rl.data.dataset import Dataset
from advisor_rl.envs import Task, registry
from advisor_rl.envs.observations import flatten
from advisor_rl.rollouts.episodes import Stream, episode_seeds, random_policy

_PROBE_STEPS = 40
_CONTROL_STEPS, _CONTROLS = 4_000, 10
_VELOCITY_CLIP = 10.0
_TOLERANCE = 0.02
"""How closely a simulator must repeat its own steps, as a share of their usual size."""

Restore = Callable[[np.ndarray], bool | None]
"""Puts the simulator in the state behind an observation. It returns False if no state gives that
observation, and None if the observation hides a part of it."""


class Replayed(NamedTuple):
    """One row for each logged step, NaN where it could not be replayed."""

    rewards: np.ndarray
    next_observations: np.ndarray | None
    """None where the reward rule was applied without any physics."""
    terminated: np.ndarray | None
    """None where chance decides."""
    impossible: int = 0
    """How many of the observations the simulator can never give."""

    @property
    def known(self) -> np.ndarray:
        return ~np.isnan(self.rewards)


@dataclass(frozen=True)
class StateReplay:
    """Restores each logged state and applies the logged action."""

    task: Task
    env: gym.Env
    restore: Restore
    seed: int
    in_order: bool
    """Whether episodes must be replayed from their start, for state that is not observed."""

    def __call__(self, dataset: Dataset, rows: np.ndarray) -> Replayed:
        starts = np.isin(rows, dataset.offsets) & self.in_order
        observations, actions = dataset.observations[rows], dataset.actions[rows]
        clipped = actions.clip(self.task.low, self.task.high)
        replay = self._certain_steps if self.in_order else self.steps
        replays = [replay(observations, clipped, starts)]
        # A file does not say whether the environment received its actions before or after clipping.
        if dataset.rewards is not None and (clipped != actions).any():
            replays.append(replay(observations, actions, starts))
            logged = dataset.rewards[rows]
            replays.sort(key=lambda r: (-r.known.sum(), np.nansum(abs(r.rewards - logged))))
        return replays[0]

    def _certain_steps(
        self, observations: np.ndarray, actions: np.ndarray, starts: np.ndarray
    ) -> Replayed:
        """Drop what other seeds change, through noise or through something hidden at reset."""
        first = self.steps(observations, actions, starts)
        count = min(_CONTROLS, max(1, _CONTROL_STEPS // len(actions)))
        for seed in episode_seeds(self.seed, Stream.CHECKS, count):
            again = replace(self, seed=seed).steps(observations, actions, starts)
            if not _repeats(again, observations, first.next_observations, first.rewards):
                return Replayed(np.full(len(actions), np.nan), None, None, first.impossible)
            if np.any(again.terminated != first.terminated):
                first = first._replace(terminated=None)
        return first

    def steps(self, observations: np.ndarray, actions: np.ndarray, starts: np.ndarray) -> Replayed:
        """One step from each observation, after a reset where `starts` is set."""
        count, space = len(actions), self.task.action_space
        rewards, terminated = np.full(count, np.nan), np.zeros(count, bool)
        following, impossible = np.full(observations.shape, np.nan), 0
        finite = np.isfinite(observations).all(axis=1) & np.isfinite(actions).all(axis=1)
        for i in np.flatnonzero(finite):
            try:
                if starts[i]:
                    self.env.reset(seed=self.seed + int(i))
                restored = self.restore(observations[i])
                impossible += restored is False
                if restored:
                    action = actions[i].reshape(space.shape).astype(space.dtype)
                    observation, reward, terminated[i], _, _ = self.env.step(action)
                    following[i] = flatten(observation, self.task.layout, np.nan)
                    rewards[i] = np.asarray(reward).item()
            except Exception:  # an environment may refuse a state or an action that it never meets
                continue
        return Replayed(rewards, following, terminated, impossible)


@dataclass(frozen=True)
class GoalReplay:
    """Scores logged steps by the rule that a goal-conditioned environment exposes."""

    task: Task
    env: Any
    in_order: bool = False

    def __call__(self, dataset: Dataset, rows: np.ndarray) -> Replayed:
        return self.score(dataset.next_observations(rows))

    def score(self, following: np.ndarray) -> Replayed:
        parts = self.task.layout.slices()
        rewards, terminated = np.full(len(following), np.nan), np.zeros(len(following), bool)
        for i in np.flatnonzero(np.isfinite(following).all(axis=1)):
            goals = following[i, parts["achieved_goal"]], following[i, parts["desired_goal"]]
            rewards[i] = self.env.compute_reward(*goals, {})
            terminated[i] = self.env.compute_terminated(*goals, {})
        return Replayed(rewards, None, terminated)


Replay = StateReplay | GoalReplay


def open_replay(task: Task, seed: int) -> Replay | None:
    """A way to replay steps that reproduces the simulator's own, or None. Never for a robot."""
    if not task.simulator or task.tensor_device is not None:
        return None
    env = task.pool.fresh()
    try:
        return _proved_replay(task, env, seed)
    except Exception:  # whatever is wrong with the environment, the rollouts will report it
        return None


def _proved_replay(task: Task, env: gym.Env, seed: int) -> Replay | None:
    first, second = episode_seeds(seed, Stream.CHECKS, 2)
    inner: Any = env.unwrapped
    observations = [flatten(env.reset(seed=first)[0], task.layout)]
    actions = random_policy(task, seed)(np.empty((_PROBE_STEPS, 0))).astype(task.action_space.dtype)
    goals = {"achieved_goal", "desired_goal"} <= set(task.layout.keys)
    goals &= hasattr(inner, "compute_reward") and hasattr(inner, "compute_terminated")
    paid: list[float] = []
    restorers: list[Restore] = []
    for action in actions[: 5 if goals else None]:
        observation, reward, *ends, _ = env.step(action.reshape(task.action_space.shape))
        observations.append(flatten(observation, task.layout, np.nan))
        paid.append(np.asarray(reward).item())
        if len(paid) == 1 and not goals:
            restorers = list(_restorers(inner, observations[-1]))
        if any(ends) or not (goals or restorers):
            break
    seen, rewards = np.array(observations), np.array(paid)
    if goals:
        rule = GoalReplay(task, inner)
        return rule if np.allclose(rule.score(seen[1:]).rewards, rewards) else None
    for restore in restorers:
        replay = StateReplay(task, env, restore, second, in_order=not registry.is_simulator(env))
        # Backwards, so that hidden state cannot carry over and make up for what is not restored.
        rows = np.arange(len(paid))[:: 1 if replay.in_order else -1]
        again = replay.steps(seen[rows], actions[rows], np.arange(len(paid)) == 0)
        if _repeats(again, seen[rows], seen[rows + 1], rewards[rows]):
            return replay
    return None


def _repeats(
    again: Replayed, observations: np.ndarray, following: Any, rewards: np.ndarray
) -> bool:
    known = again.known & ~np.isnan(rewards)
    if not known.any():
        return False
    misses = np.nansum(abs(again.next_observations - following)[known])
    moves = np.nansum(abs(following - observations)[known])
    error, size = abs(again.rewards - rewards)[known].sum(), abs(rewards[known]).sum()
    return bool(misses <= _TOLERANCE * moves and error <= _TOLERANCE * size)


def _restorers(env: Any, observation: np.ndarray) -> Iterator[Restore]:
    """Guesses at how `observation`, the current one, holds the state. The caller tests them."""
    if hasattr(env, "set_state") and hasattr(getattr(env, "data", None), "qpos"):
        # MuJoCo tasks observe positions, often without the leading x and y, and then velocities.
        for hidden in range(3):
            if _find(env.data.qpos[hidden:], observation) == 0:
                yield partial(_restore_mujoco, env, hidden)
    elif type(env).__module__ == "gymnasium.envs.classic_control.pendulum":
        yield partial(_restore_pendulum, env)
    else:
        found = {
            name: start
            for name, value in vars(env).items()
            if (start := _find(value, observation)) is not None
        }
        if found:
            yield partial(_restore_attributes, env, found)


def _find(value: Any, observation: np.ndarray) -> int | None:
    """The first column from which `observation` shows these floats."""
    if not isinstance(value, float | np.floating | np.ndarray):
        return None
    values = np.ravel(value)
    if values.dtype.kind != "f" or not 0 < len(values) <= len(observation):
        return None
    windows = np.lib.stride_tricks.sliding_window_view(observation, len(values))
    starts = np.flatnonzero(np.isclose(windows, values, rtol=1e-6, atol=0).all(axis=1))
    return int(starts[0]) if len(starts) else None


def _restore_mujoco(env: Any, hidden: int, observation: np.ndarray) -> bool | None:
    positions = env.model.nq - hidden
    velocities = observation[positions : positions + env.model.nv]
    if (abs(velocities) == _VELOCITY_CLIP).any():
        return None
    env.set_state(np.concatenate([np.zeros(hidden), observation[:positions]]), velocities)
    return True


def _restore_pendulum(env: Any, observation: np.ndarray) -> bool:
    cos, sin, speed = observation[:3].astype(float)
    env.state = np.array([np.arctan2(sin, cos), speed])
    return bool(abs(np.hypot(cos, sin) - 1) < 0.01)


def _restore_attributes(env: Any, starts: dict[str, int], observation: np.ndarray) -> bool:
    for name, start in starts.items():
        old = np.asarray(getattr(env, name))
        new = observation[start : start + old.size].reshape(old.shape).astype(old.dtype)
        setattr(env, name, new[()])
    return True

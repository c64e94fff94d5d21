"""Gymnasium environments stepped side by side. Nothing resets unless it is asked to."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import gymnasium as gym
import numpy as np

from advisor_rl.envs.observations import flatten
from advisor_rl.errors import EnvError

if TYPE_CHECKING:
    from advisor_rl.envs.task import Task


class Step(NamedTuple):
    """One row for each slot that was stepped."""

    observations: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    """The task ended. A time limit is not this."""
    done: np.ndarray
    """The episode ended, for either reason."""
    successes: np.ndarray
    """1 or 0 where the environment reports success, else NaN."""


class EnvBatch:
    """A robot is a batch of one."""

    def __init__(self, task: "Task", envs: Sequence[gym.Env]) -> None:
        self.task, self._envs = task, envs
        self._steps = [0] * len(envs)

    def __len__(self) -> int:
        return len(self._envs)

    def reset(self, seeds: Sequence[int]) -> np.ndarray:
        """Start an episode in each of the first `len(seeds)` slots."""
        rows = []
        for slot, seed in enumerate(seeds):
            try:
                observation, _ = self._envs[slot].reset(seed=int(seed))
                rows.append(flatten(observation, self.task.layout))
            except Exception as error:
                raise self._failure("reset", error) from error
            self._steps[slot] = 0
        return self._checked(rows)

    def step(self, actions: np.ndarray, slots: Sequence[int] = (0,)) -> Step:
        """Apply one action in each of `slots`, clipped to the bounds as few environments do."""
        task = self.task
        if not np.isfinite(actions).all():
            raise EnvError(
                f"The policy gave a NaN or infinite action, which was not sent to {task.name}. "
                "Check its weights and its normaliser."
            )
        space = task.action_space
        actions = actions.reshape(-1, *space.shape).clip(space.low, space.high).astype(space.dtype)
        rows, outcomes = [], []
        for slot, action in zip(slots, actions, strict=True):
            self._steps[slot] += 1
            time_left = 1 - self._steps[slot] / task.horizon
            try:
                observation, reward, terminated, truncated, info = self._envs[slot].step(action)
                rows.append(flatten(observation, task.layout, time_left))
                done = bool(terminated or truncated or time_left <= 0)
                reward = reward if isinstance(reward, float) else np.asarray(reward).item()
                outcomes.append((reward, bool(terminated), done, _success(info)))
            except Exception as error:
                raise self._failure("step", error) from error
        rewards, terminals, dones, successes = np.array(outcomes, dtype=float).T
        if not np.isfinite(rewards).all():
            raise EnvError(f"{task.name} gave a NaN or infinite reward. Check its reward function.")
        return Step(self._checked(rows), rewards, terminals > 0, dones > 0, successes)

    def _checked(self, rows: list[np.ndarray]) -> np.ndarray:
        task = self.task
        if any(len(row) != task.layout.width for row in rows):
            raise EnvError(
                f"{task.name} gave an observation that does not fit its observation space "
                f"({task.layout}). Make the two agree."
            )
        observations = np.array(rows, dtype=task.dtype)
        if not np.isfinite(observations).all():
            raise EnvError(f"{task.name} gave a NaN or infinite observation. Check its state.")
        return observations

    def _failure(self, method: str, error: Exception) -> EnvError:
        return EnvError(
            f"{self.task.name} failed in {method}() ({type(error).__name__}: {error}). "
            "Check that it runs by itself and follows the Gymnasium API."
        )


def _success(info: Mapping[str, Any]) -> float:
    flag = info.get("success", info.get("is_success"))
    return np.nan if flag is None else float(np.all(flag))

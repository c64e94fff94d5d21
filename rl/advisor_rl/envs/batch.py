"""Gymnasium environments stepped side by side. Nothing resets unless it is asked to."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import gymnasium as gym
import numpy as np

from advisor_rl.envs.observations import flatten
from advisor_rl.errors import EnvError

if TYPE_CHECKING:
    from advisor_rl.envs.task import Task


class Step(NamedTuple):
    """One row for each slot that was stepped: arrays, or tensors where the physics gives those."""

    observations: Any
    rewards: Any
    terminated: Any
    """The task ended. A time limit is not this."""
    done: Any
    """The episode ended, for either reason."""
    successes: Any
    """1 or 0 where the environment reports success, else NaN."""


class Batch(Protocol):
    """Slots that each play an episode on the host."""

    task: Task

    def reset(self, seeds: Sequence[int]) -> np.ndarray:
        """Start an episode in each of the first `len(seeds)` slots."""

    def step(self, actions: np.ndarray, slots: Sequence[int] = (0,)) -> Step:
        """Apply one action in each of `slots`. It is clipped first: few environments clip it."""


class EnvBatch:
    """A `Batch` of Gymnasium environments. A robot is a batch of one."""

    def __init__(self, task: Task, envs: Sequence[gym.Env]) -> None:
        self.task, self._envs = task, envs
        self._steps = [0] * len(envs)

    def __len__(self) -> int:
        return len(self._envs)

    def reset(self, seeds: Sequence[int]) -> np.ndarray:
        rows = []
        for slot, seed in enumerate(seeds):
            try:
                observation, _ = self._envs[slot].reset(seed=int(seed))
                rows.append(flatten(observation, self.task.layout))
            except Exception as error:
                raise failure(self.task, "reset", error) from error
            self._steps[slot] = 0
        return self._checked(rows)

    def step(self, actions: np.ndarray, slots: Sequence[int] = (0,)) -> Step:
        task = self.task
        rows, outcomes = [], []
        for slot, action in zip(slots, as_sent(task, actions), strict=True):
            self._steps[slot] += 1
            time_left = 1 - self._steps[slot] / task.horizon
            try:
                observation, reward, terminated, truncated, info = self._envs[slot].step(action)
                rows.append(flatten(observation, task.layout, time_left))
                done = bool(terminated or truncated or time_left <= 0)
                reward = reward if isinstance(reward, float) else np.asarray(reward).item()
                outcomes.append((reward, bool(terminated), done, _success(info)))
            except Exception as error:
                raise failure(task, "step", error) from error
        rewards, terminals, dones, successes = np.array(outcomes, dtype=float).T
        require_finite(task, "reward", rewards)
        return Step(self._checked(rows), rewards, terminals > 0, dones > 0, successes)

    def _checked(self, rows: list[np.ndarray]) -> np.ndarray:
        task = self.task
        if set(map(len, rows)) - {task.layout.width}:
            raise misfit(task)
        return require_finite(task, "observation", np.array(rows, dtype=task.dtype))


def as_sent(task: Task, actions: np.ndarray) -> np.ndarray:
    """In the shape, the bounds and the type that the environment takes."""
    space = task.action_space
    shaped = require_finite(task, "action", actions).reshape(-1, *space.shape)
    return np.minimum(np.maximum(shaped, space.low), space.high).astype(space.dtype)


def require_finite(task: Task, kind: str, values: np.ndarray) -> np.ndarray:
    if np.isfinite(values).all():
        return values
    if kind == "action":
        raise EnvError(
            f"The policy gave a NaN or infinite action, which was not sent to {task.name}. "
            "Check its weights and its normaliser."
        )
    source = "reward function" if kind == "reward" else "state"
    raise EnvError(f"{task.name} gave a NaN or infinite {kind}. Check its {source}.")


def misfit(task: Task) -> EnvError:
    return EnvError(
        f"{task.name} gave an observation that does not fit its observation space "
        f"({task.layout}). Make the two agree."
    )


def failure(task: Task, method: str, error: Exception) -> EnvError:
    return EnvError(
        f"{task.name} failed in {method}() ({type(error).__name__}: {error}). "
        "Check that it runs by itself and follows the Gymnasium API."
    )


def success_flag(info: Mapping[str, Any]) -> Any:
    """What an environment reports as success, under either common name, or None."""
    return info.get("success", info.get("is_success"))


def _success(info: Mapping[str, Any]) -> float:
    flag = success_flag(info)
    return np.nan if flag is None else float(np.all(flag))

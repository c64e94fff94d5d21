"""A few steps of a simulator: what they cost, and whether they depend on the seed alone."""

import random
import sys
from contextlib import ExitStack
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

import gymnasium as gym
import numpy as np

from advisor_rl.envs.batch import Batch, EnvBatch
from advisor_rl.envs.observations import space_layout
from advisor_rl.envs.task import Task

_STEPS = 8


@dataclass(frozen=True, eq=False)
class Trial:
    record: np.ndarray
    """What `trace` must show on every other copy."""
    build_seconds: float
    step_seconds: float

    @property
    def seconds(self) -> float:
        return self.build_seconds + _STEPS * self.step_seconds

    def matches(self, record: np.ndarray) -> bool:
        return np.array_equal(record, self.record)


def trial_of(task: Task) -> Trial | None:
    """None where an episode would depend on the copy or the process that plays it."""
    return task.pool.once("trial", lambda: _try(plain(task)))


def plain(task: Task) -> Task:
    """Without what a caller may vary, so that a finding holds for every user of the pool."""
    return replace(task, layout=space_layout(task.observation_space), horizon=sys.maxsize)


def trace(task: Task, env: gym.Env) -> np.ndarray:
    """A fingerprint of one copy: its first steps from a fixed seed, under fixed actions."""
    return random_steps(EnvBatch(plain(task), [env]), _STEPS)[0]


def random_steps(envs: Batch, steps: int) -> tuple[np.ndarray, float]:
    """Everything that one seed's first steps show, as a vector; and the seconds a step takes."""
    rng, shown, seconds = np.random.default_rng(0), [envs.reset([0])], []
    for action in rng.uniform(-1, 1, (steps, 1, len(envs.task.low))):
        start = perf_counter()
        step = envs.step(action)
        seconds.append(perf_counter() - start)
        shown += [step.observations, step.rewards, step.terminated]
        if step.done[0]:
            break
    return np.concatenate(shown, axis=None), float(np.median(seconds))


def global_generators() -> tuple[Any, ...]:
    """A value that changes when anything draws from a generator that the whole process shares."""
    state: Any = np.random.get_state()  # noqa: NPY002
    torch = sys.modules.get("torch")
    in_torch = torch and torch.get_rng_state().numpy().tobytes()
    return random.getstate(), state[1].tobytes(), state[2], in_torch


def _try(task: Task) -> Trial | None:
    with ExitStack() as cleanup:
        before, start = global_generators(), perf_counter()
        env = (task.pool.rebuilt(cleanup) if task.pool.copyable else task.pool).shared(1)[0]
        built = perf_counter() - start
        try:
            first, (second, step) = trace(task, env), random_steps(EnvBatch(task, [env]), _STEPS)
        except Exception:  # whatever is wrong with the environment, the rollouts will report it
            return None
        trial = Trial(first, built, step)
        return trial if trial.matches(second) and before == global_generators() else None

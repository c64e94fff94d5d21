"""Episodes, and the seeds that they start from."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from advisor_rl.data.dataset import Dataset
from advisor_rl.envs import Task
from advisor_rl.policy import Policy


class Stream(IntEnum):
    """Each use of randomness has its own stream, so that no two share a start state.

    The numbers go into the seeds: changing one changes every seeded result.
    """

    DIAGNOSIS = 0
    RANDOM_POLICY = 1
    CHECKS = 2
    TRAINING = 3
    SELECTION = 5
    DELIVERY = 6
    DISTILLATION = 7
    AGENT = 8
    COLLECTION = 9
    TRYOUT = 10


def episode_seeds(seed: int, stream: Stream, count: int, start: int = 0) -> list[int]:
    """Seeds that depend on an episode's number alone, and not on how episodes are batched."""
    sequences = (np.random.SeedSequence(seed, spawn_key=(stream, start + i)) for i in range(count))
    return [int(sequence.generate_state(1)[0]) for sequence in sequences]


class Episode(NamedTuple):
    observations: np.ndarray
    """(steps + 1, width)"""
    actions: np.ndarray
    """As the environment received them, within its bounds."""
    rewards: np.ndarray
    terminated: bool
    success: bool | None
    """Whether any step reported success; None where the environment does not report it."""
    seed: int
    route: str = "gymnasium"
    """What played it: "gymnasium", "mujoco", "warp" or "tensor"."""

    @property
    def total(self) -> float:
        return float(self.rewards.sum())


def steps_of(episodes: Sequence[Episode]) -> int:
    return sum(len(episode.rewards) for episode in episodes)


def returns_of(episodes: Sequence[Episode]) -> np.ndarray:
    return np.array([episode.total for episode in episodes])


def random_policy(task: Task, seed: int) -> Policy:
    """Uniform actions within the bounds, or within ±1 where there are none."""
    rng = np.random.default_rng(episode_seeds(seed, Stream.RANDOM_POLICY, 1))
    low = np.where(np.isfinite(task.low), task.low, np.minimum(task.high, 1) - 2)
    high = np.where(np.isfinite(task.high), task.high, low + 2)
    return lambda observations: rng.uniform(low, high, (len(observations), len(low)))


def as_dataset(episodes: Sequence[Episode], task: Task, name: str = "rollouts") -> Dataset:
    offsets = np.cumsum([0, *(len(episode.rewards) for episode in episodes)])
    terminals = np.zeros(offsets[-1], dtype=bool)
    terminals[offsets[1:] - 1] = [episode.terminated for episode in episodes]
    reported = any(episode.success is not None for episode in episodes)
    return Dataset(
        observations=np.concatenate([episode.observations[:-1] for episode in episodes]),
        actions=np.concatenate([episode.actions for episode in episodes]),
        rewards=np.concatenate([episode.rewards for episode in episodes]),
        offsets=offsets,
        final_observations=np.array([episode.observations[-1] for episode in episodes]),
        terminals=terminals,
        complete=np.ones(len(episodes), dtype=bool),
        jumps=np.empty(0, dtype=np.int64),
        layout=task.layout,
        name=name,
        format="rollouts",
        successes=np.array([bool(e.success) for e in episodes]) if reported else None,
        env=task.record,
    )

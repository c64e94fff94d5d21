"""Playing whole episodes with a batched policy."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from advisor_rl.data.dataset import Dataset
from advisor_rl.envs import EnvBatch, Task
from advisor_rl.errors import AdvisorError, InputError
from advisor_rl.policy import Policy, StatefulPolicy

PARALLEL_ENVS = 10


class Stream(IntEnum):
    """Each use of randomness has its own stream, so that no two share a start state."""

    DIAGNOSIS = 0
    RANDOM_POLICY = 1
    CHECKS = 2
    TRAINING = 3
    SELECTION = 5
    DELIVERY = 6
    DISTILLATION = 7
    AGENT = 8
    COLLECTION = 9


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
    route: str = "serial"
    """What played it: "serial", "workers", "mujoco", "warp" or "tensor"."""

    @property
    def total(self) -> float:
        return float(self.rewards.sum())


def roll_out(
    policy: Policy,
    task: Task,
    seeds: Sequence[int],
    *,
    parallel: int = PARALLEL_ENVS,
    on_episode: Callable[[Episode], None] | None = None,
) -> list[Episode]:
    """One episode a seed, in the seeds' order. Every episode that starts is played to its end."""
    envs = task.batch(1 if isinstance(policy, StatefulPolicy) else min(parallel, len(seeds)))
    episodes = []
    for start in range(0, len(seeds), max(len(envs), 1)):
        if isinstance(policy, StatefulPolicy):
            policy.reset()
        for episode in _play(policy, envs, seeds[start : start + len(envs)]):
            episodes.append(episode)
            if on_episode is not None:
                on_episode(episode)
    return episodes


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


def _play(policy: Policy, envs: EnvBatch, seeds: Sequence[int]) -> list[Episode]:
    task, slots = envs.task, np.arange(len(seeds))
    first = current = envs.reset(seeds)
    log = []
    while len(slots):
        actions = _act(policy, current.copy(), task)
        step = envs.step(actions, slots.tolist())
        log.append((slots, actions.clip(task.low, task.high), *step))
        slots, current = slots[~step.done], step.observations[~step.done]
    owners, actions, observations, rewards, terminated, _, successes = map(
        np.concatenate, zip(*log, strict=True)
    )
    episodes = []
    for slot, seed in enumerate(seeds):
        rows = owners == slot
        reports = successes[rows]
        episodes.append(
            Episode(
                observations=np.concatenate([first[slot : slot + 1], observations[rows]]),
                actions=actions[rows].astype(task.action_space.dtype),
                rewards=rewards[rows],
                terminated=bool(terminated[rows][-1]),
                success=None if np.isnan(reports).all() else bool((reports == 1).any()),
                seed=seed,
            )
        )
    return episodes


def _act(policy: Policy, observations: np.ndarray, task: Task) -> np.ndarray:
    try:
        actions = np.asarray(policy(observations), dtype=float)
    except AdvisorError:
        raise
    except Exception as error:
        raise InputError(
            f"The policy failed on observations of shape {observations.shape} "
            f"({type(error).__name__}: {error}). Check that it was made for {task.name}."
        ) from error
    wanted = (len(observations), len(task.low))
    if actions.size != wanted[0] * wanted[1]:
        raise InputError(
            f"The policy gave actions of shape {actions.shape}, but {task.name} takes {wanted}. "
            "Check that it was made for this environment."
        )
    return actions.reshape(wanted)

"""Real observations, to try a function on and to tell a raw input from a normalised one."""

import numpy as np

from advisor_rl.data.dataset import Dataset
from advisor_rl.envs.task import Task
from advisor_rl.rollouts import Stream, episode_seeds

_PROBES = 8
_RESETS = 256
_ROWS = 10_000
_WIDEST = 512
_MARGIN = 1.5


def some_observations(task: Task, dataset: Dataset | None) -> np.ndarray:
    """A robot is not reset for these."""
    if dataset is not None:
        rows = np.linspace(0, dataset.steps - 1, _PROBES, dtype=int)
        return dataset.observations[rows].astype(task.dtype)
    if task.simulator:
        return _first_observations(task, _PROBES)
    return np.random.default_rng(0).random((_PROBES, task.layout.width)).astype(task.dtype)


def _first_observations(task: Task, count: int) -> np.ndarray:
    envs = task.batch(1)
    return np.concatenate([envs.reset([seed]) for seed in episode_seeds(0, Stream.CHECKS, count)])


def is_raw(last_inputs: np.ndarray, task: Task, dataset: Dataset | None) -> bool:
    """Whether the second of `Unknowns.last_inputs` starts an episode or follows from the first."""
    before, after = last_inputs.astype(float)
    if task.layout.width > _WIDEST:
        return False
    starts = [_first_observations(task, _RESETS)] if task.simulator else []
    follows = np.zeros(len(after), bool)
    if dataset is not None:
        firsts = dataset.offsets[:-1][:_ROWS]
        starts.append(dataset.observations[firsts])
        rows = np.arange(0, dataset.steps, 1 + dataset.steps // _ROWS)
        inner = rows[~np.isin(rows + 1, dataset.offsets)]
        here, there = dataset.observations[inner], dataset.observations[inner + 1]
        longest = np.abs(there - here).max(0, initial=0)
        moved, reach = np.abs(after - before), 3 * longest + 1e-6
        near = (moved <= reach).all(1)
        # A policy may have gone where the data did not, but then it was there a step earlier too.
        oddness = [_oddness(x, dataset.observations[rows]) for x in (before, after)]
        follows = near & (oddness[1] <= _MARGIN * np.maximum(oddness[0], 1))
    begins = _oddness(after, np.concatenate(starts)) <= _MARGIN if starts else False
    return bool((begins | follows).all())


def _oddness(points: np.ndarray, real: np.ndarray) -> np.ndarray:
    """Mahalanobis distance, over the largest among `real`.

    It is taken in (x, x²), where a constraint such as cos² + sin² = 1 is linear.
    """
    x = np.concatenate([real, points]).astype(float)
    features, count = np.hstack([x, x**2]), len(real)
    features = (features - features[:count].mean(0)) / (features[:count].std(0) + 1e-6)
    covariance = features[:count].T @ features[:count] / count + 1e-8 * np.eye(features.shape[1])
    squares = (features * np.linalg.solve(covariance, features.T).T).sum(1)
    return np.sqrt(np.abs(squares[count:]) / max(squares[:count].max(), 1.0))

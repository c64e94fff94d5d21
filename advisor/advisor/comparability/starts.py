"""The dataset's start states and goals against the environment's."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit

from advisor.comparability.comparison import Comparison
from advisor.comparability.continuity import holds_states, spread, unbroken_walk
from advisor.comparability.findings import GIVE_RETURN, Finding
from advisor_rl.layout import Layout
from advisor_rl.rollouts import Episode, Stream, as_dataset, episode_seeds

_RESETS = 30
_CHANCE = 1e-3
"""How rarely starts that come from the environment may be called different."""


def compare_starts(comparison: Comparison, episodes: Sequence[Episode], seed: int) -> list[Finding]:
    task, dataset = comparison.task, comparison.dataset
    logged = dataset.observations[dataset.offsets[spread(len(dataset.lengths))]].astype(float)
    logged = logged[np.isfinite(logged).all(axis=1)]
    resets = np.array([episode.observations[0] for episode in episodes], dtype=float)
    if task.simulator and len(resets) < _RESETS:
        envs, seeds = task.batch(1), episode_seeds(seed, Stream.CHECKS, _RESETS - len(resets))
        resets = np.concatenate([resets, *(envs.reset([each]) for each in seeds)])
    # A robot that is never put back walks on between its rollouts too.
    if not task.simulator and len(episodes) > 3 and (walk := unbroken_walk(dataset, resets=True)):
        return [] if unbroken_walk(as_dataset(episodes[:10], task), resets=True) else walk
    if not len(logged) or len(resets) < 3:
        return []
    if moved := _swapped(logged, resets):
        ours, theirs = (_column(task.layout, c) for c in next(iter(moved.items())))
        message = (
            f"{len(moved)} observation columns of {dataset.name} are in another order than "
            f"{task.name}'s: its {ours} starts like the environment's {theirs}."
        )
        fix = "Put them in the environment's order, by name with --observation-keys a,b."
        return [Finding.unbounded("layout", message, fix)]
    if not holds_states(dataset):
        return []

    # A difference counts if it is wider than the column's usual range over whole episodes.
    visited = np.concatenate([episode.observations for episode in episodes[:10]])
    steps = dataset.observations[spread(dataset.steps)]
    scales = np.maximum(visited.std(axis=0), np.nan_to_num(steps).std(axis=0, dtype=float))
    gaps = _gaps(logged, resets) - scales - 1e-4 * (1 + abs(resets).max(axis=0))
    # Two samples of one distribution lie wholly apart in 2 of every (m + n choose n) orders.
    count = len(np.unique(logged, axis=0))
    chance = 2 * np.count_nonzero(scales) / math.comb(count + len(resets), count)
    if gaps.max() <= 0 or (chance > _CHANCE and (np.ptp(resets, axis=0).any() or len(resets) < 10)):
        return []
    column = int(np.argmax(np.where(gaps > 0, gaps / (scales + 1e-12), 0)))
    message = (
        f"The episodes of {dataset.name} start elsewhere than {task.name}'s: "
        f"{_column(task.layout, column)} is about {np.median(logged[:, column]):.3g} there and "
        f"{np.median(resets[:, column]):.3g} here."
    )
    fix = f"Use the environment, units and start states of the data, or {GIVE_RETURN}."
    return [Finding.unbounded("starts", message, fix)]


def compare_goals(comparison: Comparison, episodes: Sequence[Episode]) -> list[Finding]:
    """A goal that moves once it is reached on one side, and is held on the other."""
    task, dataset = comparison.task, comparison.dataset
    goal = task.layout.slices().get("desired_goal")
    if goal is None or dataset.rewards is None or not holds_states(dataset):
        return []
    bounds = (dataset.offsets[i : i + 2] for i in spread(len(dataset.lengths), 100))
    logged = [(dataset.observations[a:b, goal], dataset.rewards[a:b]) for a, b in bounds]
    played = [(episode.observations[:-1, goal], episode.rewards) for episode in episodes]
    low, high = dataset.rewards.min(), dataset.rewards.max()
    rules = []
    for side in (logged, played):
        reached = [goals for goals, rewards in side if (rewards[:-2] >= high).any() and high > low]
        rules.append({bool(np.ptp(goals, axis=0).any()) for goals in reached})
    if {*map(frozenset, rules)} != {frozenset([True]), frozenset([False])}:
        return []
    moves, holds = (dataset.name, task.name) if True in rules[0] else (task.name, dataset.name)
    message = f"A goal that is reached moves in {moves} but stays in {holds}."
    fix = f"Give the environment the data's goal rule with --env-kwargs, or {GIVE_RETURN}."
    return [Finding.unbounded("goal", message, fix)]


def _gaps(logged: np.ndarray, resets: np.ndarray) -> np.ndarray:
    """By column, the empty space between the two samples; negative where they overlap."""
    return np.maximum(logged.min(0) - resets.max(0), resets.min(0) - logged.max(0))


def _swapped(logged: np.ndarray, resets: np.ndarray) -> dict[int, int]:
    """Logged columns that are far from their own place and fit one another's, with that place."""
    count, width = resets.shape
    slack = 1e-4 * (1 + abs(resets).max(axis=0))
    # The t prediction interval of one more reset, with the chance shared among the columns.
    reach = stdtrit(count - 1, 1 - _CHANCE / width) * resets.std(axis=0, ddof=1) + slack
    wrong = abs(np.median(logged, axis=0) - resets.mean(axis=0)) > reach * np.sqrt(1 + 1 / count)
    if not wrong.any():
        return {}
    spans = np.ptp(resets, axis=0) + slack
    first, last = np.quantile(logged, [0.1, 0.9], axis=0)[:, :, None]
    fits = (first >= resets.min(axis=0) - spans) & (last <= resets.max(axis=0) + spans)
    # A narrow column lies inside any wide one, so it must also spread alike.
    if len(np.unique(logged, axis=0)) >= 5:
        narrow = 10 * np.ptp(logged, axis=0)[:, None] + slack < np.ptp(resets, axis=0)
        wrong |= narrow.diagonal()
        fits &= ~narrow
    np.fill_diagonal(fits, ~wrong)
    from scipy.optimize import linear_sum_assignment  # slow to import, and rarely needed

    columns, places = linear_sum_assignment(np.where(fits, 1 - np.eye(width), width + 1))
    if wrong.sum() < 2 or not fits[columns, places].all():
        return {}
    return {int(c): int(place) for c, place in zip(columns, places, strict=True) if c != place}


def _column(layout: Layout, column: int) -> str:
    for key, part in layout.slices().items():
        if key and part.start <= column < part.stop:
            return f"{key}[{column - part.start}]"
    return f"column {column}"

"""What the rollouts say about the reward rule. It needs no simulator and no extra episode."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from advisor.comparability.comparison import Comparison
from advisor.comparability.continuity import holds_states, spread
from advisor.comparability.findings import GIVE_RETURN, Finding
from advisor.comparability.replaying import REWARD_FIX
from advisor_rl.data.dataset import Dataset
from advisor_rl.rollouts import Episode, as_dataset, returns_of

_QUERIES, _CANDIDATES = 500, 4_000
_MATCHES = 5
_NEAR = 0.5
"""Like steps are at most this many standard deviations apart."""


class _Steps(NamedTuple):
    features: np.ndarray
    rewards: np.ndarray
    episodes: np.ndarray

    def distances(self, others: _Steps) -> np.ndarray:
        """From each step to each of the others, and infinite within an episode."""
        a, b = self.features, others.features
        squares = (a**2).sum(axis=1)[:, None] + (b**2).sum(axis=1) - 2 * a @ b.T
        squares[self.episodes[:, None] == others.episodes] = np.inf
        return np.sqrt(squares.clip(0) / a.shape[1])

    def nearest(self, others: _Steps) -> tuple[np.ndarray, np.ndarray]:
        """For each step, the distance and the row of the closest of the others."""
        distances = self.distances(others)
        return distances.min(axis=1), distances.argmin(axis=1)

    def misfit(self, others: _Steps, radii: np.ndarray) -> np.ndarray:
        """How far each step's reward is from every reward that the others get around it."""
        around = self.distances(others) <= radii[:, None]
        return np.where(around, abs(self.rewards[:, None] - others.rewards), np.inf).min(axis=1)

    def subset(self, rows: np.ndarray) -> _Steps:
        return _Steps(*(each[rows] for each in self))


def compare_like_steps(comparison: Comparison, episodes: Sequence[Episode]) -> list[Finding]:
    """Steps that are alike on both sides and are paid otherwise.

    Each side is the other's control: the difference must be far beyond that between like steps
    of one side's own episodes, which noise and unobserved state also cause.
    """
    task, dataset = comparison.task, comparison.dataset
    if not holds_states(dataset):
        return []
    logged, played = _steps(dataset, 0), _steps(as_dataset(episodes[:20], task), dataset.steps)
    if min(len(logged.rewards), len(played.rewards)) < _MATCHES:
        return []
    centre = logged.features.mean(axis=0)
    scales = np.maximum(logged.features.std(axis=0), 1e-3 * played.features.std(axis=0)) + 1e-6
    logged, played = (s._replace(features=(s.features - centre) / scales) for s in (logged, played))
    queries = logged.subset(spread(len(logged.rewards), _QUERIES))
    distances, matches = queries.nearest(played)
    own_distances, own = queries.nearest(logged)
    controlled = np.isfinite(own_distances)
    alike = distances <= np.where(controlled, np.minimum(1.5 * own_distances, _NEAR), 0) + 1e-3
    # Among many observed columns a wholly other action would pass unnoticed, and so would its cost.
    actions = (queries.features - played.features[matches])[:, : dataset.actions.shape[1]]
    alike &= abs(actions).max(axis=1) <= _NEAR
    if alike.sum() < max(_MATCHES, 0.05 * len(alike)):
        return []
    repeats = played.subset(spread(len(played.rewards), _QUERIES))
    apart, again = repeats.nearest(played)
    controls = (
        abs(logged.rewards[own] - queries.rewards)[alike & controlled],
        abs(played.rewards[again] - repeats.rewards)[apart < _NEAR],
    )
    if not any(map(len, controls)):
        return []
    noise = max(each.mean() for each in controls if len(each))
    recorded, paid = queries.rewards[alike], played.rewards[matches[alike]]
    noise += 1e-3 * abs(recorded).mean()
    # Like steps can lie on either side of a threshold in one rule. Steps around them then show it.
    radii = 2 * distances[alike] + 1e-3
    sides = (queries.subset(alike), played), (played.subset(matches[alike]), logged)
    differs = np.min([steps.misfit(others, radii) for steps, others in sides], axis=0) > 3 * noise
    if differs.sum() < _MATCHES or abs((paid - recorded).mean()) <= 2 * noise:
        return []
    length = comparison.basis.scored.lengths.mean()
    shifts = [(paid - recorded).mean() * length]
    if np.ptp(recorded) > 0 and np.ptp(paid) > 0 and abs(np.corrcoef(recorded, paid)[0, 1]) > 0.9:
        scale, offset = np.polyfit(recorded, paid, 1)
        shifts.append((scale - 1) * comparison.returns.mean() + offset * length)
    message = (
        f"On {differs.sum():,} steps that occur on both sides, {task.name} pays "
        f"{paid[differs].mean():.3g} where {dataset.name} records {recorded[differs].mean():.3g}: "
        "their reward rules differ."
    )
    return [Finding.shifting("reward", message, REWARD_FIX, *shifts)]


def running_totals(comparison: Comparison, episodes: Sequence[Episode]) -> list[Finding]:
    """One side pays for each subtask once, and the other on every step after it."""
    task, dataset = comparison.task, comparison.dataset
    assert dataset.rewards is not None
    logged = [dataset.rewards[rows] for rows in comparison.basis.scored.rows(dataset, 200)]
    played = [episode.rewards for episode in episodes]
    if _is_tally(logged) and _is_pulsed(played):
        shift = np.mean([r.max() - r.sum() for r in logged])
        message = (
            f"The rewards of {dataset.name} count the subtasks done so far on every step, but "
            f"{task.name} pays for each once."
        )
    elif _is_pulsed(logged) and _is_tally(played):
        shift = np.mean([r.sum() - r.max() for r in played])
        message = (
            f"{task.name} pays on every step for the subtasks done so far, but {dataset.name} "
            "records each once."
        )
    else:
        return []
    return [Finding.shifting("reward", message, REWARD_FIX, shift)]


def sparse_levels(comparison: Comparison, episodes: Sequence[Episode]) -> list[Finding]:
    """A reward of two levels on both sides, but not the same two, as -1 and 0 for 0 and 1."""
    task, dataset = comparison.task, comparison.dataset
    assert dataset.rewards is not None
    logged = np.array([dataset.rewards.min(), dataset.rewards.max()])
    paid = np.unique(np.concatenate([episode.rewards for episode in episodes]))
    if len(paid) != 2 or not np.ptp(logged) or not np.isin(dataset.rewards, logged).all():
        return []
    # A bonus on one side and a penalty on the other may be one rule; they start at other ranks.
    firsts = dataset.rewards[dataset.offsets[:-1]], [episode.rewards[0] for episode in episodes]
    if (np.median(firsts[0]) > logged[0]) != (np.median(firsts[1]) > paid[0]):
        return []
    if np.allclose(logged, paid, rtol=1e-4):
        return []
    scale, offset = np.polyfit(logged, paid, 1)
    length = comparison.basis.scored.lengths.mean()
    shift = (scale - 1) * comparison.returns.mean() + offset * length
    message = (
        f"{task.name} pays {paid[0]:g} or {paid[1]:g} where {dataset.name} records {logged[0]:g} "
        f"or {logged[1]:g}: their reward rules differ."
    )
    return [Finding.shifting("reward", message, REWARD_FIX, shift)]


def compare_success(comparison: Comparison, episodes: Sequence[Episode]) -> list[Finding]:
    """Success that is not paid, and returns that rank the two sides against their success."""
    task, dataset = comparison.task, comparison.dataset
    assert dataset.rewards is not None
    gap = returns_of(episodes).mean() - comparison.returns.mean()
    wins = [episode for episode in episodes if episode.success]
    paid = np.concatenate([episode.rewards for episode in wins or episodes])
    if wins and np.ptp(paid) == 0 and paid[0] == dataset.rewards.min() < dataset.rewards.max():
        message = (
            f"{task.name} reports success in {len(wins):,} rollout(s) but pays {paid[0]:g} "
            f"throughout, where {dataset.name} has rewards up to {dataset.rewards.max():g}."
        )
        owed = (comparison.returns.max() - returns_of(wins).mean()) * len(wins) / len(episodes)
        fix = "Check the environment's goal and reward, or use a version that pays for success."
        return [Finding.shifting("success", message, fix, -owed)]

    outcomes = _outcomes(comparison, episodes)
    if outcomes is None:
        return []
    theirs, ours = (side.mean() for side in outcomes)
    pooled = np.concatenate(outcomes).std() * np.sqrt(sum(1 / len(side) for side in outcomes))
    if gap * (ours - theirs) >= 0 or abs(ours - theirs) <= max(0.25, 2 * pooled):
        return []
    message = (
        f"Return and success disagree: the policy's return is {abs(gap):.4g} "
        f"{'higher' if gap > 0 else 'lower'} than the data's, yet it succeeds in {ours:.0%} of "
        f"episodes against {theirs:.0%}."
    )
    fix = f"Use a reward that ranks success first, such as a sparse one, or {GIVE_RETURN}."
    return [Finding.shifting("success", message, fix, gap)]


def _outcomes(
    comparison: Comparison, episodes: Sequence[Episode]
) -> tuple[np.ndarray, np.ndarray] | None:
    """Success by episode in the data and in the rollouts. A terminal can stand in for it."""
    dataset, scored = comparison.dataset, comparison.basis.scored
    early = scored.stopped & (scored.lengths < comparison.task.horizon)
    ended = np.array([episode.terminated for episode in episodes])
    reported = any(episode.success is not None for episode in episodes)
    played = np.array([bool(episode.success) for episode in episodes])
    if dataset.successes is None and not reported:
        # A terminal that always pays the best reward is a goal; a fall does not.
        assert dataset.rewards is not None
        finals = dataset.rewards[dataset.offsets[scored.episodes] + scored.lengths - 1][early]
        best = dataset.rewards.max()
        usual = np.median(np.concatenate([episode.rewards for episode in episodes]))
        if not early.any() or (finals < best).any() or usual >= best - 1e-6 * abs(best):
            return None
        return early, ended & np.isclose([episode.rewards[-1] for episode in episodes], best)
    if dataset.successes is None:
        return (early, played) if early.any() and (played == ended).all() else None
    logged = dataset.successes[scored.episodes]
    if (scored.lengths < dataset.lengths[scored.episodes])[~scored.stopped].any():
        return None  # success may have come after the horizon
    if reported:
        return logged, played
    return (logged, ended) if early.any() and (logged == early).all() else None


def _steps(dataset: Dataset, first_episode: int) -> _Steps:
    assert dataset.rewards is not None
    rows = spread(dataset.steps, _CANDIDATES)
    parts = dataset.actions[rows], dataset.observations[rows], dataset.next_observations(rows)
    episodes = first_episode + np.searchsorted(dataset.offsets, rows, side="right")
    steps = _Steps(np.hstack(parts, dtype=float), dataset.rewards[rows].astype(float), episodes)
    return steps.subset(np.isfinite(steps.features).all(axis=1))


def _is_tally(rewards: Sequence[np.ndarray]) -> bool:
    """Whole numbers that climb from zero through several levels, and stay on them."""
    values, changes = np.concatenate(rewards), np.concatenate([np.diff(r) for r in rewards])
    held = sum(np.count_nonzero((np.diff(r) == 0) & (r[1:] > 0)) for r in rewards)
    rises = np.count_nonzero(changes > 0)
    return bool(
        (values == values.round()).all()
        and values.min() == 0
        and len(np.unique(values)) > 2
        and 10 * np.count_nonzero(changes < 0) <= rises <= 2 * held
    )


def _is_pulsed(rewards: Sequence[np.ndarray]) -> bool:
    """Rewards of zero, but for single steps."""
    earlier, later = [r[:-1] for r in rewards], [r[1:] for r in rewards]
    paid = np.concatenate(earlier) > 0
    after = np.concatenate(later)[paid]
    if not len(after):
        return False
    least, silent = np.concatenate(rewards).min(), np.mean(after == 0)
    return bool(least == 0 and silent > 0.8)

"""Logged steps against the same steps in the simulator: reward, physics and stopping rule."""

from dataclasses import dataclass, replace

import numpy as np

from advisor.comparability.continuity import spread
from advisor.comparability.findings import GIVE_RETURN, Finding
from advisor.comparability.scoring import looks_timed, steps_to_terminal, with_terminals
from advisor_rl.data.dataset import Dataset
from advisor_rl.envs.replay import Replay, Replayed

_ROWS, _RARE_ROWS, _END_ROWS = 300, 40, 40
_ORDERED_STEPS = 2_000
_EXACT = 1e-4
"""Errors below this share of a typical value are rounding; files are often float32."""
_SAME_PHYSICS, _OTHER_PHYSICS = 0.05, 0.2
"""Shares of a step by which replay may miss. Walker2d-v4 in v5 misses by 0.07, and Pendulum with
a gravity of 3 for 10 by 0.35."""

_SAME_ENV = "Use the environment in which the data was collected"
REWARD_FIX = f"{_SAME_ENV}, relabel the data with --reward module:function, or {GIVE_RETURN}."


@dataclass(frozen=True, eq=False)
class Sampled:
    """Replayed rows. The sum of `weights` times any quantity estimates its mean per episode."""

    rows: np.ndarray
    weights: np.ndarray
    shares: np.ndarray
    """Each row's chance of being drawn."""
    replayed: Replayed


def replay_sample(replay: Replay, dataset: Dataset, horizon: int, seed: int) -> Sampled:
    """Replay a sample of the steps within the horizon, of a size that the data does not change."""
    rng = np.random.default_rng(seed)
    unpaid = dataset.terminated & ~dataset.complete  # whose last reward the log may have lost
    lengths = (dataset.lengths - unpaid).clip(1, horizon)
    starts, count = dataset.offsets[:-1], len(lengths)
    if replay.in_order:
        order = rng.permutation(count)
        chosen = order[: max(1, np.searchsorted(lengths[order].cumsum(), _ORDERED_STEPS))]
        rows = np.concatenate([starts[i] + np.arange(lengths[i]) for i in np.sort(chosen)])
        shares = np.full(len(rows), len(chosen) / count)
    else:
        # Ends and unusual rewards are drawn apart: bonuses sit there, and chance would miss them.
        assert dataset.rewards is not None
        inside = np.repeat(np.tile([True, False], count), _interleave(lengths, dataset.lengths))
        ends = starts + steps_to_terminal(dataset)[0].clip(max=lengths) - 1
        inside[ends] = False
        low, high = np.quantile(dataset.rewards[spread(dataset.steps)], [0.02, 0.98])
        rare = (dataset.rewards < low) | (dataset.rewards > high)
        strata = ends, np.flatnonzero(inside & rare), np.flatnonzero(inside & ~rare)
        sizes = np.minimum([_END_ROWS, _RARE_ROWS, _ROWS], [len(s) for s in strata])
        rows = np.concatenate([rng.choice(s, n, False) for s, n in zip(strata, sizes, strict=True)])
        shares = np.repeat(sizes / np.maximum([len(s) for s in strata], 1), sizes)
    return Sampled(rows, 1 / (shares * count), shares, replay(dataset, rows))


def foreign_states(dataset: Dataset, sampled: Sampled, name: str) -> list[Finding]:
    if 2 * sampled.replayed.impossible <= len(sampled.rows):
        return []
    message = (
        f"The observations of {dataset.name} are not states of {name}, so a policy trained on them "
        "gets other inputs here."
    )
    fix = "Log raw observations in the environment's order, or set it with --observation-keys."
    return [Finding.shifting("layout", message, fix, -np.inf)]


def compare_physics(dataset: Dataset, sampled: Sampled, name: str) -> list[Finding]:
    replayed, rows = sampled.replayed, sampled.rows
    if replayed.next_observations is None:
        return []
    logged = dataset.next_observations(rows).astype(float)
    known = replayed.known & np.isfinite(logged).all(axis=1) & ~np.isin(rows, dataset.jumps)
    if not known.any():
        return []
    moves = (logged - dataset.observations[rows])[known]
    misses = np.nan_to_num(replayed.next_observations - logged)[known]
    scales = np.sqrt((moves**2).mean(axis=0))
    scales[scales == 0] = np.inf
    missed, moved = (np.linalg.norm(each / scales, axis=1) for each in (misses, moves))
    # Single contacts differ widely between MuJoCo versions, so a miss is capped at its step's size.
    sizes = np.maximum(moved, np.median(moved))
    error = np.minimum(missed, sizes).sum() / (sizes.sum() + 1e-12)
    if error < _SAME_PHYSICS:
        return []
    message = (
        f"Replayed in {name}, the steps of {dataset.name} miss their logged next state by "
        f"{error:.0%} of their size: the physics, action scale or observation layout differs."
    )
    fix = f"{_SAME_ENV} (--env, --env-kwargs), or {GIVE_RETURN}."
    return [(Finding.unbounded if error > _OTHER_PHYSICS else Finding)("physics", message, fix)]


def compare_rewards(dataset: Dataset, sampled: Sampled, name: str) -> tuple[Dataset, list[Finding]]:
    """Relabel rewards that are the environment's in other units, and bound any other difference."""
    known = sampled.replayed.known
    if dataset.rewards is None or not known.any():
        return dataset, []
    logged = dataset.rewards[sampled.rows[known]].astype(float)
    paid = sampled.replayed.rewards[known]
    tolerance = _EXACT * abs(paid).max()
    errors = np.where(abs(paid - logged) > tolerance, paid - logged, 0)
    if not errors.any():
        return dataset, []
    if np.ptp(logged) > 0 and np.ptp(paid) > 10 * tolerance:
        scale, offset = np.polyfit(logged, paid, 1)
        if scale > 0 and np.allclose(scale * logged + offset, paid, rtol=0, atol=tolerance):
            offset = offset if abs(offset) > tolerance else 0.0
            message = (
                f"{name} pays {scale:.4g} × the rewards of {dataset.name} {offset:+.4g} on all "
                f"{len(paid):,} replayed steps, so they were converted to its units."
            )
            rewards = scale * dataset.rewards + offset
            converted = replace(dataset, rewards=rewards, reference_scores=None)
            return converted, [Finding("reward scale", message)]
    weights = sampled.weights[known] * sampled.weights.sum() / sampled.weights[known].sum()
    bias = weights @ errors
    noise = 2 * np.sqrt((1 - sampled.shares[known]) @ (weights * (errors - errors.mean())) ** 2)
    if (
        abs(bias) + noise <= 1e-3 * (weights @ abs(paid))
        and abs(errors).max() < 0.05 * abs(paid).max()
    ):
        return dataset, []
    message = (
        f"{name} pays otherwise than {dataset.name} records on {np.count_nonzero(errors):,} of "
        f"{len(paid):,} replayed steps, by about {bias:+.3g} an episode: its reward rule or its "
        "version differs."
    )
    return dataset, [Finding.shifting("reward", message, REWARD_FIX, bias - noise, bias + noise)]


def compare_ends(
    dataset: Dataset, sampled: Sampled, horizon: int, name: str
) -> tuple[Dataset, list[Finding]]:
    """Make the terminals say where the simulator ends an episode."""
    if sampled.replayed.terminated is None:
        return dataset, []
    lengths, flagged = steps_to_terminal(dataset)
    ends = dataset.offsets[:-1] + lengths - 1
    known = sampled.replayed.known
    rows, stops = sampled.rows[known], sampled.rows[known & sampled.replayed.terminated]
    terminals, findings = dataset.terminals, []

    claims = np.intersect1d(ends[flagged & (lengths < horizon)], rows)
    # A lone fall can come a step later in another MuJoCo version, so it is not disbelieved.
    doubtful = len(claims) >= 3 or (len(claims) > 0 and looks_timed(dataset))
    if doubtful and not np.isin(claims, stops).any():
        terminals = np.zeros_like(terminals)
        message = f"{name} does not end where {dataset.name} has terminals; they are ignored."
        findings.append(Finding("stopping", message))

    unflagged = ends[~flagged & (lengths < horizon)]
    tried = np.intersect1d(unflagged, rows)
    if (found := np.isin(tried, stops)).any():
        marked = np.setdiff1d(unflagged, tried[~found]) if found.mean() > 0.5 else tried[found]
        terminals = terminals.copy()
        terminals[marked] = True
        message = (
            f"{len(marked):,} episode(s) of {dataset.name} stop with no terminal where {name} "
            "ends them, so they count as complete."
        )
        findings.append(Finding("stopping", message))

    episodes = np.searchsorted(dataset.offsets, stops, side="right") - 1
    early = ends[episodes] - stops > 1
    assert dataset.rewards is not None
    at_best = dataset.rewards == dataset.rewards.max()
    at_goal = np.array_equal(stops, rows[at_best[rows]])
    if early.any() and (at_goal or (known.all() and (sampled.shares == 1).all())):
        terminals = terminals | (at_best & at_goal)
        terminals[stops] = True
        message = f"{dataset.name} goes on where {name} ends an episode; those steps are terminals."
        findings.append(Finding("stopping", message))
    elif early.sum() > 0.01 * len(rows):
        message = (
            f"{name} ends the episode on {early.sum():,} of {len(rows):,} replayed steps after "
            f"which {dataset.name} goes on: their stopping rules differ."
        )
        fix = f"{_SAME_ENV} (--env-kwargs), or {GIVE_RETURN}."
        at_stake = dataset.episode_returns(np.minimum(lengths, horizon)).mean()
        findings.append(Finding.shifting("stopping", message, fix, -at_stake))
    return with_terminals(dataset, terminals), findings


def _interleave(kept: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    return np.column_stack([kept, lengths - kept]).ravel()

"""What the observations say about episode boundaries: where the state jumps, and where not."""

from dataclasses import replace

import numpy as np

from advisor.comparability.findings import GIVE_RETURN, Finding
from advisor_rl.data.dataset import Dataset

_ROWS = 2_000
_LONGEST_SEARCH = 200_000
_JUMP = 3.0
"""A step this many times larger than those around it is a reset."""


def spread(count: int, limit: int = _ROWS) -> np.ndarray:
    """Up to `limit` evenly spaced indices, so that a check's cost does not grow with the data."""
    return np.linspace(0, count - 1, min(count, limit)).astype(np.int64)


def column_scales(observations: np.ndarray) -> np.ndarray:
    """Each column's standard deviation, and infinity for a constant one, so that it drops out."""
    sample = np.nan_to_num(
        observations[spread(len(observations))].astype(float), posinf=0, neginf=0
    )
    scales = sample.std(axis=0)
    return np.where(scales > 1e-9 * abs(sample).max(axis=0), scales, np.inf)


def holds_states(dataset: Dataset) -> bool:
    """Whether observations follow from one another, unlike zeros or noise that fill a column."""
    rows = spread(dataset.steps - 1)
    rows = rows[~np.isin(rows + 1, dataset.offsets)]
    scales = column_scales(dataset.observations)
    steps = _steps(dataset, rows, rows + 1, scales)[:, np.isfinite(scales)]
    # A standardised step has variance 2 (1 − ρ), with ρ the correlation between successive rows.
    return bool(len(rows) and ((steps**2).mean(axis=0) < 2 * (1 - 0.6)).any())


def unbroken_walk(dataset: Dataset, *, resets: bool) -> list[Finding]:
    """Flags that mark waypoints. `resets` says that the environment always starts anew."""
    lengths = dataset.lengths
    ragged = len(lengths) > 2 and np.ptp(lengths[:-1]) > 0 and not dataset.terminated[:-1].all()
    joins = dataset.offsets[1:-1][(lengths[:-1] > 2) & (lengths[1:] > 1)]
    if len(joins) < (2 if ragged else 3) or not (ragged or resets):
        return []
    joins = joins[spread(len(joins))]
    earlier = dataset.offsets[np.searchsorted(dataset.offsets, joins) - 1]
    scales = column_scales(dataset.observations)
    # The crossing starts two rows back: where flags come a row late, the reset is the last step.
    spans = (joins - 2, joins), (joins - 3, joins - 2), (joins, joins + 1), (earlier, joins)
    steps = [_steps(dataset, a, b, scales) for a, b in spans]
    moving = np.median(abs(steps[1]), axis=0) > 0  # which leaves out goals
    across, before, after, apart = (np.linalg.norm(s[:, moving], axis=1) for s in steps)
    smooth = across <= 5 * np.minimum(before, after)
    if smooth.mean() < 0.75 or np.median(across) >= 0.3 * np.median(apart):
        return []
    message = (
        f"The {len(lengths):,} episodes of {dataset.name} are fragments of one unbroken walk, each "
        "starting where the last one stopped, so their sums are not the returns of episodes."
    )
    fix = f"Use data with a reset between episodes, or {GIVE_RETURN}."
    return [Finding.unbounded("fragments", message, fix)]


def check_boundaries(dataset: Dataset, limit: int | None) -> tuple[Dataset, list[Finding]]:
    """Restore the lost boundaries that the time limit gives away, and report any others."""
    dataset, restored = _restore_boundaries(dataset, limit) if limit else (dataset, [])
    return dataset, restored + _lost_boundaries(dataset, limit)


def _restore_boundaries(dataset: Dataset, limit: int) -> tuple[Dataset, list[Finding]]:
    """Split episodes in which the state is reset at each multiple of the time limit."""
    lengths = dataset.lengths
    long = np.flatnonzero(lengths > limit + 1)
    if not len(long) or limit < 3:
        return dataset, []
    offsets = dataset.offsets
    cuts = np.concatenate([np.arange(offsets[i] + limit, offsets[i + 1], limit) for i in long])
    scales = column_scales(dataset.observations)
    if _is_jump(dataset, cuts[spread(len(cuts))], scales).mean() <= 0.5:
        return dataset, []
    offsets = np.union1d(dataset.offsets, cuts)
    parents = np.searchsorted(dataset.offsets, offsets[:-1], side="right") - 1
    new = np.isin(offsets[1:], cuts)
    finals = dataset.final_observations[parents]
    finals[new] = np.nan
    message = (
        f"The state in {dataset.name} is reset every {limit:,} steps with no flag, so "
        f"{len(long):,} logged episode(s) were split into {len(long) + len(cuts):,}."
    )
    split = replace(
        dataset,
        offsets=offsets,
        final_observations=finals,
        complete=new | dataset.complete[parents],
        jumps=np.setdiff1d(dataset.jumps, cuts - 1),
        successes=None,
    )
    return split, [Finding("boundaries", message)]


def _lost_boundaries(dataset: Dataset, limit: int | None) -> list[Finding]:
    """Many episodes that were stored as one."""
    lengths = dataset.lengths
    episode = int(lengths.argmax())
    start, length, alone = dataset.offsets[episode], int(lengths[episode]), len(lengths) == 1
    if not (length >= 3 * limit if limit else alone):
        return []
    rows = start + np.arange(1, min(length, _LONGEST_SEARCH))
    scales = column_scales(dataset.observations)
    rows = rows[_is_jump(dataset, rows, scales)]
    # A reset also brings the state back towards the first one, which an impact does not.
    now, then = (
        np.linalg.norm(_steps(dataset, start, r, scales), axis=1) for r in (rows, rows - 1)
    )
    resets = np.count_nonzero(now < 0.3 * then)
    if limit:
        lost = 2 * limit * resets >= min(length, _LONGEST_SEARCH) or (alone and length >= 5 * limit)
        sign = f"{length / limit:.3g} times the horizon of {limit:,}"
    else:
        lost, sign = resets >= 3, f"whose state jumps back to the start {resets:,} times"
    if not lost:
        return []
    message = (
        f"{dataset.name} has an episode of {length:,} steps, {sign}, so its episode boundaries "
        "were probably lost."
    )
    fix = "Name the column that marks them with --key timeouts=NAME or --key episode=NAME"
    fix += f", or pass --horizon {limit} to score only its beginning." if limit else "."
    return [Finding.unbounded("boundaries", message, fix)]


def misplaced_flags(dataset: Dataset) -> list[Finding]:
    """Rows whose logged next observation is not the row that follows."""
    jumps = dataset.jumps
    if not len(jumps):
        return []
    message = (
        f"At {len(jumps):,} step(s) inside the episodes of {dataset.name}, the next observation "
        "and the following row disagree; they are left out of training."
    )
    if late := np.count_nonzero(np.isin(jumps + 2, dataset.offsets)):
        message += f" In {late:,} episode(s) the end is flagged one row late."
    return [Finding("jumps", message)]


def _is_jump(dataset: Dataset, rows: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Whether the step that leads to each row is far larger than the steps on either side."""
    ends = (np.clip(rows + shift, 1, dataset.steps - 1) for shift in (-1, 0, 1))
    before, here, after = (np.linalg.norm(_steps(dataset, e - 1, e, scales), axis=1) for e in ends)
    inside = (rows > 1) & (rows < dataset.steps - 1)
    return inside & (here > _JUMP * np.maximum(before, after))


def _steps(
    dataset: Dataset, starts: np.ndarray | int, ends: np.ndarray, scales: np.ndarray
) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        steps = (dataset.observations[ends].astype(float) - dataset.observations[starts]) / scales
    return np.nan_to_num(steps, posinf=0, neginf=0)

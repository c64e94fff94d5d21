"""Scoring the dataset by the time limit and the stopping rule that the rollouts reveal."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from advisor.comparability.comparison import Comparison, scored_comparison
from advisor.comparability.continuity import check_boundaries
from advisor.comparability.findings import GIVE_RETURN, Finding, refuse_unbounded
from advisor.comparability.scoring import looks_timed, steps_to_terminal, with_terminals
from advisor_rl.data.dataset import Dataset
from advisor_rl.rollouts import Episode


def refine(comparison: Comparison, episodes: Sequence[Episode]) -> Comparison:
    """The comparison with its returns scored anew, or the same object if nothing changes.

    An environment that is not replayed shows where it stops only by being rolled out. The
    rollouts stay valid, so the verdict can be drawn from them and the new returns.
    """
    basis, task, dataset = comparison.basis, comparison.task, comparison.dataset
    if not episodes:
        return comparison
    learned = []
    cut = {len(e.rewards) for e in episodes if not e.terminated}
    longest = max(len(e.rewards) for e in episodes)
    if cut == {longest} and longest < task.horizon:
        task = replace(task, horizon=longest, horizon_source="environment")
        learned.append(Finding("horizon", f"{task.name} cuts episodes after {longest:,} steps."))
        dataset, boundaries = check_boundaries(dataset, longest)
        refuse_unbounded(boundaries)
        learned += boundaries
    if change := _terminals(dataset, episodes, task.horizon, basis.replayed):
        dataset = with_terminals(dataset, change[0])
        learned.append(Finding("stopping", f"{task.name} {change[1]}."))
    starts = np.array([episode.observations[0] for episode in episodes])
    random_starts = basis.random_starts or len(np.unique(starts, axis=0)) == len(starts) >= 8
    if not learned and random_starts == basis.random_starts:
        return comparison
    kept = [f for f in basis.findings if f.kind != "horizon" or task is comparison.task]
    return scored_comparison(
        task, dataset, kept + learned, replayed=basis.replayed, random_starts=random_starts
    )


def outlasting(comparison: Comparison, episodes: Sequence[Episode]) -> list[Finding]:
    """Rollouts that go on long after a time limit, stored as a terminal, ended the logged ones."""
    dataset, task = comparison.dataset, comparison.task
    logged = int(comparison.basis.scored.lengths.max())
    if task.horizon_source == "none":
        longer = [e for e in episodes if len(e.rewards) == task.horizon]
    elif looks_timed(dataset) and not comparison.basis.replayed and _goal(dataset) is None:
        longer = [] if any(e.terminated or e.success is False for e in episodes) else list(episodes)
    else:
        return []
    surplus = sum(e.rewards[logged:].sum() for e in longer) / len(episodes)
    if not surplus:
        return []
    message = (
        f"The episodes of {dataset.name} end within {logged:,} steps, but {len(longer):,} "
        f"rollout(s) ran on to {task.horizon:,} with no terminal."
    )
    fix = f"Pass --horizon {logged} to compare both sides over the same steps, or {GIVE_RETURN}."
    return [Finding.shifting("horizon", message, fix, surplus)]


def _terminals(
    dataset: Dataset, episodes: Sequence[Episode], horizon: int, replayed: bool
) -> tuple[np.ndarray, str] | None:
    """Other terminals for the dataset, where the rollouts contradict its own, and the reason."""
    assert dataset.rewards is not None
    lengths, flagged = steps_to_terminal(dataset)
    ends = dataset.offsets[:-1] + lengths - 1
    passed = np.concatenate([e.rewards[: -1 if e.terminated else None] for e in episodes])
    finals = np.array([e.rewards[-1] for e in episodes if e.terminated])
    early = flagged & (lengths < horizon)
    ignored = f"goes on after success, so the terminals of {dataset.name} are ignored"

    goal = _goal(dataset)
    if goal is not None and early.any() and np.isclose(passed, goal).any():
        return np.zeros_like(dataset.terminals), ignored
    won = [e.terminated for e in episodes if e.success]
    known = dataset.successes is not None and early.any() and dataset.successes[early].all()
    if known and won and not any(won):
        return np.zeros_like(dataset.terminals), ignored

    best = dataset.rewards.max()
    if np.isclose(finals, best).any() and passed.max(initial=-np.inf) < best - 1e-6 * abs(best):
        paid = dataset.rewards == best
        if best > dataset.rewards.min() and (paid & ~dataset.terminals).any():
            return dataset.terminals | paid, f"stops at a reward of {best:g}, and so does scoring"

    short = [e for e in episodes if len(e.rewards) < horizon]
    # An environment may truncate by a rule of its own. Then only the last episode can be partial.
    truncates = any(not e.terminated for e in short)
    whole = dataset.complete | (truncates & (ends < ends[-1]))
    unflagged = ~flagged & (lengths < horizon) & whole
    unmarked = short and not replayed and not flagged.any()
    if (truncates or unmarked) and unflagged.any() and np.ptp(lengths) > 0:
        terminals = dataset.terminals.copy()
        terminals[ends[unflagged]] = True
        return terminals, f"ends episodes early, so the short ones of {dataset.name} count as whole"
    return None


def _goal(dataset: Dataset) -> float | None:
    """The reward that the dataset pays on its terminals and nowhere else, as for a goal."""
    rewards, terminals = dataset.rewards, dataset.terminals
    assert rewards is not None
    best = rewards.max()
    paid = rewards == best
    marked = best > rewards.min() and not (paid & ~terminals).any()
    return float(best) if marked and 2 * paid.sum() > terminals.sum() else None

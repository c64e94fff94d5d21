"""The gap's interval with both sides' sampling error, and the episodes that would narrow it."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from advisor_evaluation.estimates import Evidence

# A gap that needs more episodes than this lies, for every practical purpose, on the margin.
MOST_EPISODES = 100_000

Reach = tuple[float, float]
Thin = Literal["policy", "dataset", "both"]


@dataclass(frozen=True)
class Shortfall:
    """Whose evidence is thin, and the further episodes that would make the verdict conclusive."""

    thin: Thin | None = None
    policy: int | None = None
    dataset: int | None = None


def gap_interval(gap: float, policy: Reach, dataset: Reach) -> tuple[float, float]:
    """Square and add the sides' reaches, as Newcombe's interval for two proportions does."""
    return gap - math.hypot(policy[0], dataset[1]), gap + math.hypot(policy[1], dataset[0])


def is_decisive(interval: tuple[float, float], margin: float) -> bool:
    """Whether the whole interval lies in one regime."""
    low, high = interval
    return low > margin or high < -margin or -margin <= low <= high <= margin


def shortfall(policy: Evidence, dataset: Evidence, margin: float) -> Shortfall:
    """Project the interval forward, supposing that both means and spreads stay as they are."""
    gap = policy.sample.mean - dataset.sample.mean

    def settles(of_policy: Reach, of_dataset: Reach) -> bool:
        return is_decisive(gap_interval(gap, of_policy, of_dataset), margin)

    # Each side is allowed half of the squared distance to the margin. One that needs less than
    # its half leaves the rest to the other.
    policy_half = _fewest(policy, lambda reach: settles(reach, (reach[1], reach[0])))
    dataset_half = _fewest(dataset, lambda reach: settles((reach[1], reach[0]), reach))
    if dataset_half == 0:
        fixed = dataset.reach()
        return Shortfall("policy", policy=_fewest(policy, lambda r: settles(r, fixed)) or None)
    if policy_half == 0:
        fixed = policy.reach()
        return Shortfall("dataset", dataset=_fewest(dataset, lambda r: settles(fixed, r)) or None)
    if policy_half is None or dataset_half is None:
        return Shortfall("both")
    return Shortfall("both", policy_half, dataset_half)


def _fewest(side: Evidence, suffices: Callable[[Reach], bool]) -> int | None:
    def enough(more: int) -> bool:
        return suffices(side.extended(more).reach())

    if enough(0):
        return 0
    return bisect_left(range(MOST_EPISODES), True, key=enough) if enough(MOST_EPISODES) else None

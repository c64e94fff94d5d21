"""The scale of a task's returns, which sets the margin and bounds unseen episodes."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from advisor_evaluation.samples import LARGEST_RETURN, Sample, as_returns

MARGIN_SHARE = 0.05


@dataclass(frozen=True)
class ScoreRange:
    """The returns of a useless and of an expert policy.

    `source` says in words where they came from. `known` is true if they were given or looked up,
    and false if they were estimated, as when `high` is merely the best episode seen.
    """

    low: float
    high: float
    source: str
    known: bool

    def __post_init__(self) -> None:
        # NumPy's scalars would reach the verdict, and json cannot write them.
        object.__setattr__(self, "low", float(self.low))
        object.__setattr__(self, "high", float(self.high))
        if not -LARGEST_RETURN <= self.low < self.high <= LARGEST_RETURN:
            raise ValueError(
                f"The score range is {self.low:g} to {self.high:g}. "
                "Give two finite numbers, the lower one first."
            )

    @property
    def span(self) -> float:
        return self.high - self.low


def default_margin(score_range: ScoreRange) -> float:
    """δ in return units: 5% of the range."""
    return MARGIN_SHARE * score_range.span


def success_range(*samples: ArrayLike) -> ScoreRange | None:
    """0 to 1 if every return is 0 or 1. Zeros alone say nothing about the top, and give None."""
    seen = {float(value) for each in samples for value in np.unique(as_returns(each, "returns"))}
    if seen in ({0.0, 1.0}, {1.0}):
        return ScoreRange(0.0, 1.0, "success or failure", known=True)
    return None


def estimated_range(random_returns: ArrayLike, dataset_returns: ArrayLike) -> ScoreRange | None:
    """From a random policy's mean to the dataset's best episode, or None if that may be noise."""
    random = Sample.of(as_returns(random_returns, "random policy's returns"))
    returns = as_returns(dataset_returns, "dataset's returns")
    dataset, best = Sample.of(returns), float(returns.max())
    # The best of many random episodes lies far above their mean, so a wide span proves nothing
    # unless the dataset is also better on average.
    noise = math.hypot(random.standard_error, dataset.standard_error)
    rounding = 1e-6 * abs(random.mean)
    better = dataset.mean - random.mean > 3 * noise + rounding
    if random.episodes < 2 or not better or best - random.mean <= random.sd:
        return None
    source = "a random policy's mean to the dataset's best episode"
    return ScoreRange(random.mean, best, source, known=False)

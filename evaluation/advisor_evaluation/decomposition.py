"""What fine-tuning lost and gained, read from one learning curve."""

from dataclasses import dataclass

from numpy.typing import ArrayLike

from advisor_evaluation.samples import as_returns


@dataclass(frozen=True)
class Decomposition:
    """The terms of best = prior + stability + plasticity, in return units."""

    prior: float  # J* = max(J(π0), J(π_D))
    stability: float  # min_n J(π_n) − J*, never positive
    plasticity: float  # max_n J(π_n) − min_n J(π_n), never negative
    best: float  # max_n J(π_n)


def decompose(curve: ArrayLike, dataset_mean: float | None) -> Decomposition:
    """Split a curve of mean returns whose first point is J(π0). Without data, J* is J(π0)."""
    returns = as_returns(curve, "curve's returns")
    prior, worst, best = float(returns[0]), float(returns.min()), float(returns.max())
    if dataset_mean is not None:
        prior = max(prior, as_returns(dataset_mean, "dataset's returns").item())
    return Decomposition(prior, worst - prior, best - worst, best)

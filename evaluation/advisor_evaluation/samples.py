"""Checked arrays of returns and their summaries."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

# Far beyond any return, and small enough that sums of squares stay finite.
LARGEST_RETURN = 1e50


def as_returns(values: ArrayLike, name: str) -> NDArray[np.float64]:
    """One finite float64 per episode, from shape (episodes,) or (episodes, 1)."""
    try:
        returns = np.atleast_1d(np.asarray(values, dtype=np.float64))
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"The {name} must be a flat sequence of numbers.") from error
    if returns.size == 0:
        raise ValueError(f"There are no {name}. At least one episode is needed.")
    if returns.size != len(returns):
        raise ValueError(f"The {name} have shape {returns.shape}. Give one number per episode.")
    returns = returns.ravel()
    usable = np.abs(returns) <= LARGEST_RETURN
    if not usable.all():
        first = int(usable.argmin())
        raise ValueError(
            f"The {name} hold {returns[first]} at index {first}. "
            f"Every return must be a finite number within ±{LARGEST_RETURN:g}."
        )
    return returns


@dataclass(frozen=True)
class Sample:
    """Mean and standard deviation of some episodes' returns. One episode has an `sd` of 0."""

    mean: float
    sd: float
    episodes: int

    @classmethod
    def of(cls, returns: NDArray[np.float64]) -> Self:
        sd = float(returns.std(ddof=1)) if len(returns) > 1 else 0.0
        return cls(float(returns.mean()), sd, len(returns))

    @property
    def standard_error(self) -> float:
        return self.sd / self.episodes**0.5

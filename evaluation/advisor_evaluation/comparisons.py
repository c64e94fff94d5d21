"""Comparing recipes over seeds, and regimes with the outcomes that they foretell."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from advisor_evaluation.estimates import Evidence, welch
from advisor_evaluation.samples import Sample, as_returns
from advisor_evaluation.verdicts import Regime

ALPHA = 0.05
REGIMES = Regime.SUPERIOR, Regime.COMPARABLE, Regime.INFERIOR

Sign = Literal[-1, 0, 1]


def as_scores(values: ArrayLike) -> NDArray[np.float64]:
    """Finite scores of shape (recipes, seeds), with two seeds or more."""
    scores = np.asarray(values, dtype=np.float64)
    if scores.ndim != 2 or scores.shape[1] < 2:
        raise ValueError(
            f"The scores have shape {scores.shape}. Give (recipes, seeds), with two seeds or more."
        )
    return as_returns(scores.ravel(), "scores").reshape(scores.shape)


def welch_p(first: ArrayLike, second: ArrayLike) -> float:
    """The two-sided p-value for equal means of two (seeds,) arrays."""
    sides = [as_scores(np.reshape(side, (1, -1)))[0] for side in (first, second)]
    gap = welch(*(Evidence(Sample.of(s), False, s.min(), s.max(), ALPHA, True) for s in sides))
    assert gap is not None
    rounding = _rounding(*sides)
    return min(2 * gap.p_value(0, rounding), 2 * (-gap).p_value(0, rounding), 1.0)


def _rounding(*sides: NDArray[np.float64]) -> float:
    """Means that differ by less are equal, as those of success rates often are."""
    return 1e-12 * max(float(np.abs(side).max()) for side in sides)


def significant_sign(first: ArrayLike, second: ArrayLike) -> Sign:
    """1 where the first's mean is significantly higher, -1 where the second's is, and else 0."""
    if welch_p(first, second) >= ALPHA:
        return 0
    return 1 if np.asarray(first).mean() > np.asarray(second).mean() else -1


def strongest(scores: ArrayLike) -> int:
    """The row of (recipes, seeds) with the highest mean. A tie goes to the first."""
    return int(as_scores(scores).mean(axis=1).argmax())


def family_outcome(pi0_centric: ArrayLike, d_centric: ArrayLike) -> Sign:
    """The strongest recipe of one (recipes, seeds) family against that of the other."""
    first, second = (as_scores(family)[strongest(family)] for family in (pi0_centric, d_centric))
    return significant_sign(first, second)


@dataclass(frozen=True)
class Confusion:
    counts: tuple[tuple[int, ...], ...]
    """Rows: π0-centric wins, neither, D-centric wins. Columns: Superior, Comparable, Inferior."""

    @classmethod
    def of(cls, regimes: Sequence[Regime], outcomes: Sequence[Sign]) -> Self:
        """From each setting's regime and `family_outcome`."""
        if not len(regimes):
            raise ValueError("There are no settings. At least one is needed.")
        counts = np.zeros((3, 3), int)
        for regime, outcome in zip(regimes, outcomes, strict=True):
            counts[(1, 0, -1).index(outcome), REGIMES.index(regime)] += 1
        return cls(tuple(map(tuple, counts.tolist())))

    @property
    def settings(self) -> int:
        return int(np.sum(self.counts))

    @property
    def correct(self) -> int:
        return int(np.trace(self.counts))

    @property
    def opposite(self) -> int:
        """Settings in which the family that the regime speaks against won."""
        return self.counts[0][2] + self.counts[2][0]


@dataclass(frozen=True)
class Challenge:
    """One method against the best of the others in hindsight, in one setting."""

    best: int
    gains: bool
    """Whether that best ends above its start, significantly or by more than the margin."""
    reaches_early: bool
    """Whether the challenger's early mean is at least that best's final mean."""
    worse: bool
    """Whether the challenger ends significantly below that best."""

    @classmethod
    def of(
        cls,
        early: ArrayLike,
        final: ArrayLike,
        *,
        others_initial: ArrayLike,
        others_final: ArrayLike,
        margin: float,
    ) -> Self:
        """The challenger's scores are (seeds,), and the others' (recipes, seeds)."""
        best = strongest(others_final)
        start, end = as_scores(others_initial)[best], as_scores(others_final)[best]
        return cls(
            best,
            gains=bool(end.mean() - start.mean() > margin) or significant_sign(end, start) > 0,
            reaches_early=bool(
                as_returns(early, "early scores").mean() >= end.mean() - _rounding(end)
            ),
            worse=significant_sign(final, end) < 0,
        )

"""What a recipe loses against the best one in hindsight."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from advisor_evaluation.comparisons import as_scores


class Regrets(NamedTuple):
    """Each is (recipes,)."""

    mean: NDArray[np.float64]
    low: NDArray[np.float64]
    high: NDArray[np.float64]


def regrets(
    settings: Sequence[ArrayLike], *, confidence: float = 0.95, draws: int = 2_000, seed: int = 0
) -> Regrets:
    """The best recipe's mean less each recipe's, averaged over settings, with bootstrap intervals.

    Each setting is (recipes, seeds) on a common scale, with its own number of seeds. The bootstrap
    draws settings, and seeds within them, and picks the best recipe anew in every draw. Recipes
    are drawn at the same seeds, because runs of one seed share their evaluation's start states.
    """
    tables = [as_scores(scores) for scores in settings]
    if len({len(scores) for scores in tables}) != 1:
        raise ValueError("Give one setting or more, all with the same recipes.")
    rng = np.random.default_rng(seed)
    copies = rng.multinomial(len(tables), np.full(len(tables), 1 / len(tables)), draws)
    totals = np.zeros((draws, len(tables[0])))
    for scores, counts in zip(tables, copies.T, strict=True):
        seeds = scores.shape[1]
        weights = rng.multinomial(seeds, np.full(seeds, 1 / seeds), counts.sum()) / seeds
        np.add.at(totals, np.repeat(np.arange(draws), counts), _behind(weights @ scores.T))
    mean = np.mean([_behind(scores.mean(axis=1)) for scores in tables], axis=0)
    # Resampled seeds add their noise to that of the real ones, and the best of noisier means is
    # higher. That bias does not shrink with more settings, so only the draws' spread is used.
    spread, tail = (totals - totals.mean(axis=0)) / len(tables), (1 - confidence) / 2
    low, high = np.quantile(mean + spread, [tail, 1 - tail], axis=0).clip(0)
    return Regrets(mean, low, high)


def _behind(means: NDArray[np.float64]) -> NDArray[np.float64]:
    return means.max(axis=-1, keepdims=True) - means

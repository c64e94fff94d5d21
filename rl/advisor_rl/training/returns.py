"""Monte-Carlo returns, by which Cal-QL bounds its penalty."""

from itertools import pairwise

import numpy as np


def returns_to_go(
    rewards: np.ndarray, terminals: np.ndarray, lasts: np.ndarray, discount: float
) -> np.ndarray:
    """G_t = r_t + γ G_t+1 within each stretch of steps that `lasts` ends.

    A stretch that is cut off with no terminal has lost its tail. Leaving that out is safe for a
    positive reward, but would lift the bound for a negative one, which is taken to go on for ever.
    """
    from scipy.signal import lfilter  # takes most of a second to import

    returns = np.empty(len(rewards))
    for start, stop in pairwise([0, *(np.flatnonzero(lasts) + 1)]):
        tail = 0.0 if terminals[stop - 1] else min(rewards[stop - 1], 0) / (1 - discount)
        backwards, _ = lfilter([1], [1, -discount], rewards[start:stop][::-1], zi=[discount * tail])
        returns[start:stop] = backwards[::-1]
    return returns

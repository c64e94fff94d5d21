"""Roll out only as many episodes as the verdict needs."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from advisor_evaluation.samples import as_returns
from advisor_evaluation.verdicts import Look, MarginRule, Verdict

MOST_LOOKS = 1000


def compare_sequentially(
    draw: Callable[[int], ArrayLike],
    dataset_returns: ArrayLike,
    rule: MarginRule,
    *,
    max_episodes: int = 100,
    look_every: int = 10,
    exact_dataset: bool = False,
    fragile: Callable[[Verdict], bool] | None = None,
) -> Verdict:
    """Test after every `look_every` episodes, spending `rule.alpha` over all looks together.

    `draw(n)` gives the returns of the policy's next n episodes, in the order of their start:
    short episodes finish first. Drawing stops once the regime is decided, unless the episodes
    that remain are likely to make it conclusive too, or the caller finds it too `fragile`.
    """
    dataset = as_returns(dataset_returns, "dataset's returns")
    policy = np.empty(0)
    levels = pocock_levels(max_episodes, look_every, rule.alpha)
    for level in levels if len(levels) > 1 else [None]:
        wanted = min(look_every, max_episodes - len(policy))
        drawn = as_returns(draw(wanted), "policy's returns")
        if len(drawn) != wanted:
            raise ValueError(f"draw({wanted}) gave {len(drawn)} returns. It must give {wanted}.")
        policy = np.concatenate([policy, drawn])
        look = Look.of(policy, dataset, rule, level=level, exact_dataset=exact_dataset)
        settled = look.is_decided() and not look.gains_from(max_episodes - len(policy))
        if settled and not (fragile and fragile(look.verdict())):
            break
    return look.verdict()


@lru_cache(maxsize=16)
def pocock_levels(max_episodes: int, look_every: int, alpha: float) -> tuple[float, ...]:
    """One-sided nominal levels under Lan and DeMets's spending α·ln(1 + (e − 1)·t).

    Under the null the running sum of returns is a Gaussian random walk. Its density is carried
    from look to look on a grid, and each look cuts off the upper tail that it may spend.
    """
    if max_episodes < 1 or look_every < 1:
        raise ValueError("max_episodes and look_every must be at least 1.")
    if max_episodes > MOST_LOOKS * look_every:
        raise ValueError(f"That is over {MOST_LOOKS} looks. Look less often, or fix the sample.")
    looks = np.array([0, *range(look_every, max_episodes, look_every), max_episodes])
    spent = alpha * np.log1p((math.e - 1) * looks / max_episodes)
    cell = math.sqrt(looks[1]) / 25
    grid = _grid(math.sqrt(max_episodes), cell)
    mass = (grid == 0).astype(np.float64)
    levels = []
    for seen, added, spend in zip(looks[1:], np.diff(looks), np.diff(spent), strict=True):
        step = np.exp(-0.5 * _grid(math.sqrt(added), cell) ** 2 / added)
        mass = np.convolve(mass, step / step.sum(), mode="same")
        tail = np.cumsum(mass[::-1])  # the mass above each cell's lower edge, from the top down
        boundary = np.interp(spend, tail, grid[::-1] - cell / 2)
        mass *= np.clip((boundary - grid) / cell + 0.5, 0, 1)
        levels.append(float(ndtr(-boundary / math.sqrt(seen))))
    return tuple(levels)


def _grid(sd: float, cell: float) -> np.ndarray:
    half = math.ceil(7 * sd / cell)
    return cell * np.arange(-half, half + 1)

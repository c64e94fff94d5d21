"""Choosing the score range and the margin, before any rollout of the policy."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from advisor.options import Options
from advisor_evaluation import (
    MarginRule,
    ScoreRange,
    default_margin,
    estimated_range,
    success_range,
)
from advisor_evaluation.ranges import MARGIN_SHARE
from advisor_rl.errors import InputError

_D4RL = "D4RL's random and expert scores"
IMPLIED = "implied by the margin"

KNOWN_TASKS = {
    "Hopper": ScoreRange(-20.272305, 3234.3, _D4RL, known=True),
    "HalfCheetah": ScoreRange(-280.178953, 12135.0, _D4RL, known=True),
    "Walker2d": ScoreRange(1.629008, 4592.3, _D4RL, known=True),
    "AdroitHandPen": ScoreRange(96.262799, 3076.8331, _D4RL, known=True),
    "AdroitHandDoor": ScoreRange(-56.512833, 2880.5693, _D4RL, known=True),
    "AdroitHandHammer": ScoreRange(-274.856578, 12794.1348, _D4RL, known=True),
    "AdroitHandRelocate": ScoreRange(-6.425911, 4233.8778, _D4RL, known=True),
    "Pendulum": ScoreRange(-1200, 0, "a random policy's mean to the best possible", known=True),
    "InvertedPendulum": ScoreRange(0, 1000, "the least and most possible", known=True),
}
"""By a Gymnasium id without its version, for the task as it is registered."""


class NoScoreRangeError(InputError):
    """Nothing gives the scale of the task's returns."""


def margin_rule(
    options: Options,
    dataset_returns: np.ndarray,
    *,
    reference: tuple[float, float] | None = None,
    trials: np.ndarray | None = None,
    task: str | None = None,
    random_returns: Callable[[], np.ndarray] | None = None,
) -> MarginRule:
    """The rule with the first score range that applies."""
    with statistics_errors():
        if options.score_range is not None:
            if np.shape(options.score_range) != (2,):
                raise InputError("The score range must be two numbers: the low and the high.")
            found = ScoreRange(*options.score_range, "given", known=True)
        elif reference is not None:
            found = ScoreRange(*reference, "the dataset's reference scores", known=True)
        else:
            found = (
                success_range(dataset_returns, *([] if trials is None else [trials]))
                or KNOWN_TASKS.get(task or "")
                or (random_returns and estimated_range(random_returns(), dataset_returns))
                or _implied(options.margin, float(dataset_returns.mean()))
            )
        margin = default_margin(found) if options.margin is None else options.margin
        return MarginRule(margin, found, options.alpha, options.test)


def _implied(margin: float | None, middle: float) -> ScoreRange:
    if margin and not 0 < margin < np.inf:
        raise InputError(f"The margin is {margin:g}. Give a finite return of 0 or more.")
    if not margin:
        raise NoScoreRangeError(
            "The margin is 5% of the task's score range, which is not known here. Pass "
            "--score-range LOW HIGH with the returns of a useless and of an expert policy."
        )
    half = margin / MARGIN_SHARE / 2
    return ScoreRange(middle - half, middle + half, IMPLIED, known=False)


@contextmanager
def statistics_errors() -> Iterator[None]:
    """The statistics package does not know our errors, and refuses bad input with ValueError."""
    try:
        yield
    except ValueError as error:
        raise InputError(str(error)) from error

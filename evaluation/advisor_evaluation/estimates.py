"""t statistics for a mean: plain, guarded against unseen episodes, and Welch's."""

import math
from dataclasses import dataclass, replace
from typing import Self

from scipy.special import stdtr, stdtrit

from advisor_evaluation.samples import Sample


@dataclass(frozen=True)
class Estimate:
    """A value whose error, divided by `error`, follows Student's t with `dof` degrees."""

    value: float
    error: float = 0.0
    dof: float = 1.0

    def __neg__(self) -> Estimate:
        return Estimate(-self.value, self.error, self.dof)

    def __sub__(self, constant: float) -> Estimate:
        return Estimate(self.value - constant, self.error, self.dof)

    def lower_bound(self, level: float) -> float:
        """The true value lies below this with probability `level`."""
        return self.value + self.error * float(stdtrit(self.dof, level))

    def p_value(self, threshold: float, tolerance: float) -> float:
        """One-sided p for the hypothesis that the true value is at most `threshold`."""
        # Without the tolerance, constants of 1.0 and 0.95 are significantly more than 0.05 apart.
        if self.error <= tolerance:
            return 0.0 if self.value > threshold + tolerance else 1.0
        return float(stdtr(self.dof, (threshold - self.value) / self.error))


@dataclass(frozen=True)
class Evidence:
    """What is known about one side's true mean, given that returns lie in `low`..`high`."""

    sample: Sample
    exact: bool
    low: float
    high: float
    level: float
    single_look: bool

    def guarded(self, edge: float) -> Estimate:
        """The mean after adding an imaginary episode that scored `edge`.

        A small sample usually misses the rare fall or jackpot, which leaves its mean off and its
        variance tiny. The imaginary episode stands in for the one that was missed.
        """
        mean, sd, seen = self.sample.mean, self.sample.sd, self.sample.episodes
        if self.exact:
            return Estimate(mean)
        # At weight 1 a single look errs up to 6.8% of the time on rare failures, because t ignores
        # their skew. This growth keeps the exact binomial error within 5% at every success rate.
        weight = 1 + 0.5 * seen / (seen + 40) if self.single_look else 1.0
        total, distance = seen + weight, edge - mean
        share = weight / total
        squares = (seen - 1) * sd**2 + seen * share * distance**2
        dof = total - 1
        return Estimate(mean + share * distance, math.sqrt(squares / dof / total), dof)

    def reach(self) -> tuple[float, float]:
        """How far below and above the sample's mean the true mean may lie, each at `level`."""
        lowest = max(self.guarded(self.low).lower_bound(self.level), self.low)
        highest = min(-(-self.guarded(self.high)).lower_bound(self.level), self.high)
        return self.sample.mean - lowest, highest - self.sample.mean

    def extended(self, episodes: int) -> Self:
        """The evidence after further episodes with the same mean and spread."""
        return replace(self, sample=replace(self.sample, episodes=self.sample.episodes + episodes))


def welch(policy: Evidence, dataset: Evidence) -> Estimate | None:
    """The gap by the plain two-sample test. None if a side has one episode, hence no variance."""
    samples = [side.sample for side in (policy, dataset) if not side.exact]
    if any(sample.episodes < 2 for sample in samples):
        return None
    gap = policy.sample.mean - dataset.sample.mean
    error = math.hypot(*(sample.standard_error for sample in samples))
    if error == 0:
        return Estimate(gap)
    # Welch–Satterthwaite, written out because importing scipy.stats takes over a second.
    dof = 1 / sum((each.standard_error / error) ** 4 / (each.episodes - 1) for each in samples)
    return Estimate(gap, error, dof)

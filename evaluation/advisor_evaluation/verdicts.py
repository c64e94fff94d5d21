"""Superior, Comparable or Inferior: one margin t-test on each side."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal, Self

from numpy.typing import ArrayLike

from advisor_evaluation.estimates import Estimate, Evidence, welch
from advisor_evaluation.intervals import Shortfall, Thin, gap_interval, is_decisive, shortfall
from advisor_evaluation.ranges import ScoreRange
from advisor_evaluation.samples import LARGEST_RETURN, Sample, as_returns

# Differences below this share of the score range are rounding; returns are often float32.
ROUNDING = 1e-7


class Regime(StrEnum):
    """How the pretrained policy compares with the policy behind the dataset."""

    SUPERIOR = "superior"
    COMPARABLE = "comparable"
    INFERIOR = "inferior"


@dataclass(frozen=True)
class MarginRule:
    """Superior if "gap ≤ margin" is rejected at `alpha`, Inferior if "−gap ≤ margin" is.

    `guarded` tests the policy's returns, plus an imaginary episode at the unfavourable end of the
    score range, against the dataset's own mean. `welch` is the plain two-sample test.
    """

    margin: float
    score_range: ScoreRange
    alpha: float = 0.05
    test: Literal["guarded", "welch"] = "guarded"

    def __post_init__(self) -> None:
        object.__setattr__(self, "margin", float(self.margin))
        object.__setattr__(self, "alpha", float(self.alpha))
        if not 0 <= self.margin <= LARGEST_RETURN:
            raise ValueError(f"The margin is {self.margin:g}. Give a finite return of 0 or more.")
        if not 1e-6 <= self.alpha < 0.5:
            raise ValueError(f"alpha is {self.alpha:g}. Give a level from 1e-6 to below 0.5.")
        if self.test not in ("guarded", "welch"):
            raise ValueError(f"There is no test {self.test!r}. Choose guarded or welch.")


@dataclass(frozen=True)
class Verdict:
    """A regime and its evidence, in return units. Every number is finite."""

    regime: Regime
    conclusive: bool  # `interval` lies wholly in the regime
    policy: Sample
    dataset: Sample
    gap: float  # policy.mean − dataset.mean
    interval: tuple[float, float]  # for the gap, with both sides' sampling error
    tested_interval: tuple[float, float]  # what the two tests leave open; it decides the regime
    confidence: float  # of `interval`: 1 − 2α
    margin: float
    p_superior: float
    p_inferior: float
    level: float  # what the p-values were held against: α, or less at a sequential look
    welch_p_superior: float | None  # None with one episode on a side, or no variance on either
    welch_p_inferior: float | None
    thin: Thin | None  # None if conclusive
    # Further episodes of each thin side that would settle it; None if no practical number would.
    policy_episodes_needed: int | None
    dataset_episodes_needed: int | None
    # Comparable at this margin and above, Superior or Inferior below; None if always Comparable.
    flip_margin: float | None

    def regime_if(self, shift: float) -> Regime:
        """The regime if the dataset's mean were higher by `shift`."""
        low, high = self.tested_interval
        if not shift:
            return self.regime
        if low - shift > self.margin:
            return Regime.SUPERIOR
        return Regime.INFERIOR if high - shift < -self.margin else Regime.COMPARABLE


@dataclass(frozen=True)
class Look:
    """Both samples as they stand at one look of a test. A fixed sample has only one."""

    policy: Evidence
    dataset: Evidence
    rule: MarginRule

    @classmethod
    def of(
        cls,
        policy: ArrayLike,
        dataset: ArrayLike,
        rule: MarginRule,
        *,
        level: float | None = None,
        exact_policy: bool = False,
        exact_dataset: bool = False,
    ) -> Self:
        """`level` is that of one look among several; a single look has the whole of α."""
        rollouts = as_returns(policy, "policy's returns")
        logged = as_returns(dataset, "dataset's returns")
        low = float(min(rule.score_range.low, rollouts.min(), logged.min()))
        high = float(max(rule.score_range.high, rollouts.max(), logged.max()))
        single = not level
        return cls(
            Evidence(Sample.of(rollouts), exact_policy, low, high, level or rule.alpha, single),
            # The dataset is the same at every look, so it is in effect looked at once.
            Evidence(Sample.of(logged), exact_dataset, low, high, rule.alpha, single_look=True),
            rule,
        )

    @property
    def tolerance(self) -> float:
        return ROUNDING * self.rule.score_range.span

    def leads(self) -> tuple[Estimate, Estimate]:
        """The policy's lead over the dataset and the dataset's over the policy, as tested."""
        policy, mean = self.policy, self.dataset.sample.mean
        if self.rule.test == "guarded":
            return policy.guarded(policy.low) - mean, -(policy.guarded(policy.high) - mean)
        plain = welch(policy, self.dataset)
        if plain is None:
            raise ValueError(
                "Welch's test needs at least two episodes on each side. Use the guarded test."
            )
        return plain, -plain

    def is_decided(self) -> bool:
        """Whether the tests rule out two of the regimes, taking the dataset's mean as it is."""
        ahead, behind = (lead.lower_bound(self.policy.level) for lead in self.leads())
        return is_decisive((ahead, -behind), self.rule.margin + self.tolerance)

    def gains_from(self, episodes: int) -> bool:
        """Whether it is inconclusive now, and that many more such rollouts would change that."""
        gap, dataset = self.policy.sample.mean - self.dataset.sample.mean, self.dataset.reach()
        edge = self.rule.margin + self.tolerance
        now, then = (
            is_decisive(gap_interval(gap, policy.reach(), dataset), edge)
            for policy in (self.policy, self.policy.extended(episodes))
        )
        return then and not now

    def verdict(self) -> Verdict:
        policy, dataset, level = self.policy, self.dataset, self.policy.level
        margin, tolerance = self.rule.margin, self.tolerance
        leads = self.leads()
        p_superior, p_inferior = (lead.p_value(margin, tolerance) for lead in leads)
        ahead, behind = (lead.lower_bound(level) for lead in leads)
        flip_margin = max(ahead, behind)
        gap = policy.sample.mean - dataset.sample.mean
        low, high = gap_interval(gap, policy.reach(), dataset.reach())
        edge = margin + tolerance
        if p_superior < level:
            regime, conclusive = Regime.SUPERIOR, low > edge
        elif p_inferior < level:
            regime, conclusive = Regime.INFERIOR, high < -edge
        else:
            regime, conclusive = Regime.COMPARABLE, -edge <= low and high <= edge
        missing = Shortfall() if conclusive else shortfall(policy, dataset, edge)
        welch_p_superior = welch_p_inferior = None
        if (plain := welch(policy, dataset)) and plain.error > tolerance:
            welch_p_superior = plain.p_value(margin, tolerance)
            welch_p_inferior = (-plain).p_value(margin, tolerance)
        return Verdict(
            regime=regime,
            conclusive=conclusive,
            policy=policy.sample,
            dataset=dataset.sample,
            gap=gap,
            interval=(low, high),
            tested_interval=(ahead, -behind),
            confidence=1 - 2 * self.rule.alpha,
            margin=margin,
            p_superior=p_superior,
            p_inferior=p_inferior,
            level=level,
            welch_p_superior=welch_p_superior,
            welch_p_inferior=welch_p_inferior,
            thin=missing.thin,
            policy_episodes_needed=missing.policy,
            dataset_episodes_needed=missing.dataset,
            flip_margin=flip_margin if flip_margin > tolerance else None,
        )


def compare(
    policy: ArrayLike,
    dataset: ArrayLike,
    rule: MarginRule,
    *,
    exact_policy: bool = False,
    exact_dataset: bool = False,
) -> Verdict:
    """The verdict for two samples of shape (episodes,) whose sizes were fixed in advance.

    `exact_*` says that a side's mean has no sampling error, as when policy and environment are
    deterministic or the user gave the value.
    """
    return Look.of(
        policy, dataset, rule, exact_policy=exact_policy, exact_dataset=exact_dataset
    ).verdict()

"""From a regime to a recipe, with the reason and the evidence."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from advisor_evaluation import Regime

_STUDY = "Li et al. (2026)"


@dataclass(frozen=True)
class Recommendation:
    recipe: str
    family: Literal["pi0-centric", "d-centric"]
    reason: str
    evidence: str


class Record(NamedTuple):
    """Counts of settings: `auto` against the best of the six published recipes, in hindsight."""

    settings: int
    worse: int
    gaining: int
    reached_at_half: int


RECORDS = {
    Regime.SUPERIOR: Record(7, 0, 5, 2),
    Regime.COMPARABLE: Record(7, 0, 4, 3),
    Regime.INFERIOR: Record(4, 0, 4, 3),
}
"""On tasks that its tuning never saw. A test holds these to studies/regimes/results.csv."""

_ADVICE = {
    Regime.SUPERIOR: Recommendation(
        "anchored",
        "pi0-centric",
        "The policy is better than its data, so do not replay it. Fit the critics first, then "
        "learn from online steps alone, and let the policy move only as fast as is safe.",
        f"In {_STUDY}, π0-centric methods won 24 of 32 Superior settings and lost 2.",
    ),
    Regime.COMPARABLE: Recommendation(
        "anchored-replay",
        "d-centric",
        "Neither is shown to be ahead by the margin, so keep both: start from the policy, or from "
        "a clone of the data if that plays better, and replay the data.",
        f"In {_STUDY}, D-centric methods won 4 of 8 Comparable settings and lost 2.",
    ),
    Regime.INFERIOR: Recommendation(
        "anchored-replay",
        "d-centric",
        "The data is better than the policy. Clone it, start from the clone if that plays better, "
        "and replay the data.",
        f"In {_STUDY}, D-centric methods won 19 of 23 Inferior settings and lost 1.",
    ),
}


def recommend(regime: Regime) -> Recommendation:
    advice = _ADVICE[regime]
    return replace(advice, evidence=f"{advice.evidence} {_own_evidence(regime)}")


def _own_evidence(regime: Regime) -> str:
    record = RECORDS[regime]
    return (
        f"In {record.settings} such settings of our own, this recipe was significantly worse than "
        f"the best of their six in {record.worse}, and reached it in half the steps in "
        f"{record.reached_at_half} of the {record.gaining} where fine-tuning gained anything."
    )

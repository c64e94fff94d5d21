"""From a regime to a recipe, with the reason and the published evidence."""

from dataclasses import dataclass
from typing import Literal

from advisor_evaluation import Regime

RESET_BELOW = 0.10
"""The share of the score range under which π0 has too little to be worth keeping."""

REGULARIZE_ABOVE = 0.95
"""The share of a known score range over which π0 has more to lose than to gain."""

_STUDY = "Li et al. (2026)"


@dataclass(frozen=True)
class Recommendation:
    recipe: str
    family: Literal["pi0-centric", "d-centric"]
    reason: str
    evidence: str


def recommend(
    regime: Regime, position: float | None, *, known_range: bool, no_reset: str | None
) -> Recommendation:
    """`position` is π0's place in the score range; `no_reset` is why a reset would be unsafe."""
    if regime is Regime.SUPERIOR and known_range and (position or 0) > REGULARIZE_ABOVE:
        return Recommendation(
            "regularized",
            "pi0-centric",
            f"The policy is better than its data, and in the top {1 - REGULARIZE_ABOVE:.0%} of the "
            "score range. With little left to gain, hold it steady with the offline regulariser.",
            f"In {_STUDY}, π0-centric methods won 24 of 32 Superior settings and lost 2. "
            "The regulariser worked well only where the policy was close to optimal.",
        )
    if regime is Regime.SUPERIOR:
        return Recommendation(
            "warmup",
            "pi0-centric",
            "The policy is better than its data, so replaying the data would pull it down. "
            "Let it fill the buffer itself, then learn from online steps alone.",
            f"In {_STUDY}, π0-centric methods won 24 of 32 Superior settings and lost 2. "
            "Warm-up beat the offline regulariser in 27 of the 32.",
        )
    if regime is Regime.COMPARABLE:
        return Recommendation(
            "replay",
            "d-centric",
            "Neither is shown to be ahead by the margin, so keep both: start from the policy and "
            "take half of every batch from the data. The choice matters least in this regime.",
            f"In {_STUDY}, D-centric methods won 4 of 8 Comparable settings and lost 2.",
        )
    reason = "The data is better than the policy, so take half of every batch from it. "
    evidence = (
        f"In {_STUDY}, D-centric methods won 19 of 23 Inferior settings and lost 1. "
        "Replay with a reset won 13 times, and replay alone 11."
    )
    if position is not None and position < RESET_BELOW:
        reason += f"The policy is in the bottom {RESET_BELOW:.0%} of the score range"
        if no_reset is None:
            reason += ": fresh networks lose little and adapt more easily."
            return Recommendation("replay-reset", "d-centric", reason, evidence)
        reason += f", but is not reset, because {no_reset}."
    return Recommendation("replay", "d-centric", reason.strip(), evidence)

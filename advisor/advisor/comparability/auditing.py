"""The checks that need the rollouts."""

from collections.abc import Sequence
from dataclasses import dataclass

from advisor.comparability import rewards, starts
from advisor.comparability.comparison import Comparison
from advisor.comparability.findings import Finding, refuse_unbounded
from advisor.comparability.repeatability import check_repeatability
from advisor.comparability.stopping import outlasting
from advisor.comparability.versions import known_changes
from advisor_rl.policy import Policy
from advisor_rl.rollouts import Episode


@dataclass(frozen=True)
class Audit:
    findings: tuple[Finding, ...]
    """Those that are new since the comparison's own."""
    exact_policy: bool
    """Whether policy and environment are deterministic, so that one episode gives J(π0)."""


def audit(
    comparison: Comparison, episodes: Sequence[Episode], policy: Policy, *, seed: int
) -> Audit:
    """Compare the rollouts with the dataset and with one another. A robot is never touched.

    `comparison` is the one that `refine` gave for these episodes.
    Raises NoVerdictError for a mismatch that no margin could outweigh.
    """
    findings, exact = check_repeatability(comparison, episodes, policy)
    if comparison.basis is not None:
        findings += starts.compare_starts(comparison, episodes, seed)
        findings += starts.compare_goals(comparison, episodes)
        findings += outlasting(comparison, episodes)
        findings += rewards.compare_success(comparison, episodes)
        if not comparison.basis.replayed:
            findings += known_changes(comparison)
            findings += rewards.running_totals(comparison, episodes) or rewards.compare_like_steps(
                comparison, episodes
            )
    refuse_unbounded(findings)
    return Audit(tuple(findings), exact)

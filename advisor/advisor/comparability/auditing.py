"""The checks that need the rollouts."""

from collections.abc import Sequence
from dataclasses import dataclass

from advisor.comparability import rewards, starts
from advisor.comparability.comparison import Comparison
from advisor.comparability.findings import GIVE_RETURN, Finding, refuse_unbounded
from advisor.comparability.repeatability import check_repeatability
from advisor.comparability.stopping import outlasting, refine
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

    Raises NoVerdictError for a mismatch that no margin could outweigh.
    """
    findings, exact = check_repeatability(comparison, episodes, policy)
    refined = refine(comparison, episodes)
    findings += _unapplied(comparison, refined)
    findings += starts.compare_starts(refined, episodes, seed)
    findings += starts.compare_goals(refined, episodes)
    findings += outlasting(refined, episodes)
    findings += rewards.compare_success(refined, episodes)
    if not refined.basis.replayed:
        findings += known_changes(refined)
        findings += (
            rewards.running_totals(refined, episodes)
            or rewards.sparse_levels(refined, episodes)
            or rewards.compare_like_steps(refined, episodes)
        )
    refuse_unbounded(findings)
    return Audit(tuple(findings), exact)


def _unapplied(comparison: Comparison, refined: Comparison) -> list[Finding]:
    """A stopping rule that only later rollouts revealed, as a bias of the returns in use."""
    news = [finding for finding in refined.findings if finding not in comparison.findings]
    shift = refined.returns.mean() - comparison.returns.mean()
    biases = [finding for finding in news if finding.low != 0 or finding.high != 0]
    if not news or not shift:
        return biases
    message = (
        f"{news[0].message} By that rule the data's return is {refined.returns.mean():.5g}, not "
        f"{comparison.returns.mean():.5g}."
    )
    fix = (
        f"Fix the sample with --episodes N, so that all rollouts are seen first, or {GIVE_RETURN}."
    )
    return [*biases, Finding.shifting(news[0].kind, message, fix, shift)]

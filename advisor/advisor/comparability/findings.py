"""What a check found, how far it may bias the comparison, and whether that rules out a verdict."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from advisor_evaluation import Verdict
from advisor_rl.errors import NoVerdictError

IMMATERIAL = 0.2
"""A bias of up to this share of the margin never blocks."""

GIVE_RETURN = "give the data's true return with --data-return VALUE"


@dataclass(frozen=True)
class Finding:
    """Measured like the rollouts, J(π_D) would move by `low` to `high`. None is no bound.

    A bias in the policy's returns is stated as the move of J(π_D) that has the same effect.
    """

    kind: str
    message: str
    fix: str = ""
    low: float | None = 0.0
    high: float | None = 0.0

    @classmethod
    def shifting(cls, kind: str, message: str, fix: str, *shifts: float) -> Self:
        """A finding whose bias is at most the range from zero to each of `shifts`."""
        low, high = float(min(0, *shifts)), float(max(0, *shifts))
        return cls(kind, message, fix, *(x if math.isfinite(x) else None for x in (low, high)))

    @classmethod
    def unbounded(cls, kind: str, message: str, fix: str) -> Self:
        return cls(kind, message, fix, None, None)

    @property
    def fatal(self) -> bool:
        """Whether no margin and no gap could outweigh it."""
        return self.low is None and self.high is None

    def refusal(self) -> NoVerdictError:
        return NoVerdictError(f"{self.message} {self.fix}".strip())


def require_comparable(
    findings: Sequence[Finding], *, margin: float, regime_if: Callable[[float], str]
) -> None:
    """Raise NoVerdictError if the findings together are material and could change the regime.

    `regime_if(shift)` is the regime with J(π_D) moved by `shift`.
    """
    if finding := _decisive(findings, margin, regime_if):
        raise finding.refusal()


def is_fragile(findings: Sequence[Finding], verdict: Verdict) -> bool:
    """Whether the findings block the verdict only because its interval is still wide."""
    certain = replace(verdict, tested_interval=(verdict.gap, verdict.gap))
    now, later = (_decisive(findings, verdict.margin, v.regime_if) for v in (verdict, certain))
    return now is not None and later is None


def _decisive(
    findings: Sequence[Finding], margin: float, regime_if: Callable[[float], str]
) -> Finding | None:
    downs = [math.inf if f.low is None else -f.low for f in findings]
    ups = [math.inf if f.high is None else f.high for f in findings]
    for sizes, sign, extreme in ((downs, -1, "superior"), (ups, 1, "inferior")):
        total = sum(sizes)
        if total <= IMMATERIAL * margin:
            continue
        if (extreme if math.isinf(total) else regime_if(sign * total)) != regime_if(0.0):
            return findings[sizes.index(max(sizes))]
    return None


def refuse_unbounded(findings: Sequence[Finding]) -> None:
    for finding in findings:
        if finding.fatal:
            raise finding.refusal()

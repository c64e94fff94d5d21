"""Arrays in, statistics out: margin tests, regimes, stability, plasticity and regret.

Bad input raises `ValueError`.
"""

from advisor_evaluation.comparisons import Challenge, Confusion, family_outcome, welch_p
from advisor_evaluation.decomposition import Decomposition, decompose
from advisor_evaluation.hindsight import Regrets, regrets
from advisor_evaluation.ranges import ScoreRange, default_margin, estimated_range, success_range
from advisor_evaluation.samples import Sample
from advisor_evaluation.sequential import compare_sequentially, pocock_levels
from advisor_evaluation.verdicts import MarginRule, Regime, Verdict, compare

__all__ = [
    "Challenge",
    "Confusion",
    "Decomposition",
    "MarginRule",
    "Regime",
    "Regrets",
    "Sample",
    "ScoreRange",
    "Verdict",
    "compare",
    "compare_sequentially",
    "decompose",
    "default_margin",
    "estimated_range",
    "family_outcome",
    "pocock_levels",
    "regrets",
    "success_range",
    "welch_p",
]

"""Arrays in, statistics out: margin tests, regimes, stability and plasticity.

Bad input raises `ValueError`.
"""

from advisor_evaluation.decomposition import Decomposition, decompose
from advisor_evaluation.ranges import ScoreRange, default_margin, estimated_range, success_range
from advisor_evaluation.samples import Sample
from advisor_evaluation.sequential import compare_sequentially, pocock_levels
from advisor_evaluation.verdicts import MarginRule, Regime, Verdict, compare

__all__ = [
    "Decomposition",
    "MarginRule",
    "Regime",
    "Sample",
    "ScoreRange",
    "Verdict",
    "compare",
    "compare_sequentially",
    "decompose",
    "default_margin",
    "estimated_range",
    "pocock_levels",
    "success_range",
]

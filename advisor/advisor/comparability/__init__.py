"""Whether the dataset's returns and the rollouts' returns measure the same thing.

`reconcile` before any rollout, `refine` and `audit` after them, then `require_comparable`.
"""

from advisor.comparability.auditing import Audit, audit
from advisor.comparability.comparison import Comparison, reconcile, reference_range
from advisor.comparability.findings import Finding, is_fragile, require_comparable
from advisor.comparability.logged import dataset_findings, dataset_returns
from advisor.comparability.records import environment_of
from advisor.comparability.stopping import refine

__all__ = [
    "Audit",
    "Comparison",
    "Finding",
    "audit",
    "dataset_findings",
    "dataset_returns",
    "environment_of",
    "is_fragile",
    "reconcile",
    "reference_range",
    "refine",
    "require_comparable",
]

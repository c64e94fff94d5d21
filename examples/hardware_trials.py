"""Diagnose from trials on a robot: no simulator, no checkpoint and no torch."""

import advisor

policy_succeeded = [True] * 9 + [False] * 21
demonstrations_succeeded = [True] * 46 + [False] * 4

diagnosis = advisor.diagnose_returns(policy_succeeded, demonstrations_succeeded)
print(diagnosis.regime, "- conclusive" if diagnosis.conclusive else "- not conclusive")
print(diagnosis.recommendation.reason)

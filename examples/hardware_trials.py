"""Diagnose from trials on a robot: no simulator, no checkpoint and no torch.

From the command line:

    advisor diagnose --returns examples/trials.csv --data-return 0.92
"""

from pathlib import Path

import advisor

trials = Path(__file__).with_name("trials.csv")  # made up, in the shape of a lab's spreadsheet
demonstrations_succeeded = [True] * 46 + [False] * 4

diagnosis = advisor.diagnose_returns(trials, demonstrations_succeeded)
print(diagnosis.regime, "- conclusive" if diagnosis.conclusive else "- not conclusive")
print(diagnosis.recommendation.reason)

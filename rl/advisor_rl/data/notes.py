"""What a user should know about a dataset before trusting its mean return."""

from collections.abc import Iterator

import numpy as np

from advisor_rl.data.dataset import Dataset

_FEW = 10
_TREND_Z = 2.58


def observe(dataset: Dataset) -> Iterator[str]:
    """A sentence for each thing that stands out."""
    lengths = dataset.lengths
    if partial := np.count_nonzero(~dataset.complete):
        yield (
            f"{partial:,} of {len(lengths):,} episodes stop before their end. Their steps are "
            "trained on, but their returns do not count."
        )
    if jumps := len(dataset.jumps):
        yield (
            f"On {jumps:,} of {dataset.steps:,} rows (first: {dataset.jumps[0]:,}) the next "
            "observation and the following row disagree, so the flags may be out of step with "
            "the resets. These rows are not trained on."
        )
    if broken := np.count_nonzero(~dataset.finite_rows()):
        yield f"{broken:,} rows with a NaN or infinite observation or action are not trained on."
    if len(lengths) >= _FEW and 2 * lengths.max() > dataset.steps:
        yield (
            f"{lengths.max() / dataset.steps:.0%} of the steps come from one episode. The mean "
            "return weighs episodes equally, whereas training weighs steps."
        )
    if dataset.rewards is not None and _trends(returns := dataset.returns):
        early, _, late = (third.mean() for third in np.array_split(returns, 3))
        yield (
            f"Returns trend from {early:.4g} in the first third of the episodes to {late:.4g} in "
            "the last, as in the log of a training run, so their mean describes no single policy."
        )


def _trends(returns: np.ndarray) -> bool:
    """Whether return correlates with order: by 0.3 in a long log, by up to 0.5 in a short one."""
    if len(returns) < _FEW or np.ptp(returns) <= 1e-9 * np.abs(returns).max():
        return False
    correlation = abs(np.corrcoef(np.arange(len(returns)), returns)[0, 1])
    return bool(correlation > max(0.3, min(0.5, _TREND_Z / np.sqrt(len(returns) - 1))))

"""What a regime can be measured by, and how well each measure did in the published study."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from advisor_rl.errors import InputError


class Metric(StrEnum):
    RETURN = "return"
    Q_FUNCTION = "q-function"
    BC = "bc"
    DENSE_PROXY = "dense-proxy"


@dataclass(frozen=True)
class Accuracy:
    """The shares of settings in which the regime foretold the outcome, and its opposite."""

    settings: str
    accuracy: float
    opposite: float
    return_accuracy: float
    return_opposite: float


ACCURACY = {
    Metric.RETURN: Accuracy("all 63 settings", 0.71, 0.05, 0.71, 0.05),
    Metric.Q_FUNCTION: Accuracy("all 63 settings", 0.51, 0.30, 0.71, 0.05),
    Metric.BC: Accuracy("all 63 settings", 0.41, 0.05, 0.71, 0.05),
    Metric.DENSE_PROXY: Accuracy("the 27 sparse-reward settings", 0.65, 0.11, 0.78, 0.04),
}
"""As Li et al. (2026) report them, for their own implementations of the metrics."""


def chosen_metric(name: str, dense_reward: Any) -> Metric:
    if name not in list(Metric):
        raise InputError(f"There is no metric {name!r}. Choose from {', '.join(Metric)}.")
    if (name == Metric.DENSE_PROXY) != (dense_reward is not None):
        raise InputError(
            "--metric dense-proxy and --dense-reward module:function need each other. "
            "Give both or neither."
        )
    return Metric(name)


def require_return(name: str, dense_reward: Any, user: str) -> None:
    """Refuse the diagnostic metrics where only the return will do."""
    if name != Metric.RETURN or dense_reward is not None:
        raise InputError(
            f"{user} always uses the return. The other metrics are for "
            "`advisor diagnose CHECKPOINT` alone: leave out --metric and --dense-reward."
        )

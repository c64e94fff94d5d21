"""The return floor: going back to the last policy that cleared it, or stopping."""

from typing import Any, Literal

from torch import Tensor

from advisor.runs import Point
from advisor_rl.training.learner import Learner

MOST_ROLLBACKS = 3
"""In a row. After them, going on would only play more failing policies."""


class Floor:
    """It holds from the first evaluation that reaches it."""

    def __init__(self, level: float | None, action: str, learner: Learner) -> None:
        self._level, self._rolls_back, self._learner = level, action == "rollback", learner
        self._safe: list[Tensor] = []
        self._rollbacks = 0

    def fails(self, point: Point) -> bool:
        return self._level is not None and bool(self._safe) and point.mean < self._level

    def judge(self, point: Point) -> tuple[Literal["rollback", "stop"] | None, list[str]]:
        """Act on an evaluation of the learner as it is now. The sentences say what was done."""
        if self._level is None:
            return None, []
        if point.mean >= self._level:
            self._safe, self._rollbacks = self._learner.weights(), 0
            return None, []
        below = f"{point.mean:,.1f}, below the floor of {self._level:,.1f}"
        if not self._safe:
            starts = f"Training starts at {below}, which therefore holds only once it is reached."
            return None, [] if point.step else [starts]
        fell = f"Step {point.step:,}: the return fell to {below}"
        if not self._rolls_back or self._rollbacks == MOST_ROLLBACKS:
            return "stop", [f"{fell}, so training stopped."]
        self._learner.roll_back(self._safe)
        self._rollbacks += 1
        return "rollback", [f"{fell}, so the agent went back to the last one that cleared it."]

    def refresh(self) -> None:
        """The critics have been fitted to an actor that has not moved."""
        self._safe = self._safe and self._learner.weights()

    def dump(self) -> dict[str, Any]:
        return {"safe": self._safe, "rollbacks": self._rollbacks}

    def restore(self, saved: dict[str, Any]) -> None:
        self._safe, self._rollbacks = list(saved["safe"]), saved["rollbacks"]

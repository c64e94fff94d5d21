"""The learning curve of a run, and the choice of the policy to deliver."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from advisor.runs import Point
from advisor_rl.checkpoints import Checkpoint
from advisor_rl.rollouts import Stream


class Trial(NamedTuple):
    """A policy that is to be played without exploring."""

    name: str
    policy: Checkpoint
    stream: Stream
    """Points reuse the diagnosis's first start states, so that they differ by the policy alone."""


@dataclass
class Curve:
    kept: dict[str, Checkpoint]
    """"initial", "best" and "last"."""
    points: list[Point] = field(default_factory=list)
    best: int | None = None
    """Which point is "best"'s. One that cannot be saved does not count."""
    last_failed: bool = False
    """Whether "last" fell below the floor, so that it is neither played again nor delivered."""
    scores: dict[str, float] = field(default_factory=dict)
    """Of the candidates for delivery."""
    delivered_return: float | None = None
    steps_spent: int = 0

    def add(self, step: int, policy: Checkpoint, returns: np.ndarray) -> list[str]:
        """Add a point, and give the names under which its policy is now kept."""
        error = returns.std(ddof=1) / math.sqrt(len(returns)) if len(returns) > 1 else 0.0
        self.points.append(Point(step, float(returns.mean()), float(error), len(returns)))
        names = [] if policy.actor is None else ["last"]
        if names and (self.best is None or self.points[-1].mean > self.points[self.best].mean):
            self.best = len(self.points) - 1
            names.append("best")
        self.kept |= dict.fromkeys(names, policy)
        return names

    @property
    def winner(self) -> str:
        """A tie goes to π0."""
        return max(self._candidates(), key=self.scores.__getitem__)

    def closing_trial(self) -> Trial | None:
        """The best of many noisy scores is too high, so choose afresh, then score afresh."""
        for name in self._candidates():
            if name not in self.scores:
                return Trial(name, self.kept[name], Stream.SELECTION)
        if self.delivered_return is not None:
            return None
        if (policy := self.kept[self.winner]).actor is None:
            self.delivered_return = self.points[0].mean  # which played no part in the choice
            return None
        return Trial(self.winner, policy, Stream.DELIVERY)

    def dump(self) -> dict[str, Any]:
        networks = {name: each for name, each in self.kept.items() if each.actor is not None}
        return vars(self) | {"kept": networks}

    @classmethod
    def restored(cls, saved: dict[str, Any], initial: Checkpoint) -> Curve:
        """`initial` stands in for a π0 that is no network."""
        points = [Point(*point) for point in saved["points"]]
        return replace(cls(**saved), kept={"initial": initial} | saved["kept"], points=points)

    def _candidates(self) -> list[str]:
        last = 0 if self.last_failed else len(self.points) - 1
        places = {"initial": 0, "last": last, "best": self.best or 0}
        return [next(n for n in places if places[n] == at) for at in dict.fromkeys(places.values())]

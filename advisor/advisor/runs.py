"""A fine-tuning run's result."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from advisor.diagnosis import Diagnosis
from advisor_rl.checkpoints import Checkpoint
from advisor_rl.recipe import Recipe


class Point(NamedTuple):
    """One evaluation of the deterministic policy."""

    step: int
    mean: float
    standard_error: float
    episodes: int


@dataclass(frozen=True, kw_only=True)
class Run:
    """best_return = prior + stability + plasticity."""

    folder: Path
    policy: Checkpoint
    """The delivered policy."""
    diagnosis: Diagnosis | None
    recipe: str
    settings: Recipe
    steps: int
    initial_return: float
    final_return: float
    best_return: float
    delivered_return: float
    """On start states that played no part in choosing the policy."""
    delivered: str
    """ "last", "best" or "initial"."""
    prior: float
    stability: float
    plasticity: float
    evaluation_noise: float
    """The typical standard error of a point, by which the minimum and the maximum are inflated."""
    evaluation_steps: int
    """Steps of the environment beyond `steps`: diagnosis and evaluations."""
    stopped: str | None = None
    """Why it ended early: "floor", "callback" (`stop_when`) or "caller" (`Tuner.stop`)."""
    compiled: bool
    seconds: float
    notes: tuple[str, ...]
    curve: tuple[Point, ...] = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints and summary.json holds."""
        return {name: value for name, value in vars(self).items() if name != "policy"} | {
            "folder": str(self.folder),
            "diagnosis": self.diagnosis and self.diagnosis.to_dict(),
            "settings": asdict(self.settings),
            "curve": [point._asdict() for point in self.curve],
        }

    @classmethod
    def from_dict(cls, summary: Mapping[str, Any], folder: Path, policy: Checkpoint) -> Run:
        typed = {
            "diagnosis": summary["diagnosis"] and Diagnosis.from_dict(summary["diagnosis"]),
            "settings": Recipe.from_dict(summary["settings"]),
            "notes": tuple(summary["notes"]),
            "curve": tuple(Point(**point) for point in summary["curve"]),
        }
        return cls(**{**summary, **typed, "folder": folder, "policy": policy})

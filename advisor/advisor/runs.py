"""A fine-tuning run's result, and the folder that holds it."""

import json
import os
import platform
from dataclasses import asdict, dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

from advisor.diagnosis import Diagnosis
from advisor_rl.checkpoints import Checkpoint, save_checkpoint
from advisor_rl.errors import InputError
from advisor_rl.recipe import Recipe

FORMAT_VERSION = 1

_PACKAGES = "o2o-advisor", "torch", "numpy", "scipy", "gymnasium", "gymnasium-robotics", "mujoco"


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


def require_unused(folder: Path) -> None:
    """Refuse an output folder before any work is done, unless it is new or empty."""
    try:
        if (folder / "settings.json").exists():
            raise InputError(f"{folder} already holds a run. Give --out a new folder.")
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise InputError(f"{folder} exists and is not an empty folder. Give --out a new one.")
        parent = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    except OSError as error:
        raise _unwritable(folder, error.strerror) from error
    if not parent.is_dir() or not os.access(parent, os.W_OK | os.X_OK):
        raise _unwritable(folder, f"{parent} is not a folder that you may write to")


class RunFolder:
    """Every file but the metrics is replaced in one step, so none is ever half written."""

    def __init__(self, path: Path, settings: dict[str, Any]) -> None:
        self.path = path
        require_unused(path)
        try:
            path.mkdir(parents=True, exist_ok=True)
            (path / "settings.json").touch(exist_ok=False)  # of two racing runs, one stops here
        except OSError as error:
            raise _unwritable(path, error.strerror) from error
        self.write("settings", {"format_version": FORMAT_VERSION, **settings})
        self.write("versions", _versions())

    def write(self, name: str, content: dict[str, Any]) -> None:
        partial = self.path / f".{name}.partial"
        partial.write_text(json.dumps(content, indent=2, default=repr) + "\n", encoding="utf-8")
        partial.replace(self.path / f"{name}.json")

    def log(self, event: str, step: int, **values: float) -> None:
        with (self.path / "metrics.jsonl").open("a", encoding="utf-8") as file:
            file.write(json.dumps({"event": event, "step": step, **values}) + "\n")

    def save(self, name: str, checkpoint: Checkpoint) -> None:
        save_checkpoint(checkpoint, self.path / f"{name}.safetensors")


def _unwritable(folder: Path, cause: str | None) -> InputError:
    return InputError(f"{folder} cannot be written ({cause}). Give --out another folder.")


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version(), "platform": platform.platform()}
    for name in _PACKAGES:
        for found in metadata.distributions(name=name):
            versions.setdefault(name, found.version)
    return versions

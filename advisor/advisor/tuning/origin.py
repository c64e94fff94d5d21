"""What stays the same from the first step of a run to the last, and is saved with it."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import torch

from advisor.tuning.plan import Plan
from advisor_rl.checkpoints import Checkpoint
from advisor_rl.data import Transitions
from advisor_rl.data.dataset import EnvRecord
from advisor_rl.errors import InputError
from advisor_rl.layout import Layout
from advisor_rl.recipe import Recipe
from advisor_rl.rollouts import Stream, episode_seeds
from advisor_rl.training.anchoring import Level
from advisor_rl.training.learner import Learner
from advisor_rl.training.precision import pick_precision
from advisor_rl.training.start import Start


@dataclass(frozen=True, kw_only=True)
class Origin:
    plan: Plan
    start: Start
    seed: int
    name: str
    """π0's."""
    starts_as_given: bool
    """Whether the learner's first actor is π0, and not a copy or a reset one."""
    diagnosis: str | None
    """As JSON."""
    cloned: bool = False
    """Whether the learner's first actor is a clone of the data."""
    level: Level | None = None
    """Of that first actor, where the recipe goes by it."""

    # The task
    record: EnvRecord | None
    layout: Layout
    low: np.ndarray
    """In the shape and the type of an action."""
    high: np.ndarray
    horizon: int
    simulator: bool
    slots: int

    def learner(
        self, offline: Transitions | int | None, device: torch.device, tensor_device: Any
    ) -> Learner:
        networks = self.start.actor.network.mlp, self.start.critic.mlp
        return Learner(
            self.start,
            self.plan.recipe,
            offline,
            steps=self.plan.steps,
            seed=episode_seeds(self.seed, Stream.AGENT, 1, start=1)[0],
            device=device,
            precision=pick_precision(self.plan.precision, device, *networks),
            slots=self.slots,
            tensor_device=tensor_device,
            level=self.level,
        )

    def described(self, checkpoint: Checkpoint) -> Checkpoint:
        """With the layout and the environment, so that it needs no option when it is loaded."""
        return replace(checkpoint, name=self.name, layout=self.layout, env=self.record)

    def dump(self) -> dict[str, Any]:
        return vars(self) | {"plan": asdict(self.plan)}

    @classmethod
    def restored(cls, saved: dict[str, Any]) -> Origin:
        plan = Plan(**saved["plan"] | {"recipe": Recipe.from_dict(saved["plan"]["recipe"])})
        origin = replace(cls(**saved), plan=plan, start=Start(*saved["start"]))
        return replace(origin, level=origin.level and Level(*origin.level))


def not_stored(name: str) -> Checkpoint:
    """In place of a π0 that is a function or a graph, which a run's folder cannot hold."""

    def refuse(observations: np.ndarray) -> np.ndarray:
        raise InputError(f"The run delivered {name} itself, which it does not hold. Load that.")

    return Checkpoint(refuse, name)

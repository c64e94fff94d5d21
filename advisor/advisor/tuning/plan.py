"""What the caller asks of a run, and the plan that follows from it for one task."""

import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

from advisor.folders import SAVE_EVERY, check_recording
from advisor.options import at_least
from advisor.recipes import changed, find_recipe
from advisor.runs import Point
from advisor_rl.envs import Task
from advisor_rl.errors import InputError
from advisor_rl.recipe import Recipe

CLOSING_EVALUATIONS = 5
"""The last policy's, one for each of three candidates, and the delivered policy's."""

_OPENING_EVALUATIONS = 2  # π0's, and that of the networks that replace it


@dataclass(frozen=True, kw_only=True)
class Training:
    """Each field is a keyword argument of `finetune`, `forecast` and `open_tuner`."""

    steps: int | None = None
    """Steps of the environment to learn from."""
    budget: int | None = None
    """The most steps in all, with those of the diagnosis and of every evaluation."""
    recipe: str | os.PathLike[str] | Recipe = "auto"
    """"auto" for the diagnosis's recommendation, a name, a TOML file or a `Recipe`."""
    update_ratio: int | None = None
    critics: int | None = None
    settings: Mapping[str, Any] | None = None
    """Any of the recipe's and the agent's, as in {"warmup_steps": 500, "actor_lr": 1e-4}."""

    eval_every: int | None = None
    eval_episodes: int | None = None
    """By default 20 evaluations of 10 episodes in a simulator, and 5 of 5 elsewhere."""
    floor: float | None = None
    on_floor: Literal["rollback", "stop"] = "rollback"
    """What follows an evaluation below `floor`, once one has reached it."""
    stop_when: Callable[[Point], bool] | None = None
    """Called after each evaluation. True ends training, and the best policy is delivered."""

    compile: bool | None = None
    """None compiles the update where the run is long enough to gain from it."""
    precision: str = "auto"
    save_every: float = SAVE_EVERY
    tensorboard: bool = False

    def __post_init__(self) -> None:
        for name in ("steps", "budget", "update_ratio", "critics", "eval_every", "eval_episodes"):
            object.__setattr__(self, name, at_least(1, name, getattr(self, name)))
        if self.steps is None and self.budget is None:
            raise InputError("The run has no length. Pass --steps or --budget.")
        if self.floor is not None and not math.isfinite(self.floor):
            raise InputError(f"--floor is {self.floor}. Give a finite return.")
        if self.on_floor not in ("rollback", "stop"):
            raise InputError(f"--on-floor is {self.on_floor}. Give rollback or stop.")
        check_recording(self.save_every, self.tensorboard)

    @classmethod
    def take(cls, options: dict[str, Any]) -> Training:
        """Move its fields out of `options`."""
        return cls(**{f.name: options.pop(f.name) for f in fields(cls) if f.name in options})

    @property
    def auto(self) -> bool:
        return self.recipe == "auto"

    def asked(self) -> dict[str, Any]:
        """Those that a command must be given to do the same."""
        given = {f.name: v for f in fields(self) if (v := getattr(self, f.name)) != f.default}
        return {"recipe": self.recipe} | given

    def resolved(self, recommended: str, steps: int) -> Recipe:
        sizes = {"update_ratio": self.update_ratio, "critics": self.critics}
        settings = {name: n for name, n in sizes.items() if n} | dict(self.settings or {})
        return changed(find_recipe(recommended if self.auto else self.recipe, steps), settings)

    def episodes_for(self, task: Task) -> int:
        return self.eval_episodes or (10 if task.simulator else 5)

    def steps_for(self, task: Task, diagnosis_episodes: int = 0, spent: int = 0) -> int:
        """At most. A budget that the evaluations and the diagnosis could use up is refused."""
        if self.budget is None:
            return self.steps or 0
        episodes = self.episodes_for(task)
        reserved = CLOSING_EVALUATIONS * episodes * task.horizon
        opening = max(diagnosis_episodes, episodes) + (_OPENING_EVALUATIONS - 1) * episodes
        if self.budget <= (needed := reserved + opening * task.horizon):
            raise InputError(
                f"The budget is {self.budget:,} steps, and choosing a policy can take {needed:,} "
                f"in episodes of {task.horizon:,}. Raise it, or lower --eval-episodes or --horizon."
            )
        return min(self.steps or self.budget, self.budget - reserved - spent)


@dataclass(frozen=True, kw_only=True)
class Plan:
    recipe: Recipe
    steps: int
    budget: int | None
    eval_every: int
    eval_episodes: int
    floor: float | None
    on_floor: str
    compile: bool | None
    precision: str
    save_every: float
    tensorboard: bool

    @classmethod
    def of(cls, training: Training, task: Task, recommended: str, slots: int, spent: int) -> Plan:
        """Evaluations lie at least two horizons of each slot apart, unless the caller sets them."""
        steps = training.steps_for(task, spent=spent)
        spacing = max(steps // (20 if task.simulator else 5), 2 * task.horizon * slots)
        plan = cls(**{field.name: getattr(training, field.name) for field in fields(cls)})
        return replace(
            plan,
            recipe=training.resolved(recommended, steps),
            steps=steps,
            eval_every=training.eval_every or spacing,
            eval_episodes=training.episodes_for(task),
        )

"""A dry run: what `finetune` would do, why, and about how long it would take."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from advisor.diagnosis import Diagnosis
from advisor.finetuning import prepared
from advisor.progress import Progress
from advisor.tuning.curve import Trial
from advisor.tuning.driving import play
from advisor.tuning.plan import CLOSING_EVALUATIONS, Training
from advisor.tuning.preparing import Preparation
from advisor_rl.data import Transitions
from advisor_rl.offline.cloning import Cloner
from advisor_rl.rollouts import Stream
from advisor_rl.training.learner import Learner

_TIMED_SECONDS = 1.0
_TIMED_STEPS = 200


@dataclass(frozen=True, kw_only=True)
class Forecast:
    diagnosis: Diagnosis | None
    recipe: str
    reason: str
    settings: dict[str, Any]
    """What the run's settings.json would hold."""
    learning_seconds: float
    """For the updates, from timing some on this machine."""
    environment_seconds: float | None
    """For the steps and evaluations. None where it may be a robot, which is not moved for this."""
    evaluation_steps: int
    """At most."""
    notes: tuple[str, ...]

    @property
    def seconds(self) -> float:
        return self.learning_seconds + (self.environment_seconds or 0.0)

    def to_dict(self) -> dict[str, Any]:
        """What `--dry-run --json` prints."""
        diagnosis = self.diagnosis and self.diagnosis.to_dict()
        return vars(self) | {"diagnosis": diagnosis, "seconds": self.seconds}


def forecast(checkpoint: Any, data: Any = None, env: Any = None, **options: Any) -> Forecast:
    """Take `finetune`'s arguments, diagnose as it does, and stop before the first step.

    It writes nothing, and `out` may be left out.
    """
    options.pop("out", None)
    training = Training.take(options)
    with prepared(checkpoint, data, env, training, options, rehearsal=True) as preparation:
        plan, diagnosis = preparation.origin.plan, preparation.diagnosis
        preparation.setting.options.on_progress(Progress("Timing"))
        evaluations = plan.steps // plan.eval_every + CLOSING_EVALUATIONS
        if preparation.tryouts:  # a clone that wins also gets a point on the curve
            evaluations += preparation.tryouts.evaluations + 1
        evaluation_steps = evaluations * plan.eval_episodes * preparation.origin.horizon
        if plan.budget is not None:
            evaluation_steps = min(evaluation_steps, plan.budget)
        reason = diagnosis.recommendation.reason if diagnosis and training.auto else "You chose it."
        return Forecast(
            diagnosis=diagnosis,
            recipe=plan.recipe.name,
            reason=reason,
            settings=preparation.settings(),
            environment_seconds=_environment_seconds(preparation, evaluations),
            learning_seconds=_tuning_seconds(preparation) + _cloning_seconds(preparation),
            evaluation_steps=evaluation_steps,
            notes=(*preparation.notes, *_caveats(preparation)),
        )


def _caveats(preparation: Preparation) -> Iterator[str]:
    recipe = preparation.origin.plan.recipe
    if recipe.replay == "generated":
        yield "The estimate leaves out generating the rows."
    if preparation.tryouts:
        yield (
            "The run first clones the data, which the estimate includes. If a clone plays better "
            f"than the policy, it goes on with new networks of 2 x {recipe.width} units, and with "
            "learning rates and a reward scale to suit them."
        )
    if recipe.anchored and not preparation.played:
        yield "The reward scale of new critics will also go by the policy's first episodes."


def _tuning_seconds(preparation: Preparation) -> float:
    """From updates on one blank step."""
    learner, origin = preparation.learner, preparation.origin
    states, actions = (np.zeros((origin.slots, n)) for n in (origin.layout.width, origin.low.size))
    flags = np.zeros(origin.slots, bool)
    learner.observe(Transitions(states, actions, np.zeros(origin.slots), states, flags, flags))
    return _update_seconds(learner) * learner.planned_updates / learner.recipe.update_ratio


def _cloning_seconds(preparation: Preparation) -> float:
    if (tryouts := preparation.tryouts) is None:
        return 0.0
    updates = len(tryouts.selections) * tryouts.plan.recipe.clone_updates
    return _update_seconds(tryouts.cloner(slice(None))) * updates


def _update_seconds(learner: Cloner | Learner) -> float:
    """Timed in pairs, as TD3's actor may move on every second update only."""
    for _ in range(2):
        learner.update()
    began, made = time.perf_counter(), 0
    while made % 2 or time.perf_counter() - began < _TIMED_SECONDS:
        learner.update()
        made += 1
    learner.metrics()  # waits for the device
    return (time.perf_counter() - began) / made


def _environment_seconds(preparation: Preparation, evaluations: int) -> float | None:
    setting, plan, learner = preparation.setting, preparation.origin.plan, preparation.learner
    if not setting.task.simulator:
        return None
    began = time.perf_counter()
    trial = Trial("initial", setting.checkpoint, Stream.DIAGNOSIS)
    play(trial, plan.eval_episodes, setting.task, setting.options)
    evaluating, envs = time.perf_counter() - began, setting.task.own_batch()
    began, observations = time.perf_counter(), envs.reset([0])
    for _ in range(_TIMED_STEPS):
        step = envs.step(learner.act(observations))
        observations = envs.reset([0]) if len(envs) == 1 and step.done[0] else step.observations
    stepping = (time.perf_counter() - began) / (_TIMED_STEPS * len(envs))
    return evaluations * evaluating + plan.steps * stepping

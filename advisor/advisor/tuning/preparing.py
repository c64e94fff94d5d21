"""From a setting and a plan to a run that is ready for its first step."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from advisor.acceleration import compile_again, compile_if_worthwhile
from advisor.diagnosis import Diagnosis
from advisor.folders import RunFolder
from advisor.options import Options
from advisor.progress import Progress, report_count
from advisor.setting import Setting
from advisor.tuning.course import Course, Standing
from advisor.tuning.curve import Curve, Trial
from advisor.tuning.driving import play
from advisor.tuning.origin import Origin
from advisor.tuning.plan import Plan, Training
from advisor.tuning.rows import stored_rows, surveyed_rows, trainable_rows, with_safe_fit
from advisor.tuning.surveying import level, survey
from advisor.tuning.tryouts import Tryouts, Winner, budget_objection
from advisor_rl.checkpoints import Checkpoint
from advisor_rl.data import Transitions
from advisor_rl.devices import pick_device
from advisor_rl.envs import Task
from advisor_rl.envs.observations import image_keys
from advisor_rl.errors import InputError
from advisor_rl.recipe import Recipe
from advisor_rl.rollouts import Episode, Stream, episode_seeds, returns_of, steps_of
from advisor_rl.training.distillation import distil
from advisor_rl.training.start import starting_point


class Preparation:
    """Building it does everything that can refuse the input, so a refusal leaves no folder."""

    def __init__(
        self,
        setting: Setting,
        training: Training,
        diagnosis: Diagnosis | None,
        played: Sequence[Episode],
        notes: Sequence[str],
        *,
        rehearsal: bool = False,
    ) -> None:
        """`played` give the curve its first point. A `rehearsal` makes no rows or clones."""
        self.setting, self.training, self.diagnosis = setting, training, diagnosis
        self.played, self.notes = played, list(notes)
        task, options = setting.task, setting.options
        slots = 1 if task.tensor_device is None else len(task.own_batch())
        advised = diagnosis.recommendation.recipe if diagnosis else ""
        plan = Plan.of(training, task, advised, slots, steps_of(played))
        _require_time_for(plan.recipe, plan.steps)
        rows = trainable_rows(setting, plan.recipe, diagnosis)
        check = diagnosis if played and options.data_return is None else None
        recipe = with_safe_fit(plan.recipe, rows, check, self.notes)
        plan = replace(plan, recipe=recipe)
        self.tryouts = self._tryouts(rows, plan, plays=rehearsal or bool(played))
        first = Winner(None, played)
        if self.tryouts and not rehearsal:
            first = self.tryouts.winner(played, self.notes)
        checkpoint, steps = self._trainable(first.clone or setting.checkpoint, recipe)
        self._spent = first.steps + steps
        resets_first = recipe.reset is not None and recipe.reset.at == 0
        (weights_seed,) = episode_seeds(options.seed, Stream.AGENT, 1)
        shown = surveyed_rows(rows, recipe, check, played=bool(played))
        surveyed = survey(setting, shown, first.episodes) if recipe.anchored else None
        origin = Origin(
            plan=plan,
            start=starting_point(checkpoint, recipe, task, weights_seed, surveyed),
            seed=options.seed,
            name=checkpoint.name,
            starts_as_given=checkpoint is setting.checkpoint and not resets_first,
            diagnosis=json.dumps(diagnosis.to_dict()) if diagnosis else None,
            cloned=first.clone is not None,
            level=level(diagnosis, first.episodes) if recipe.anchored else None,
            record=task.record,
            layout=task.layout,
            low=task.action_space.low,
            high=task.action_space.high,
            horizon=task.horizon,
            simulator=task.simulator,
            slots=slots,
        )
        offline = rows and stored_rows(rows, recipe, options, rehearsal=rehearsal)
        self.learner = learner = origin.learner(
            offline, pick_device(options.device), task.tensor_device
        )
        _require_time_for(learner.recipe, plan.steps)  # new critics lengthen the warm-up
        if recipe.reset and resets_first and not recipe.restarts:
            learner.reset(recipe.reset)
        compiled = compile_if_worthwhile(
            learner, learner.planned_updates, plan.compile, options.on_progress, self.notes
        )
        settled = {"recipe": learner.recipe, "compile": compiled, "precision": learner.precision}
        self.origin = replace(origin, plan=replace(plan, **settled))  # type: ignore[arg-type]

    def settings(self) -> dict[str, Any]:
        setting, start = self.setting, self.origin.start
        return {
            "checkpoint": setting.checkpoint.name,
            "data": setting.dataset and setting.dataset.name,
            "env": setting.task.name,
            "horizon": setting.task.horizon,
            "device": str(pick_device(setting.options.device)),
            **asdict(self.origin.plan),
            "agent": asdict(start.settings),
            "actor": asdict(start.actor.network.mlp),
            "critic": asdict(start.critic.mlp),
            "options": setting.options.recorded(),
        }

    @contextmanager
    def begun(self, folder: RunFolder, provenance: Mapping[str, Any]) -> Iterator[Course]:
        """The run in its new folder, saved for the first time."""
        options, origin = self.setting.options, self.origin
        initial, report = origin.described(self.setting.checkpoint), options.on_progress
        curve = Curve({"initial": initial}, steps_spent=self._spent)
        if initial.actor is None:  # it cannot be saved, so its part in the choice is played now
            trial = Trial("initial", initial, Stream.SELECTION)
            played = play(trial, origin.plan.eval_episodes, self.setting.task, options)
            curve.scores["initial"] = float(returns_of(played).mean())
            curve.steps_spent += steps_of(played)
        if self.diagnosis is not None:
            regime, advised = self.diagnosis.regime.title(), self.diagnosis.recommendation.recipe
            report(Progress("Diagnosis", detail=f"{regime}, so {advised} is advised", lasting=True))
        for note in self.notes:
            report(Progress("Note", detail=note, lasting=True))
        standing = Standing(self.notes, diagnosed=returns_of(self.played).tolist())
        curve.steps_spent += steps_of(self.played)
        with folder.created():
            calls = report, self.training.stop_when
            course = Course(origin, self.learner, curve, standing, folder, *calls)
            course.save()
            folder.begin(self.settings() | dict(provenance))
            _open_records(course)
            yield course

    def _trainable(self, checkpoint: Checkpoint, recipe: Recipe) -> tuple[Checkpoint, int]:
        """A policy that is no actor of ours is distilled into one, which costs so many steps."""
        if checkpoint.actor is not None or recipe.restarts:
            return checkpoint, 0
        task, options = self.setting.task, self.setting.options
        counting = partial(report_count, options.on_progress, "Distilling the policy")
        actor, steps = distil(
            checkpoint.policy, task, self.played, recipe.hidden, options.seed, counting
        )
        return replace(checkpoint, policy=actor, critic=None), steps

    def _tryouts(self, rows: Transitions | None, plan: Plan, *, plays: bool) -> Tryouts | None:
        """Where the recipe asks for them and they cannot be held, a note says why."""
        if rows is None or not plan.recipe.clone_updates or plan.recipe.restarts:
            return None
        if not plays:
            self.notes.append("The data is not cloned, since a tuner plays no episode by itself.")
        elif objection := budget_objection(self.setting.task, plan, steps_of(self.played)):
            self.notes.append(objection)
        else:
            return Tryouts(self.setting, rows, plan)
        return None


def restored(
    saved: dict[str, Any], folder: RunFolder, options: Options, stop_when: Any, tensor_device: Any
) -> Course:
    """The run as it was last saved."""
    report = options.on_progress
    with folder.restoring():
        origin = Origin.restored(saved["origin"])
    learner = origin.learner(saved["offline"], pick_device(options.device), tensor_device)
    with folder.restoring():
        course = Course.restored(saved, origin, learner, folder, report, stop_when)
    if origin.plan.compile:
        compile_again(learner, report, course.standing.notes)
    _open_records(course)
    return course


def refuse_images(task: Task) -> None:
    if images := [key for key in image_keys(task.observation_space) if key in task.layout.keys]:
        raise InputError(
            f"{task.name} gives images ({images[0] or 'its observation'}), and training takes "
            "state vectors only. Wrap it in a frozen encoder, or pass --observation-keys."
        )


def require_data(training: Training, data: Any) -> None:
    """It reads the recipe too, so that a mistake in it costs no episode."""
    recipe = training.resolved("anchored-replay", training.steps or training.budget or 0)
    clones = recipe.clone_updates and not training.auto
    if (recipe.replay != "none" or clones) and data is None:
        subject = "--auto" if training.auto else "The recipe"
        raise InputError(f"{subject} needs the dataset. Pass --data.")


def _open_records(course: Course) -> None:
    origin, folder = course.origin, course.folder
    if origin.diagnosis is not None:
        folder.write("diagnosis", json.loads(origin.diagnosis))
    if origin.plan.tensorboard:
        folder.mirror_to_tensorboard(course.learner.step)
    course.open()


def _require_time_for(recipe: Recipe, steps: int) -> None:
    """Refuse a run that would end before its warm-up does, or before its first reset."""
    needed, cause = recipe.warmup_steps, f"warms up for {recipe.warmup_steps:,} steps"
    if recipe.reset and recipe.reset.at:
        needed += recipe.reset.at + 1
        cause += f" and resets {recipe.reset.at:,} later"
    if steps < needed:
        raise InputError(
            f"The recipe {recipe.name} {cause}, but the run has {steps:,}. "
            "Raise --steps or --budget."
        )

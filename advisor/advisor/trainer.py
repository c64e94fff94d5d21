"""Running one recipe: the learner, its evaluations and the run folder."""

import statistics
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from advisor.curve import Curve
from advisor.diagnosis import Diagnosis
from advisor.progress import OnProgress, Progress
from advisor.runs import Run, RunFolder
from advisor.setting import Setting
from advisor_evaluation import decompose
from advisor_rl.checkpoints import Checkpoint
from advisor_rl.data import Transitions
from advisor_rl.devices import pick_device
from advisor_rl.errors import EnvError, InputError
from advisor_rl.recipe import Recipe
from advisor_rl.rollouts import Episode, Stream, episode_seeds
from advisor_rl.training.analysis import Analysis
from advisor_rl.training.distillation import distil
from advisor_rl.training.generation import generate
from advisor_rl.training.learner import Learner
from advisor_rl.training.loop import train
from advisor_rl.training.start import starting_point

COMPILE_FROM = 5_000
"""Updates from which compiling repays its time."""

_REPORT_EVERY = 50
_LOG_EVERY = 250


@dataclass(frozen=True)
class Plan:
    recipe: Recipe
    steps: int
    eval_every: int
    eval_episodes: int
    compile: bool | None


def compile_if_worthwhile(
    learner: Learner, updates: int, wanted: bool | None, report: OnProgress, notes: list[str]
) -> bool:
    """Whether the update is now compiled. A failure is an error only where it was asked for."""
    if wanted is False or (wanted is None and updates < COMPILE_FROM):
        return False
    report(Progress("Compiling the update", detail="slow the first time only"))
    try:
        learner.compile()
    except Exception as error:  # torch reports a missing toolchain in many ways
        cause = str(error).strip().splitlines()[0] if str(error).strip() else repr(error)
        if wanted:
            raise InputError(
                f"The update cannot be compiled ({cause}). "
                "Install a C++ compiler and Python's headers, or pass --no-compile."
            ) from error
        notes.append(f"The update ran eagerly, as it could not be compiled ({cause}).")
        return False
    return True


def _require_time_for(recipe: Recipe, steps: int) -> None:
    """Refuse a run that would end before its warm-up does, or before its first reset."""
    needed, cause = recipe.warmup_steps, f"warms up for {recipe.warmup_steps:,} steps"
    if recipe.reset and recipe.reset.at:
        needed += recipe.reset.at + 1
        cause += f" and resets {recipe.reset.at:,} later"
    if steps < needed:
        raise InputError(
            f"The recipe {recipe.name} {cause}, but the run has {steps:,}. Raise --steps."
        )


class Trainer:
    """Building it does everything that can refuse the input, so a refusal leaves no folder."""

    def __init__(
        self, setting: Setting, plan: Plan, played: Sequence[Episode], notes: Sequence[str]
    ) -> None:
        """`played` are the episodes of π0 that give the curve its first point."""
        self._setting, self._plan, self._played, self._notes = setting, plan, played, list(notes)
        self._report = setting.options.on_progress
        checkpoint, task, recipe = setting.checkpoint, setting.task, plan.recipe
        offline = self._offline()
        self._distillation_steps = 0
        if checkpoint.actor is None and not recipe.restarts:
            actor, self._distillation_steps = distil(
                checkpoint.policy,
                task,
                played,
                setting.options.seed,
                lambda done, total: self._report(Progress("Distilling the policy", done, total)),
            )
            checkpoint = replace(checkpoint, policy=actor, critic=None)
        weights_seed, noise_seed = episode_seeds(setting.options.seed, Stream.AGENT, 2)
        self._learner = Learner(
            starting_point(checkpoint, recipe, task, weights_seed),
            recipe,
            offline,
            steps=plan.steps,
            seed=noise_seed,
            device=pick_device(setting.options.device),
        )
        _require_time_for(self._learner.recipe, plan.steps)
        self._compiled = compile_if_worthwhile(
            self._learner, self._learner.planned_updates, plan.compile, self._report, self._notes
        )

    def run(self, out: Path, diagnosis: Diagnosis | None, began: float) -> Run:
        setting, plan, recipe = self._setting, self._plan, self._learner.recipe
        folder = RunFolder(out, self._settings())
        if diagnosis is not None:
            folder.write("diagnosis", diagnosis.to_dict())
            found = f"{diagnosis.regime.title()}, so {diagnosis.recommendation.recipe} is advised"
            self._report(Progress("Diagnosis", detail=found, lasting=True))
        for note in self._notes:
            self._report(Progress("Note", detail=note, lasting=True))
        curve = Curve(setting, folder, plan.eval_episodes)
        initial = curve.add(0, self._described(setting.checkpoint), self._played)
        if recipe.restarts:
            curve.add(0, self._current())
        elif setting.checkpoint.actor is None:
            clone = curve.add(0, self._current())
            self._note(
                f"The policy was distilled into a network that scores {clone.mean:,.1f}, "
                f"against its own {initial.mean:,.1f}. Fine-tuning starts from that network."
            )
        if recipe.reset and recipe.reset.at == 0 and not recipe.restarts:
            self._learner.reset(recipe.reset)
            curve.add(0, self._current())
        try:
            self._train(curve, folder)
        except (KeyboardInterrupt, EnvError) as stop:
            curve.keep("last", self._current())
            stop.add_note(f"A new run can start from {out / 'last.safetensors'}.")
            raise
        name, policy, delivered_return = curve.deliver()
        dataset_mean = diagnosis.dataset.mean if diagnosis else None
        terms = decompose([point.mean for point in curve.points], dataset_mean)
        run = Run(
            folder=out,
            policy=policy,
            diagnosis=diagnosis,
            recipe=recipe.name,
            settings=recipe,
            steps=plan.steps,
            initial_return=initial.mean,
            final_return=curve.points[-1].mean,
            best_return=terms.best,
            delivered_return=delivered_return,
            delivered=name,
            prior=terms.prior,
            stability=terms.stability,
            plasticity=terms.plasticity,
            evaluation_noise=statistics.mean(p.standard_error for p in curve.points),
            evaluation_steps=curve.steps_spent + self._distillation_steps,
            compiled=self._compiled,
            seconds=time.perf_counter() - began,
            notes=tuple(self._notes),
            curve=tuple(curve.points),
        )
        folder.write("summary", run.to_dict())
        return run

    def _train(self, curve: Curve, folder: RunFolder) -> None:
        plan, learner, due = self._plan, self._learner, False
        analysis = Analysis(learner)
        if before := analysis.measure():
            folder.log("update", 0, **before)
        ticks = train(
            learner,
            self._setting.task,
            plan.steps,
            self._setting.options.seed,
            lambda done, total: self._report(Progress("Fitting the critics", done, total)),
        )
        for tick in ticks:
            last = tick.step == plan.steps
            if tick.episode_return is not None:
                folder.log("episode", tick.step, episode_return=tick.episode_return)
            if last or (tick.learning and tick.step % _LOG_EVERY == 0):
                measured = analysis.measure()
                folder.log("update", tick.step, **learner.metrics(), **measured)
                if sentence := analysis.divergence(measured):
                    self._note(f"Step {tick.step:,}: {sentence}")
            due = due or tick.was_reset or (tick.learning and tick.step % plan.eval_every == 0)
            if last or (due and tick.env_free):
                learner.metrics()  # raises rather than let a diverged policy be saved
                curve.add(tick.step, self._current())
                due = False
            if last or tick.step % _REPORT_EVERY == 0:
                stage = "Fine-tuning" if tick.learning else "Warming up"
                total = plan.steps if tick.learning else learner.recipe.warmup_steps
                detail = f"{learner.recipe.name}, return {curve.points[-1].mean:,.1f}"
                self._report(Progress(stage, tick.step, total, detail))

    def _offline(self) -> Transitions | None:
        """The rows to replay. A recipe that replays none keeps a few for the analysis alone."""
        dataset, task, recipe = self._setting.dataset, self._setting.task, self._plan.recipe
        if dataset is None:
            return None
        try:
            rows = dataset.transitions(task.horizon)
        except InputError:
            if recipe.replay == "none":
                return None
            raise
        rows = rows._replace(actions=rows.actions.clip(task.low, task.high))
        (seed,) = episode_seeds(self._setting.options.seed, Stream.AGENT, 1, start=2)
        if recipe.replay == "none":
            return rows.taking(np.random.default_rng(seed).integers(len(rows.rewards), size=1024))
        if recipe.replay == "generated":
            device = pick_device(self._setting.options.device)
            return generate(
                rows,
                seed=seed,
                device=device,
                on_progress=lambda stage, done, total: self._report(Progress(stage, done, total)),
            )
        return rows

    def _note(self, text: str) -> None:
        """Show it now, and keep it for the summary."""
        self._notes.append(text)
        self._report(Progress("Note", detail=text, lasting=True))

    def _current(self) -> Checkpoint:
        return self._described(self._learner.checkpoint())

    def _described(self, checkpoint: Checkpoint) -> Checkpoint:
        """With the layout and the environment, so that it needs no option when it is loaded."""
        task = self._setting.task
        return replace(
            checkpoint, name=self._setting.checkpoint.name, layout=task.layout, env=task.record
        )

    def _settings(self) -> dict[str, Any]:
        setting, learner = self._setting, self._learner
        return {
            "checkpoint": setting.checkpoint.name,
            "data": setting.dataset and setting.dataset.name,
            "env": setting.task.name,
            "horizon": setting.task.horizon,
            "device": str(pick_device(setting.options.device)),
            **asdict(replace(self._plan, recipe=learner.recipe, compile=self._compiled)),
            "agent": asdict(learner.start.settings),
            "actor": asdict(learner.start.actor.network.mlp),
            "critic": asdict(learner.start.critic.mlp),
            "options": setting.options.recorded(),
        }

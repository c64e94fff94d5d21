"""A pretraining run as it goes: its updates, log and saves, and its result."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch

from advisor.acceleration import compile_again
from advisor.folders import RunFolder
from advisor.interrupts import Interrupts
from advisor.options import Options
from advisor.progress import Progress
from advisor.tuning.course import LOG_EVERY
from advisor_rl.checkpoints import Checkpoint, load_checkpoint
from advisor_rl.devices import pick_device
from advisor_rl.envs import Task
from advisor_rl.errors import AdvisorError
from advisor_rl.offline.cloning import Cloner
from advisor_rl.offline.learners import RECIPE
from advisor_rl.rollouts import Stream, episode_seeds, returns_of, roll_out
from advisor_rl.training.analysis import Analysis
from advisor_rl.training.learner import Learner
from advisor_rl.training.precision import Precision
from advisor_rl.training.start import Start

_EPISODES = 10


@dataclass(frozen=True, kw_only=True)
class Pretrained:
    folder: Path
    policy: Checkpoint
    method: str
    preset: str
    steps: int
    final_return: float | None
    """The last policy's mean return, or None without a simulator."""
    compiled: bool
    seconds: float
    notes: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints and summary.json holds."""
        content = {name: value for name, value in vars(self).items() if name != "policy"}
        return content | {"folder": str(self.folder)}

    @classmethod
    def from_dict(cls, summary: Mapping[str, Any], folder: Path, policy: Checkpoint) -> Pretrained:
        return cls(
            **{**summary, "notes": tuple(summary["notes"]), "folder": folder, "policy": policy}
        )


class OfflinePlan(NamedTuple):
    """A pretraining's plan. Saves hold it by position, so the fields keep their order."""

    method: str
    preset: str
    steps: int
    compiled: bool
    precision: Precision
    save_every: float
    tensorboard: bool


class OfflineRun:
    def __init__(
        self,
        plan: OfflinePlan,
        learner: Cloner | Learner,
        start: Checkpoint,
        notes: list[str],
        folder: RunFolder,
        task: Task | None,
        options: Options,
    ) -> None:
        self._plan, self._learner, self._start, self._notes = plan, learner, start, notes
        self._folder, self._options = folder, options
        self._task = task if task and task.simulator else None
        self._analysis = Analysis(learner) if isinstance(learner, Learner) else None

    @classmethod
    def restored(
        cls, saved: dict[str, Any], folder: RunFolder, task: Task | None, options: Options
    ) -> OfflineRun:
        plan, start, notes = OfflinePlan(*saved["plan"]), saved["start"], list(saved["notes"])
        device, size, precision = pick_device(options.device), saved["rows"], plan.precision
        learner: Cloner | Learner
        if start.critic is None:
            learner = Cloner(start.actor, size, plan.steps, torch.Generator(), device, precision)
        else:
            networks = Start(start.actor, start.critic, saved["agent"], False)
            learner = Learner(networks, RECIPE, size, steps=0, device=device, precision=precision)
        with folder.restoring():
            learner.restore(saved["learner"])
            folder.rewind(saved, learner.table)
        if plan.compiled:
            compile_again(learner, options.on_progress, notes)
        if saved["task"] and not task:
            notes.append("It was resumed without --env, so the policy has no score.")
        run = cls(plan, learner, start, notes, folder, task, options)
        if run._analysis:
            run._analysis.restore(saved["analysis"])
        return run

    def save(self) -> None:
        learner, task = self._learner, self._task
        state = {
            "plan": self._plan,
            "start": self._start,
            "agent": learner.start.settings if isinstance(learner, Learner) else None,
            "rows": learner.table.fixed,
            "learner": learner.dump(),
            "analysis": self._analysis and self._analysis.dump(),
            "notes": self._notes,
            "task": task
            and {
                name: getattr(task, name)
                for name in ("record", "layout", "low", "high", "horizon", "simulator")
            },
        }
        self._folder.save(state, learner.table, learner.table.fixed)
        if learner.updated:
            kept = {name: getattr(self._start, name) for name in ("layout", "env", "facts")}
            self._folder.keep("policy", replace(learner.checkpoint(), **kept))

    def finish(self) -> Pretrained:
        plan, folder, interrupts = self._plan, self._folder, Interrupts()
        if plan.tensorboard:
            folder.mirror_to_tensorboard(self._learner.updated)
        with interrupts.handled():
            try:
                self._train(interrupts)
                policy = load_checkpoint(folder.path)
                score = self._score(policy)
            except BaseException as error:
                error.add_note(folder.how_to_resume(self._options.env))
                raise
        result = Pretrained(
            folder=folder.path,
            policy=policy,
            method=plan.method,
            preset=plan.preset,
            steps=plan.steps,
            final_return=score,
            compiled=plan.compiled,
            seconds=folder.seconds,
            notes=tuple(self._notes),
        )
        return replace(result, notes=result.notes + folder.finish(result.to_dict()))

    def _train(self, interrupts: Interrupts) -> None:
        learner, plan, report = self._learner, self._plan, self._options.on_progress
        whole, shown = True, len(self._notes)
        try:
            while learner.updated < plan.steps:
                with interrupts:
                    whole = False
                    learner.update()
                    step = learner.updated
                    if logs := step % LOG_EVERY == 0 or step in (1, plan.steps):
                        self._log(step)
                    if self._folder.unsaved_seconds >= plan.save_every:
                        self.save()
                    whole = True
                if logs:
                    report(Progress("Pretraining", step, plan.steps))
                    for note in self._notes[shown:]:
                        report(Progress("Note", detail=note, lasting=True))
                    shown = len(self._notes)
        except BaseException:
            if whole:
                with suppress(AdvisorError, OSError), interrupts:  # the last save then stands
                    self.save()
            raise
        with interrupts:
            self.save()

    def _log(self, step: int) -> None:
        measured = self._analysis.measure() if self._analysis else {}
        self._folder.log("update", step, **self._learner.metrics(), **measured)
        if self._analysis and (sentence := self._analysis.divergence(measured)):
            self._notes.append(f"Step {step:,}: {sentence}")

    def _score(self, policy: Checkpoint) -> float | None:
        """On the start states that a diagnosis would use."""
        if self._task is None:
            return None
        options = self._options
        options.on_progress(Progress("Rolling out"))
        seeds = episode_seeds(options.seed, Stream.DIAGNOSIS, options.episodes or _EPISODES)
        played = roll_out(policy.policy, self._task, seeds, parallel=options.parallel_envs)
        return float(returns_of(played).mean())

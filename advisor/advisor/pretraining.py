"""Pretraining: a first policy from a dataset alone, saved as a checkpoint."""

import os
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from advisor import comparability
from advisor.finetuning import refuse_images
from advisor.inputs import dataset_from
from advisor.options import Options, at_least
from advisor.progress import Progress
from advisor.runs import RunFolder, require_unused
from advisor.setting import open_data_task
from advisor.trainer import compile_if_worthwhile
from advisor_rl.actor import ActionScale, Head
from advisor_rl.checkpoints import Checkpoint, facts, load_checkpoint
from advisor_rl.data import Dataset
from advisor_rl.devices import pick_device
from advisor_rl.envs import Task
from advisor_rl.errors import InputError
from advisor_rl.offline.cloning import Cloner, fresh_actor
from advisor_rl.offline.learners import offline_learner
from advisor_rl.offline.presets import PRESETS, Preset, domain_of
from advisor_rl.rollouts import Stream, episode_seeds, returns_of, roll_out
from advisor_rl.training.analysis import Analysis
from advisor_rl.training.learner import Learner

MAX_LAYERS, MAX_WIDTH = 16, 8192

_EPISODES = 10
_LOG_EVERY = 250
_SAVE_EVERY = 5_000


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


def pretrain(
    method: str,
    data: Any,
    env: Any = None,
    *,
    steps: int,
    out: str | os.PathLike[str],
    preset: str | None = None,
    hidden: Sequence[int] | None = None,
    critics: int | None = None,
    compile: bool | None = None,
    **options: Any,
) -> Pretrained:
    """Train a policy on `data` for `steps` updates. The new folder `out` is then a checkpoint.

    Args:
        method: "bc", "calql" or "rebrac".
        data, **options: as for `diagnose`.
        env: gives the actions' bounds and, if it is a simulator, the final score.
        preset: "default", "locomotion", "maze", "adroit" or "kitchen". None goes by the
            environment's id.
        hidden: the widths of the actor's and the critics' layers, in place of the preset's.
        critics: the ensemble's size, by default 2.
        compile: None compiles the update where the run is long enough to gain from it.
    """
    began, folder = time.perf_counter(), Path(out)
    steps, critics = at_least(1, "steps", steps), at_least(1, "critics", critics)
    if method not in ("bc", *PRESETS):
        raise InputError(f"There is no method {method}. There are: bc, {', '.join(PRESETS)}.")
    if method == "bc" and critics:
        raise InputError("bc trains no critic. Leave out --critics, or give it to finetune.")
    require_unused(folder)
    given, notes = Options(env=env, **options), list[str]()
    given.on_progress(Progress("Loading"))
    with torch.inference_mode(False), ExitStack() as stack:
        dataset, task = _open(dataset_from(data, given), given, stack, notes)
        record = task.record if task else dataset.env
        domain = domain_of(record.id if record else None, preset)
        sized = _sized(PRESETS["calql" if method == "bc" else method][domain], hidden)
        learner: Cloner | Learner
        if method == "bc":
            learner, compiled = _cloner(sized, dataset, task, steps, given, notes), False
        else:
            learner = _learner(sized, dataset, task, critics or 2, given, notes)
            compiled = compile_if_worthwhile(learner, steps, compile, given.on_progress, notes)
        start = replace(learner.checkpoint(), layout=dataset.layout, env=record)
        start = facts.described(start, "pretraining")
        plan = {"method": method, "preset": domain, "steps": steps, "compiled": compiled}
        files = RunFolder(folder, plan | _settings(start, dataset, task, given))
        for note in notes:
            given.on_progress(Progress("Note", detail=note, lasting=True))
        _train(learner, start, steps, files, given, notes)
        policy = load_checkpoint(folder)
        result = Pretrained(
            folder=folder,
            policy=policy,
            method=method,
            preset=domain,
            steps=steps,
            final_return=_score(policy, task, given) if task and task.simulator else None,
            compiled=compiled,
            seconds=time.perf_counter() - began,
            notes=tuple(notes),
        )
    files.write("summary", result.to_dict())
    return result


def _open(
    dataset: Dataset, options: Options, stack: ExitStack, notes: list[str]
) -> tuple[Dataset, Task | None]:
    """An environment that only the dataset names need not be installed."""
    notes += dataset.notes
    try:
        if options.env is None and comparability.environment_of(dataset) is None:
            return dataset, None
        dataset, task = stack.enter_context(open_data_task(dataset, options))
    except InputError as error:
        if options.env is not None:
            raise
        notes.append(f"The dataset's environment is left out. {error}")
        return dataset, None
    refuse_images(task)
    return dataset, task


def _sized(preset: Preset, hidden: Sequence[int] | None) -> Preset:
    if hidden is None:
        return preset
    widths = tuple(at_least(1, "hidden", width) for width in hidden)
    if not 1 <= len(widths) <= MAX_LAYERS or max(widths) > MAX_WIDTH:
        raise InputError(f"Give --hidden 1 to {MAX_LAYERS} widths of at most {MAX_WIDTH}.")
    return replace(preset, actor_hidden=widths, critic_hidden=widths)


def _cloner(
    preset: Preset,
    dataset: Dataset,
    task: Task | None,
    steps: int,
    options: Options,
    notes: list[str],
) -> Cloner:
    usable = dataset.finite_rows()
    if not usable.any():
        raise InputError(f"Every step of {dataset.name} holds NaN or infinity. Repair the log.")
    observations, actions = dataset.observations[usable], dataset.actions[usable]
    scale, generator = _action_scale(actions, task, notes), _generator(options)
    actor = fresh_actor(observations, scale, preset.actor_hidden, Head("clip"), generator)
    return Cloner(actor, observations, actions, steps, generator, pick_device(options.device))


def _learner(
    preset: Preset,
    dataset: Dataset,
    task: Task | None,
    critics: int,
    options: Options,
    notes: list[str],
) -> Learner:
    limited = task is not None and task.horizon_source != "none"
    rows = dataset.transitions(task.horizon if task and limited else options.horizon)
    if not rows.rewards.any():
        raise InputError(
            f"Every reward in {dataset.name} is zero, so there are no values to learn. Compute "
            "them with --reward module:function, or use bc."
        )
    if preset.suits is None or not preset.suits(rows):
        preset = preset.scaled_to(rows.rewards)
        if preset.suits is not None:
            notes.append(
                "The preset's reward transform was published for other rewards than these, so "
                f"they are multiplied by {preset.settings.reward_scale:.3g} and not shifted."
            )
    scale, device = _action_scale(rows.actions, task, notes), pick_device(options.device)
    generator = _generator(options)
    return offline_learner(preset, rows, scale, critics=critics, generator=generator, device=device)


def _action_scale(actions: np.ndarray, task: Task | None, notes: list[str]) -> ActionScale:
    logged = np.array([actions.min(axis=0), actions.max(axis=0)])
    declared = np.array([task.low, task.high]) if task else np.full(logged.shape, np.inf)
    if not np.isfinite(declared).all():
        cause = f"{task.name}'s actions are unbounded" if task else "There is no environment"
        notes.append(f"{cause}, so the policy keeps to the range of the logged actions.")
    return ActionScale.between(*np.where(np.isfinite(declared), declared, logged))


def _generator(options: Options) -> torch.Generator:
    return torch.Generator().manual_seed(episode_seeds(options.seed, Stream.AGENT, 1)[0])


def _train(
    learner: Cloner | Learner,
    start: Checkpoint,
    steps: int,
    folder: RunFolder,
    options: Options,
    notes: list[str],
) -> None:
    def save() -> None:
        learner.metrics()  # raises rather than let a diverged policy be saved
        now = learner.checkpoint()
        folder.save("policy", replace(now, layout=start.layout, env=start.env, facts=start.facts))

    analysis = Analysis(learner) if isinstance(learner, Learner) else None
    try:
        for step in range(1, steps + 1):
            learner.update()
            if step % _SAVE_EVERY == 0 or step == steps:
                save()
            if step % _LOG_EVERY == 0 or step in (1, steps):
                measured = analysis.measure() if analysis else {}
                folder.log("update", step, **learner.metrics(), **measured)
                options.on_progress(Progress("Pretraining", step, steps))
                if analysis and (sentence := analysis.divergence(measured)):
                    notes.append(f"Step {step:,}: {sentence}")
                    options.on_progress(Progress("Note", detail=notes[-1], lasting=True))
    except KeyboardInterrupt as stop:
        save()
        stop.add_note(f"The policy so far is saved in {folder.path}.")
        raise


def _score(policy: Checkpoint, task: Task, options: Options) -> float:
    """On the start states that a diagnosis would use."""
    options.on_progress(Progress("Rolling out"))
    seeds = episode_seeds(options.seed, Stream.DIAGNOSIS, options.episodes or _EPISODES)
    played = roll_out(policy.policy, task, seeds, parallel=options.parallel_envs)
    return float(returns_of(played).mean())


def _settings(
    start: Checkpoint, dataset: Dataset, task: Task | None, options: Options
) -> dict[str, Any]:
    return {
        "data": dataset.name,
        "env": task and task.name,
        "device": str(pick_device(options.device)),
        "agent": start.critic and asdict(start.settings),
        "actor": start.actor and asdict(start.actor.network.mlp),
        "critic": start.critic and asdict(start.critic.mlp),
        "options": options.recorded(),
    }

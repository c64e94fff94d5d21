"""Pretraining: a first policy from a dataset alone, saved as a checkpoint."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from advisor import comparability, provenance
from advisor.acceleration import compile_if_worthwhile
from advisor.folders import SAVE_EVERY, RunFolder, check_recording, require_unused
from advisor.inputs import dataset_from
from advisor.offline_run import OfflinePlan, OfflineRun, Pretrained
from advisor.options import Options, at_least
from advisor.progress import Progress
from advisor.recipes import pretraining_settings
from advisor.setting import open_data_task
from advisor.tuning.preparing import refuse_images
from advisor_rl.actor import ActionScale, Head
from advisor_rl.checkpoints import Checkpoint, facts
from advisor_rl.data import Dataset
from advisor_rl.devices import pick_device
from advisor_rl.envs import Task
from advisor_rl.errors import InputError
from advisor_rl.offline.cloning import Cloner, fresh_actor
from advisor_rl.offline.learners import offline_learner
from advisor_rl.offline.presets import PRESETS, Preset, domain_of
from advisor_rl.recipe import MAX_WIDTH
from advisor_rl.rollouts import Stream, episode_seeds
from advisor_rl.training.learner import Learner
from advisor_rl.training.precision import pick_precision

MAX_LAYERS = 16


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
    settings: Mapping[str, Any] | None = None,
    compile: bool | None = None,
    precision: str = "auto",
    save_every: float = SAVE_EVERY,
    tensorboard: bool = False,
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
        settings: any of the agent's, in place of the preset's, as in {"actor_lr": 1e-4}.
        compile, precision, save_every, tensorboard: as for `finetune`.
    """
    folder = RunFolder(Path(out))
    steps, critics = at_least(1, "steps", steps), at_least(1, "critics", critics)
    if method not in ("bc", *PRESETS):
        raise InputError(f"There is no method {method}. There are: bc, {', '.join(PRESETS)}.")
    if method == "bc" and critics:
        raise InputError("bc trains no critic. Leave out --critics, or give it to finetune.")
    if method == "bc" and settings:
        raise InputError("bc has no agent settings. Leave out --set.")
    check_recording(save_every, tensorboard)
    require_unused(folder.path)
    given, notes = Options(env=env, **options), list[str]()
    given.on_progress(Progress("Loading"))
    with torch.inference_mode(False), ExitStack() as stack:
        dataset, task = _open(dataset_from(data, given), given, stack, notes)
        record = task.record if task else dataset.env
        domain = domain_of(record.id if record else None, preset)
        sized = _sized(PRESETS["calql" if method == "bc" else method][domain], hidden)
        learner: Cloner | Learner
        if method == "bc":
            learner = _cloner(sized, dataset, task, steps, precision, given, notes)
        else:
            learner = _learner(
                sized, dataset, task, critics or 2, settings, precision, given, notes
            )
        compiled = compile_if_worthwhile(learner, steps, compile, given.on_progress, notes)
        start = replace(learner.checkpoint(), layout=dataset.layout, env=record)
        start = facts.described(start, "pretraining")
        plan = OfflinePlan(
            method, domain, steps, compiled, learner.precision, save_every, tensorboard
        )
        asked = {"data": data, "env": env, **options, "steps": steps, "preset": preset}
        asked |= {"hidden": hidden, "critics": critics, "settings": settings, "compile": compile}
        asked |= {
            "precision": None if precision == "auto" else precision,
            "save_every": None if save_every == SAVE_EVERY else save_every,
            "tensorboard": tensorboard,
            "out": out,
        }
        records = {
            "files": provenance.fingerprints(data=data),
            "command": provenance.command(["pretrain", method], asked),
        }
        for note in notes:
            given.on_progress(Progress("Note", detail=note, lasting=True))
        with folder.created():
            run = OfflineRun(plan, learner, start, notes, folder, task, given)
            run.save()
            folder.begin(plan._asdict() | _settings(start, dataset, task, given) | records)
            return run.finish()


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
    precision: str,
    options: Options,
    notes: list[str],
) -> Cloner:
    usable = dataset.finite_rows()
    if not usable.any():
        raise InputError(f"Every step of {dataset.name} holds NaN or infinity. Repair the log.")
    observations, actions = dataset.observations[usable], dataset.actions[usable]
    scale, generator = _action_scale(actions, task, notes), _generator(options)
    actor = fresh_actor(observations, scale, preset.actor_hidden, Head("clip"), generator)
    device = pick_device(options.device)
    chosen = pick_precision(precision, device, actor.network.mlp)
    return Cloner(actor, (observations, actions), steps, generator, device, chosen)


def _learner(
    preset: Preset,
    dataset: Dataset,
    task: Task | None,
    critics: int,
    settings: Mapping[str, Any] | None,
    precision: str,
    options: Options,
    notes: list[str],
) -> Learner:
    rows = dataset.transitions((task and task.time_limit) or options.horizon)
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
    asked = pretraining_settings(settings or {})
    preset = replace(preset, settings=replace(preset.settings, **asked))
    scale, device = _action_scale(rows.actions, task, notes), pick_device(options.device)
    generator = _generator(options)
    return offline_learner(
        preset,
        rows,
        scale,
        critics=critics,
        generator=generator,
        device=device,
        precision=precision,
    )


def _action_scale(actions: np.ndarray, task: Task | None, notes: list[str]) -> ActionScale:
    logged = np.array([actions.min(axis=0), actions.max(axis=0)])
    declared = np.array([task.low, task.high]) if task else np.full(logged.shape, np.inf)
    if not np.isfinite(declared).all():
        cause = f"{task.name}'s actions are unbounded" if task else "There is no environment"
        notes.append(f"{cause}, so the policy keeps to the range of the logged actions.")
    return ActionScale.between(*np.where(np.isfinite(declared), declared, logged))


def _generator(options: Options) -> torch.Generator:
    return torch.Generator().manual_seed(episode_seeds(options.seed, Stream.AGENT, 1)[0])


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

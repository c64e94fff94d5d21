"""Bringing a checkpoint, a dataset and an environment together, and checking that they fit."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch

from advisor import comparability
from advisor.inputs import checkpoint_from, dataset_from
from advisor.options import Options
from advisor.progress import Progress
from advisor_rl import checkpoints
from advisor_rl.checkpoints import Checkpoint
from advisor_rl.data import Dataset
from advisor_rl.data.dataset import EnvRecord
from advisor_rl.devices import pick_device
from advisor_rl.envs import Task, open_task
from advisor_rl.envs.registry import find_spec
from advisor_rl.errors import InputError, NoVerdictError
from advisor_rl.layout import TIME_LEFT, Layout
from advisor_rl.policy import Policy
from advisor_rl.rollouts.routes import require_route

_ACTOR_GROUPS = ("policy", "actor")


@dataclass(frozen=True, eq=False)
class Setting:
    """All three agree on the layout of an observation and on the number of actions."""

    checkpoint: Checkpoint
    dataset: Dataset | None
    task: Task
    options: Options
    reading_returns: tuple[float, ...] = ()
    """Where the file has several readings, the mean return of each, the chosen one first."""

    def policy(self, checkpoint: Checkpoint | None = None) -> Policy:
        """A checkpoint's deterministic policy on the chosen device; by default, π0."""
        checkpoint = checkpoint or self.checkpoint
        actor = checkpoint.actor
        return checkpoint.policy if actor is None else actor.on(self.policy_device)

    @property
    def policy_device(self) -> torch.device:
        """Beside physics on the host, "auto" is the CPU: a small batch is not worth two copies."""
        return pick_device("cpu" if self.options.device == "auto" else self.options.device)


@contextmanager
def open_setting(checkpoint: Any, data: Any, options: Options) -> Iterator[Setting]:
    """Environments that are built here are closed on exit."""
    options.on_progress(Progress("Loading"))
    pick_device(options.device)
    loaded = checkpoint_from(checkpoint, options)
    dataset = None if data is None else dataset_from(data, options)
    with open_recorded_task(loaded.env, dataset, options) as task:
        task = replace(task, layout=_layout(loaded.layout, loaded.name, dataset, task, options))
        if dataset is not None:
            dataset = _fitted(dataset, task, for_verdict=True)
        yield Setting(checkpoints.bind(loaded, task, dataset), dataset, task, options)


@contextmanager
def open_data_task(dataset: Dataset, options: Options) -> Iterator[tuple[Dataset, Task]]:
    """The same where there is no policy yet: it will take the parts that were logged."""
    with open_recorded_task(None, dataset, options) as task:
        logged = dataset.layout if set(dataset.layout.parts) < set(task.layout.parts) else None
        task = replace(task, layout=_layout(logged, dataset.name, dataset, task, options))
        yield _fitted(dataset, task, for_verdict=False), task


@contextmanager
def open_recorded_task(
    recorded: EnvRecord | None, dataset: Dataset | None, options: Options
) -> Iterator[Task]:
    """The environment that the options give, or else the one that the files name."""
    env, kwargs = options.env, dict(options.env_kwargs or {})
    if env is None:
        record = (dataset and comparability.environment_of(dataset)) or recorded
        if record is None:
            raise InputError(
                "Neither the dataset nor the checkpoint names its environment. "
                "Pass --env with a Gymnasium id or module:factory."
            )
        # Only the local registry is asked: an id in a file must not choose a module to import.
        env, limit = find_spec(record.id).id, {"max_episode_steps": record.horizon}
        kwargs = {**record.kwargs, **(limit if record.horizon else {}), **kwargs}
    with open_task(
        env, kwargs=kwargs, horizon=options.horizon, simulator=options.simulator
    ) as task:
        task = replace(task, route=options.route, device=str(pick_device(options.device)))
        require_route(task)
        yield task


def _layout(
    wanted: Layout | None, name: str, dataset: Dataset | None, task: Task, options: Options
) -> Layout:
    """The parts that the policy takes, in its order where it knows one, else in the user's."""
    offered = dict(task.layout.parts) | {TIME_LEFT: 1}
    if wanted is not None and all(offered.get(key) == width for key, width in wanted.parts):
        return wanted
    if wanted is not None and wanted.named and task.layout.named:
        raise InputError(
            f"{name} takes the observation parts {wanted}, but {task.name} gives "
            f"{task.layout}. Use the environment that the policy was trained in."
        )
    if options.observation_keys and task.layout.named:
        if missing := [key for key in options.observation_keys if key not in offered]:
            raise InputError(
                f"{task.name} has no observation part {missing[0]}: it gives {task.layout}. "
                "Check --observation-keys."
            )
        return Layout.of((key, offered[key]) for key in options.observation_keys)
    narrower = wanted is not None and wanted.width < task.layout.width
    if narrower and dataset is not None and set(dataset.layout.parts) < set(task.layout.parts):
        return dataset.layout
    if task.tensor_device is not None and (wanted is None or narrower):
        # Their other groups are a critic's privileged inputs.
        own = [part for part in task.layout.parts if part[0].partition("/")[0] in _ACTOR_GROUPS]
        return Layout.of(own) if own else task.layout
    return task.layout


def _fitted(dataset: Dataset, task: Task, *, for_verdict: bool) -> Dataset:
    logged, taken = dataset.actions.shape[1], len(task.low)
    if logged != taken:
        raise InputError(
            f"{dataset.name} has actions of size {logged}, but {task.name} takes size {taken}. "
            "Use the environment that the data was collected in."
        )
    try:
        return dataset.arranged(task.layout, task.horizon)
    except InputError as error:
        # A matching environment would not get such data a verdict, so that is what to say first.
        findings = comparability.dataset_findings(dataset) if for_verdict else ()
        if fatal := [each for each in findings if each.fatal]:
            raise NoVerdictError(f"{fatal[0].refusal()} {error}") from error
        if dataset.env is None:
            raise
        fix = f"It was collected in {dataset.env.id}, which is rebuilt if you leave out --env."
        raise InputError(f"{error} {fix}") from error

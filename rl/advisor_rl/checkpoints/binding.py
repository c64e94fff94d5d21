"""Fitting a loaded checkpoint to the environment in which it is about to act."""

from dataclasses import replace

import numpy as np

from advisor_rl.actor import ActionScale, Actor
from advisor_rl.checkpoints.callables import Adapter, adapt
from advisor_rl.checkpoints.checkpoint import NORMALISER, Checkpoint
from advisor_rl.checkpoints.facts import known
from advisor_rl.checkpoints.opaque import Opaque
from advisor_rl.checkpoints.readings import settle
from advisor_rl.data.dataset import Dataset
from advisor_rl.envs.task import Task
from advisor_rl.errors import InputError, NoVerdictError
from advisor_rl.rollouts import Stream, episode_seeds

_PROBES = 8
_RESETS = 256


def bind(checkpoint: Checkpoint, task: Task, dataset: Dataset | None) -> Checkpoint:
    """The checkpoint as a `Policy` for `task`, with what its file left open settled or marked."""
    if dataset is not None and (
        dataset.observations.shape[1:] != (task.layout.width,)
        or dataset.actions.shape[1:] != task.low.shape
    ):
        dataset = None  # it can say nothing about this policy
    checkpoint = _fitted(checkpoint, task, dataset)
    unknowns = checkpoint.unknowns
    if unknowns.missing and NORMALISER not in unknowns.choices:
        raise NoVerdictError(
            f"{unknowns.missing} Without them a good policy scores like a bad one: give "
            "--normalizer FILE, or --normalizer dataset for an approximation."
        )
    if unknowns.last_input is not None and _is_raw(unknowns.last_input, task, dataset):
        choices = {name: values for name, values in unknowns.choices.items() if name != NORMALISER}
        fact = known(NORMALISER, "none", "the file: its last input in training is a raw one")
        checkpoint = replace(checkpoint, unknowns=replace(unknowns, choices=choices)).stating(fact)
    bound = settle(checkpoint, task, dataset)
    # The dataset's statistics stand in for the lost ones, however well they fit.
    return bound.stating(
        *(f for f in checkpoint.facts if unknowns.missing and f.name == NORMALISER)
    )


def _fitted(checkpoint: Checkpoint, task: Task, dataset: Dataset | None) -> Checkpoint:
    """Check the dimensions, and find out how a function is to be called."""
    policy, layout, name = checkpoint.policy, checkpoint.layout, checkpoint.name
    width = policy.observation_width if isinstance(policy, Actor | Opaque) else None
    other_keys = layout and layout.named and task.layout.named and layout != task.layout
    if other_keys or width not in (None, task.layout.width):
        takes = layout if layout and len(layout.parts) > 1 else f"{width} observation values"
        gives = task.layout if len(task.layout.parts) > 1 else task.layout.width
        raise InputError(
            f"{name} takes {takes}, but {task.name} gives {gives}. "
            "Check that the environment, its version and its wrappers are those of training."
        )
    if isinstance(policy, Actor):
        if checkpoint.unknowns.maybe_fused and policy.action_width == 2 * len(task.low):
            head, scale = replace(policy.head, stochastic=True), ActionScale.identity(len(task.low))
            checkpoint = replace(checkpoint, policy=replace(policy, head=head, action_scale=scale))
        elif policy.action_width != len(task.low):
            raise InputError(
                f"{name} gives {policy.action_width} action values, but {task.name} takes "
                f"{len(task.low)}. Check that it was made for this environment."
            )
        return checkpoint
    probes = _observations(task, dataset)
    if isinstance(policy, Opaque):
        function = adapt(policy.function, name, task, probes)
        return replace(checkpoint, policy=replace(policy, function=function))
    function = policy.function if isinstance(policy, Adapter) else policy  # type: ignore[assignment]
    return replace(checkpoint, policy=adapt(function, name, task, probes))


def _observations(task: Task, dataset: Dataset | None) -> np.ndarray:
    """Some to try a function on. A robot is not reset for that."""
    if dataset is not None:
        rows = np.linspace(0, dataset.steps - 1, _PROBES, dtype=int)
        return dataset.observations[rows].astype(task.dtype)
    if task.simulator:
        return _first_observations(task, _PROBES)
    return np.random.default_rng(0).random((_PROBES, task.layout.width)).astype(task.dtype)


def _first_observations(task: Task, count: int) -> np.ndarray:
    envs = task.batch(1)
    return np.concatenate([envs.reset([seed]) for seed in episode_seeds(0, Stream.CHECKS, count)])


def _is_raw(inputs: np.ndarray, task: Task, dataset: Dataset | None) -> bool:
    """Whether each input is as near to a real observation as first observations are to others."""
    if task.simulator:
        starts = _first_observations(task, _RESETS)
    elif dataset is not None and len(dataset.offsets) > 2:
        starts = dataset.observations[dataset.offsets[:-1][:_RESETS]]
    else:
        return False
    real = starts
    if dataset is not None:
        real = np.concatenate([starts, dataset.observations[:: 1 + dataset.steps // 10_000]])
    gaps = [np.partition(np.abs(starts - start).max(1), 1)[1] for start in starts]
    return all(np.abs(real - x).max(1).min() <= max(gaps) + 1e-6 for x in inputs)

"""Fitting a loaded checkpoint to the environment in which it is about to act."""

from dataclasses import replace

import numpy as np

from advisor_rl.actor import ActionScale, Actor
from advisor_rl.checkpoints.callables import Adapter, adapt
from advisor_rl.checkpoints.checkpoint import KEY_ORDER, NORMALISER, SCALING, Checkpoint, Fact
from advisor_rl.checkpoints.facts import known
from advisor_rl.checkpoints.opaque import Opaque
from advisor_rl.checkpoints.readings import settle
from advisor_rl.data.dataset import Dataset
from advisor_rl.envs.task import Task
from advisor_rl.errors import InputError, NoVerdictError
from advisor_rl.policy import StatefulPolicy
from advisor_rl.rollouts import Stream, episode_seeds

_PROBES = 8
_RESETS = 256
_SAMPLES = (
    "The policy gives different actions for the same observation, so its return is that of "
    "sampled actions and does not repeat exactly."
)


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
        source = "the file: its last input in training is a raw observation"
        checkpoint = _closed(checkpoint, known(NORMALISER, "none", source))
    named = checkpoint.layout is not None and checkpoint.layout.named
    if unknowns.keys_given and checkpoint.facts and task.layout.named and not named:
        order = known(KEY_ORDER, ", ".join(task.layout.keys), "--observation-keys")
        checkpoint = replace(checkpoint, layout=task.layout).stating(order)
    bound = settle(_without_stretching(checkpoint, task, dataset), task, dataset)
    if not unknowns.missing:
        return bound
    # The dataset's statistics only stand in for the lost ones, however well they fit.
    return bound.stating(*(fact for fact in checkpoint.facts if fact.name == NORMALISER))


def _closed(checkpoint: Checkpoint, fact: Fact) -> Checkpoint:
    """The policy stays as it is in this respect."""
    choices = {k: values for k, values in checkpoint.unknowns.choices.items() if k != fact.name}
    return replace(checkpoint, unknowns=replace(checkpoint.unknowns, choices=choices)).stating(fact)


def _without_stretching(checkpoint: Checkpoint, task: Task, dataset: Dataset | None) -> Checkpoint:
    """Drop the reading that stretches actions to the bounds, where it is idle or impossible."""
    choices = checkpoint.unknowns.choices
    others = tuple(value for value in choices.get(SCALING, ()) if value != "bounds")
    if not others or others == choices[SCALING]:
        return checkpoint
    if (task.low == -1).all() and (task.high == 1).all():
        reason = "the environment's bounds are ±1"
    elif not np.isfinite([task.low, task.high]).all():
        reason = "the environment's actions have no bounds"
    elif isinstance(checkpoint.policy, Opaque) and _passes_one(checkpoint.policy, task, dataset):
        reason = "its output goes beyond ±1"
    else:
        return checkpoint
    if len(others) > 1:
        unknowns = replace(checkpoint.unknowns, choices={**choices, SCALING: others})
        return replace(checkpoint, unknowns=unknowns)
    fact = next(fact for fact in checkpoint.facts if fact.name == SCALING)
    return _closed(checkpoint, fact if fact.proved else known(SCALING, others[0], reason))


def _passes_one(policy: Opaque, task: Task, dataset: Dataset | None) -> bool:
    observations = _observations(task, dataset)
    return bool(np.abs(policy(np.concatenate([observations, 10 * observations]))).max() > 1.001)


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
    probes, function = _observations(task, dataset), policy
    while isinstance(function, Opaque | Adapter):
        function = function.function
    adapter = adapt(function, name, task, probes)
    notes = checkpoint.notes
    if not isinstance(adapter, StatefulPolicy) and _SAMPLES not in notes:
        samples = not np.allclose(adapter(probes), adapter(probes), equal_nan=True)
        notes += (_SAMPLES,) * samples
    adapted = replace(policy, function=adapter) if isinstance(policy, Opaque) else adapter
    return replace(checkpoint, policy=adapted, notes=notes)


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

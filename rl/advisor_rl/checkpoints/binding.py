"""Fitting a loaded checkpoint to the environment in which it is about to act."""

from dataclasses import replace

import numpy as np

from advisor_rl.actor import ActionScale, Actor
from advisor_rl.checkpoints.callables import Adapter, adapt
from advisor_rl.checkpoints.checkpoint import KEY_ORDER, NORMALISER, SCALING, Checkpoint, Fact
from advisor_rl.checkpoints.facts import known
from advisor_rl.checkpoints.opaque import Opaque
from advisor_rl.checkpoints.probes import is_raw, some_observations
from advisor_rl.checkpoints.readings import settle
from advisor_rl.data.dataset import Dataset
from advisor_rl.envs.task import Task
from advisor_rl.errors import InputError, NoVerdictError
from advisor_rl.policy import StatefulPolicy

_SAMPLES = (
    "The policy gives different actions for the same observation, so its return is that of "
    "sampled actions and does not repeat exactly."
)


def bind(checkpoint: Checkpoint, task: Task, dataset: Dataset | None) -> Checkpoint:
    """The checkpoint as a `Policy` for `task`, with what its file left open settled or marked."""
    dataset = dataset and _evidence(dataset, task)
    checkpoint = _fitted(checkpoint, task, dataset)
    unknowns = checkpoint.unknowns
    if unknowns.last_inputs is not None and is_raw(unknowns.last_inputs, task, dataset):
        source = "the file: its last input in training is a raw observation"
        unknowns = replace(unknowns, missing="")
        checkpoint = _closed(checkpoint, known(NORMALISER, "none", source))
    if unknowns.missing and NORMALISER not in unknowns.choices:
        raise NoVerdictError(
            f"{unknowns.missing} Without them a good policy scores like a bad one: give "
            "--normalizer FILE, or --normalizer dataset for an approximation."
        )
    named = checkpoint.layout is not None and checkpoint.layout.named
    if unknowns.keys_given and checkpoint.facts and task.layout.named and not named:
        order = known(KEY_ORDER, ", ".join(task.layout.keys), "--observation-keys")
        checkpoint = replace(checkpoint, layout=task.layout).stating(order)
    bound = settle(_without_stretching(checkpoint, task, dataset), task, dataset)
    if not unknowns.missing:
        return bound
    # The dataset's statistics only stand in for the lost ones, however well they fit.
    return bound.stating(*(fact for fact in checkpoint.facts if fact.name == NORMALISER))


def _evidence(dataset: Dataset, task: Task) -> Dataset | None:
    """The rows that can say something about a policy for `task`. One NaN would spoil a mean."""
    widths = dataset.observations.shape[1:], dataset.actions.shape[1:]
    if widths != ((task.layout.width,), task.low.shape):
        return None
    finite = dataset.finite_rows()
    if finite.all():
        return dataset
    lengths = np.add.reduceat(finite, dataset.offsets[:-1])
    if not (left := lengths > 0).any():
        return None
    return Dataset(
        observations=dataset.observations[finite],
        actions=dataset.actions[finite],
        rewards=None if dataset.rewards is None else dataset.rewards[finite],
        offsets=np.cumsum([0, *lengths[left]]),
        final_observations=dataset.final_observations[left],
        terminals=dataset.terminals[finite],
        complete=dataset.complete[left],
        jumps=np.empty(0, int),
        layout=dataset.layout,
        name=dataset.name,
    )


def _closed(checkpoint: Checkpoint, fact: Fact) -> Checkpoint:
    """State `fact` and stop treating it as open. The policy itself is not changed."""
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
    elif not task.bounded:
        reason = "the environment's actions have no bounds"
    elif isinstance(checkpoint.policy, Opaque) and _exceeds_one(checkpoint.policy, task, dataset):
        reason = "its output goes beyond ±1"
    else:
        return checkpoint
    if len(others) > 1:
        unknowns = replace(checkpoint.unknowns, choices={**choices, SCALING: others})
        return replace(checkpoint, unknowns=unknowns)
    fact = next(fact for fact in checkpoint.facts if fact.name == SCALING)
    return _closed(checkpoint, fact if fact.proved else known(SCALING, others[0], reason))


def _exceeds_one(policy: Opaque, task: Task, dataset: Dataset | None) -> bool:
    observations = some_observations(task, dataset)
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
    probes, function = some_observations(task, dataset), policy
    while isinstance(function, Opaque | Adapter):
        function = function.function
    adapter = adapt(function, name, task, probes)
    notes = checkpoint.notes
    if not isinstance(adapter, StatefulPolicy) and _SAMPLES not in notes:
        samples = not np.allclose(adapter(probes), adapter(probes), equal_nan=True)
        notes += (_SAMPLES,) * samples
    adapted = replace(policy, function=adapter) if isinstance(policy, Opaque) else adapter
    return replace(checkpoint, policy=adapted, notes=notes)

"""Settling what a file leaves open, by comparing each reading of it with the dataset's actions."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import permutations, product

import numpy as np

from advisor_rl.actor import ActionScale
from advisor_rl.checkpoints import facts
from advisor_rl.checkpoints.checkpoint import (
    ACTIVATION,
    KEY_ORDER,
    NORMALISER,
    SCALING,
    Checkpoint,
    Fact,
    Unknowns,
)
from advisor_rl.checkpoints.layers import taking_unit_actions
from advisor_rl.checkpoints.normalizers import WRAPPER_CLIP, best_observations, dataset_normalizer
from advisor_rl.data.dataset import Dataset
from advisor_rl.envs.task import Task
from advisor_rl.errors import InputError
from advisor_rl.policy import Policy, StatefulPolicy

MAX_ALTERNATIVES = 8

# Errors are mean squares, as a share of the variance of the dataset's actions. The data may come
# from another policy, so it settles something only where one reading really does reproduce it.
_FITS = 0.3  # a best error up to this can settle a fact,
_RULED_OUT = 3.0  # by ruling out the readings with over this many times as much
_SUGGESTS = 0.7  # a best error up to this can only reorder the readings,
_DISFAVOURED = 1.5  # by putting last those with over this many times as much
_ALIKE = 0.005  # the mean square between the actions of two readings that count as one
_ROWS = 512
_MAX_PERMUTED_KEYS = 3


@dataclass(frozen=True, eq=False)
class _Reading:
    """One value for each open fact, and the checkpoint that results."""

    values: Mapping[str, str]
    checkpoint: Checkpoint
    rank: int
    """How far down the lists of choices its values are."""
    actions: np.ndarray | None = None
    error: float = np.inf


def settle(checkpoint: Checkpoint, task: Task, dataset: Dataset | None) -> Checkpoint:
    """The likeliest reading, with the others that nothing rules out as its alternatives."""
    orders = _orders(checkpoint, task)
    choices = _possible(checkpoint, task, dataset) | ({KEY_ORDER: tuple(orders)} if orders else {})
    readings = sorted(_readings(checkpoint, choices, orders, task, dataset), key=lambda r: r.rank)
    if dataset is not None and choices:
        readings = _scored(readings, task, dataset)
    left = _not_ruled_out(readings)
    doubted = {fact.name for fact in checkpoint.unproved} | {KEY_ORDER}
    names = [name for name, values in choices.items() if len(values) > 1 or name in doubted]
    best, *others = (
        reading.checkpoint.stating(*(_fact(name, reading, left, readings) for name in names))
        for reading in [left[0], *filter(_worth_playing, left[1:])][: 1 + MAX_ALTERNATIVES]
    )
    return replace(best, alternatives=tuple(others) or checkpoint.alternatives)


def _possible(
    checkpoint: Checkpoint, task: Task, dataset: Dataset | None
) -> dict[str, tuple[str, ...]]:
    """The choices, without those that cannot apply here."""
    choices = dict(checkpoint.unknowns.choices)
    if "bounds" in choices.get(SCALING, ()) and not task.bounded:
        raise InputError(f"{task.name}'s actions have no bounds. Give --action-scale unit or raw.")
    if dataset is None and NORMALISER in choices:
        if choices[NORMALISER][0] != "none":
            raise InputError(
                f"{checkpoint.name} is normalised by its training data, which was not given. "
                "Give the data with --data, or the statistics with --normalizer FILE."
            )
        choices[NORMALISER] = ("none",)
    return choices


def _orders(checkpoint: Checkpoint, task: Task) -> dict[str, np.ndarray]:
    """The orders in which a file that names no keys may have joined the environment's."""
    columns = task.layout.slices()
    named = checkpoint.layout is not None and len(checkpoint.layout.parts) > 1
    if named or len(columns) == 1 or not checkpoint.facts or checkpoint.unknowns.keys_given:
        return {}
    orders = permutations(columns) if len(columns) <= _MAX_PERMUTED_KEYS else [tuple(columns)]
    return {", ".join(keys): np.r_[tuple(columns[key] for key in keys)] for keys in orders}


def _readings(
    checkpoint: Checkpoint,
    choices: Mapping[str, tuple[str, ...]],
    orders: Mapping[str, np.ndarray],
    task: Task,
    dataset: Dataset | None,
) -> Iterator[_Reading]:
    normalizers = {}
    if dataset is not None and "dataset" in choices.get(NORMALISER, ()):
        clip = WRAPPER_CLIP if checkpoint.unknowns.missing else None
        normalizers["dataset"] = replace(dataset_normalizer(dataset.observations), clip=clip)
    kept = checkpoint.unknowns.best_episodes
    if dataset is not None and kept and "best" in choices.get(NORMALISER, ()):
        normalizers["best"] = dataset_normalizer(best_observations(dataset, *kept))
    for combination in product(*choices.values()):
        values, read = dict(zip(choices, combination, strict=True)), checkpoint
        if KEY_ORDER in values:
            read = facts.with_columns(read, orders[values[KEY_ORDER]])
        if ACTIVATION in values:
            read = facts.with_activation(read, values[ACTIVATION])
        if NORMALISER in values:
            read = facts.with_normalizer(read, normalizers.get(values[NORMALISER]))
        if SCALING in values:
            stretch = values[SCALING] == "bounds"
            bounds = ActionScale.between(task.low, task.high) if stretch else None
            read = facts.with_scaling(read, values[SCALING], bounds)
        if read.unknowns.critic_in_env_units and read.actor and read.critic:
            read = replace(read, critic=taking_unit_actions(read.critic, read.actor.action_scale))
        layout = task.layout if orders or read.layout is None else read.layout
        rank = sum(choices[name].index(value) for name, value in values.items())
        yield _Reading(values, replace(read, layout=layout, unknowns=Unknowns()), rank)


def _scored(readings: list[_Reading], task: Task, dataset: Dataset) -> list[_Reading]:
    if isinstance(readings[0].checkpoint.policy, StatefulPolicy):
        rows = np.arange(min(dataset.offsets[1], _ROWS))
    else:
        rows = np.random.default_rng(0).choice(dataset.steps, min(dataset.steps, _ROWS), False)
    logged = dataset.actions[rows].astype(float).clip(task.low, task.high)
    spread = np.sqrt(logged.var(0).mean())
    if not spread > 0:
        return readings
    scored = []
    for reading in readings:
        actions = _actions(reading.checkpoint.policy, dataset.observations[rows])
        actions = actions.clip(task.low, task.high) / spread
        error = np.nan_to_num(np.square(actions - logged / spread).mean(), nan=np.inf)
        scored.append(replace(reading, actions=actions, error=float(error)))
    return scored


def _actions(policy: Policy, observations: np.ndarray) -> np.ndarray:
    if not isinstance(policy, StatefulPolicy):
        return policy(observations)
    policy.reset()
    actions = np.concatenate([policy(row[None]) for row in observations])
    policy.reset()
    return actions


def _not_ruled_out(readings: list[_Reading]) -> list[_Reading]:
    """Likeliest first: by the data where it says something, else by what is common."""
    best = min(readings, key=lambda reading: reading.error)
    if best.error > _SUGGESTS or best.actions is None:
        return readings
    left = sorted(readings, key=lambda reading: reading.error > _DISFAVOURED * best.error)
    if best.error > _FITS:
        return left
    first, *rivals = (reading for reading in left if reading.error <= _RULED_OUT * best.error)
    # Readings that act alike on the data, as ReLU and leaky ReLU do, are one reading.
    return [first, *(r for r in rivals if np.square(r.actions - first.actions).mean() > _ALIKE)]  # type: ignore[operator]


def _worth_playing(reading: _Reading) -> bool:
    """A spread that depends on the state comes with tanh, unless the data shows otherwise.

    Rollouts cannot show it: without its tanh, a half-trained SAC actor can score higher.
    """
    actor = reading.checkpoint.actor
    if actor is None or not actor.head.stochastic or reading.values.get(SCALING) != "raw":
        return True
    last = actor.network.weights[f"{len(actor.network.mlp.sizes) - 2}.weight"]
    return not last[0, actor.action_width :].any()


def _fact(name: str, reading: _Reading, left: list[_Reading], readings: list[_Reading]) -> Fact:
    value = reading.values[name]
    rivals = [other.error for other in readings if other.values[name] != value]
    if reading.error == np.inf:
        return facts.assumed(name, value)
    evidence = f"its action error is {reading.error:.2g} of the variance of the dataset's actions"
    if rivals:
        evidence += f", against {min(rivals):.2g} for the best other reading"
    if left[0].error <= _FITS and all(other.values[name] == value for other in left):
        return facts.known(name, value, f"the dataset: {evidence}")
    return facts.assumed(name, value, f"assumed, as the dataset does not settle it: {evidence}")

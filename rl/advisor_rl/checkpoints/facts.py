"""The four facts about a loaded policy: how each is worded, and what each value does to it."""

from dataclasses import replace
from typing import Literal

import numpy as np

from advisor_rl.actor import ActionScale, Actor, Normalizer
from advisor_rl.checkpoints.checkpoint import (
    ACTIVATION,
    KEY_ORDER,
    NORMALISER,
    SCALING,
    Checkpoint,
    Fact,
)
from advisor_rl.checkpoints.layers import with_inputs_from
from advisor_rl.checkpoints.opaque import Opaque
from advisor_rl.errors import InputError

COMMON_ACTIVATIONS = ("relu", "tanh", "elu", "silu", "gelu", "mish", "leaky_relu")

FIXES = {
    ACTIVATION: "Give the activation with --activation.",
    NORMALISER: "Give --normalizer none, --normalizer dataset or --normalizer FILE.",
    SCALING: "Give --action-scale bounds, unit or raw.",
    KEY_ORDER: "Give the order used in training with --observation-keys.",
}
_WORDING = {
    (NORMALISER, "dataset"): "the dataset's mean and standard deviation",
    (NORMALISER, "best"): "the mean and standard deviation of the dataset's best episodes",
    (SCALING, "bounds"): "stretched from ±1 to the bounds",
    (SCALING, "unit"): "left within ±1",
    (SCALING, "raw"): "the output as it is",
}


def known(name: str, value: str, source: str) -> Fact:
    return Fact(name, _WORDING.get((name, value), value), source)


def assumed(name: str, value: str, source: str = "assumed: the file does not record it") -> Fact:
    return replace(known(name, value, source), proved=False, fix=FIXES[name])


def described(checkpoint: Checkpoint, source: str) -> Checkpoint:
    """State every fact that a reader has not: as assumed where it is open, else as `source`'s."""
    policy, layout = _adjustable(checkpoint), checkpoint.layout
    values = {
        ACTIVATION: policy.network.mlp.activation
        if isinstance(policy, Actor)
        else policy.activation,
        NORMALISER: "none" if policy.normalizer is None else "saved statistics",
        SCALING: _scaling(policy),
        KEY_ORDER: ", ".join(layout.keys) if layout and layout.named else "one array",
    }
    choices = checkpoint.unknowns.choices
    facts = tuple(
        assumed(name, choices[name][0]) if name in choices else known(name, value, source)
        for name, value in values.items()
    )
    return replace(checkpoint, facts=facts).stating(*checkpoint.facts)


def _scaling(policy: Actor | Opaque) -> str:
    squash = policy.head.squash if isinstance(policy, Actor) else "bounded"
    if policy.action_scale is None or squash == "none":
        return "raw"
    low, high = policy.action_scale.to_env(np.array([[-1], [1]]))
    how = {"tanh": "tanh, mapped", "clip": "clipped"}.get(squash, squash)
    return f"{how} to [{low.min():g}, {high.max():g}]"


def _adjustable(checkpoint: Checkpoint) -> Actor | Opaque:
    """The policy, if it is one whose steps before and after the network can be changed."""
    if not isinstance(checkpoint.policy, Actor | Opaque):
        raise InputError(
            f"{checkpoint.name} is a function, so --activation, --action-scale and --normalizer "
            "do not apply. Do those steps inside it."
        )
    return checkpoint.policy


def with_activation(checkpoint: Checkpoint, activation: str) -> Checkpoint:
    """Critics get it too: a script that saves both builds both alike."""
    actor, critic = _adjustable(checkpoint), checkpoint.critic
    if not isinstance(actor, Actor):
        if activation == actor.activation:
            return checkpoint
        raise InputError(f"{checkpoint.name} holds its own activations. Leave out --activation.")
    if activation == actor.network.mlp.activation:
        return checkpoint
    network = replace(actor.network, mlp=replace(actor.network.mlp, activation=activation))
    if critic is not None:
        critic = replace(critic, mlp=replace(critic.mlp, activation=activation))
    return replace(checkpoint, policy=replace(actor, network=network), critic=critic)


def with_normalizer(checkpoint: Checkpoint, normalizer: Normalizer | None) -> Checkpoint:
    policy = _adjustable(checkpoint)
    if normalizer is not None and policy.observation_width not in (None, len(normalizer.mean)):
        raise InputError(
            f"The statistics have {len(normalizer.mean)} columns, but {checkpoint.name} takes "
            f"{policy.observation_width}. Give --normalizer the file that was saved with it."
        )
    return replace(checkpoint, policy=replace(policy, normalizer=normalizer))


def with_scaling(checkpoint: Checkpoint, scaling: str, bounds: ActionScale | None) -> Checkpoint:
    """`bounds` are needed only to stretch to them."""
    policy, scale = _adjustable(checkpoint), bounds if scaling == "bounds" else None
    if isinstance(policy, Opaque):
        return replace(checkpoint, policy=replace(policy, action_scale=scale))
    squash: Literal["tanh", "clip", "none"] = "tanh" if policy.head.squash == "tanh" else "clip"
    settings = checkpoint.settings
    if scaling == "raw":
        squash, settings = "none", replace(settings, algorithm="td3")
    scale = scale or ActionScale.identity(policy.action_width)
    actor = replace(policy, head=replace(policy.head, squash=squash), action_scale=scale)
    return replace(checkpoint, policy=actor, settings=settings)


def with_columns(checkpoint: Checkpoint, columns: np.ndarray) -> Checkpoint:
    """For a policy that was trained on observation[columns]."""
    policy, critic, back = _adjustable(checkpoint), checkpoint.critic, np.argsort(columns)
    if (columns == np.arange(len(columns))).all():
        return checkpoint
    if old := policy.normalizer:
        policy = replace(
            policy, normalizer=replace(old, mean=old.mean[back], scale=old.scale[back])
        )
    if isinstance(policy, Opaque):
        return replace(checkpoint, policy=replace(policy, columns=columns))
    actor = replace(policy, network=with_inputs_from(policy.network, columns))
    return replace(checkpoint, policy=actor, critic=critic and with_inputs_from(critic, columns))

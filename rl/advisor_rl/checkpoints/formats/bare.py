"""Anyone's state dict or pickled module, read as one perceptron from its names and shapes."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

from advisor_rl.actor import ActionScale, Actor, Head, Normalizer
from advisor_rl.checkpoints import layers
from advisor_rl.checkpoints.checkpoint import ACTIVATION, NORMALISER, SCALING, Checkpoint, Unknowns
from advisor_rl.checkpoints.facts import COMMON_ACTIVATIONS, described
from advisor_rl.checkpoints.layers import State, UnsupportedError, modules, read_network
from advisor_rl.errors import InputError
from advisor_rl.networks import Network
from advisor_rl.pickles import Record


def _word(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z])({pattern})(?![a-z])", re.IGNORECASE)


_ACTOR = _word("actor|policy|pi")
_OTHER = _word(r"critics?|value|vf?|qf?|qs|targ(et)?|old|optim(izer)?|opt|disc(riminator)?")
_LOG_STD = _word("log_?(std|sigma)|std|sigma")
_STATISTIC = re.compile(r".*(obs|state|input|norm).*mean", re.IGNORECASE)


def read(saved: Any, path: Path) -> Checkpoint:
    leaves = dict(_leaves(saved, "", set()))
    everything = {key: leaf for key, leaf in leaves.items() if isinstance(leaf, torch.Tensor)}
    state = {key: t for key, t in everything.items() if not _OTHER.search(key)}
    if not any(state[f"{name}.weight"].ndim >= 2 for name in modules(state)):
        raise InputError(
            f"{path} holds no policy's weights. Give the actor's checkpoint "
            "(a dataset goes after --data)."
        )
    if any(re.search(r"weight_(ih|hh)|in_proj_weight", key) for key in state):
        raise UnsupportedError("has recurrent or attention layers")
    try:
        network, stochastic = _network(state)
    except UnsupportedError:
        named = {key: tensor for key, tensor in state.items() if _ACTOR.search(key)}
        if not modules(named):
            raise
        network, stochastic = _network(named)

    # A pickled module names its activation modules, though its code may call others.
    seen = [
        leaf for key, leaf in leaves.items() if isinstance(leaf, str) and not _OTHER.search(key)
    ]
    activations = tuple(dict.fromkeys((*seen[:1], *COMMON_ACTIVATIONS)))
    network = replace(network, mlp=replace(network.mlp, activation=activations[0]))
    choices = {ACTIVATION: activations, SCALING: ("bounds", "unit", "raw")}
    if len(network.mlp.sizes) == 2:
        del choices[ACTIVATION]
    normalizer = _normalizer(everything, network.mlp.sizes[0])
    if normalizer is None:
        choices[NORMALISER] = ("none", "dataset")
    scale = ActionScale.identity(network.mlp.sizes[-1] // (1 + stochastic))
    actor = Actor(network, Head(stochastic=stochastic), scale, normalizer)
    unknowns = Unknowns(choices, maybe_fused=not stochastic)
    return described(Checkpoint(actor, format="state dict", unknowns=unknowns), "the file")


def _leaves(node: Any, key: str, owners: set[int]) -> Iterator[tuple[str, torch.Tensor | str]]:
    """Every tensor and activation module below `node`, named as a state dict would name it."""
    children: Any = ()
    if isinstance(node, torch.Tensor):
        yield key, node
    elif isinstance(node, np.ndarray) and node.dtype.kind == "f":
        yield key, torch.tensor(node.astype(np.float64), device="cpu")
    elif isinstance(node, dict):
        children = node.items()
    elif isinstance(node, tuple | list):
        children = enumerate(node)
    elif isinstance(node, Record):
        module, _, kind = node.name.rpartition(".")
        if module == "torch.nn.modules.activation" and (name := layers.activation_named(kind)):
            yield key, name
        children = node.attributes.items()
    for name, child in children:
        inside = name in ("_modules", "_parameters", "_buffers")
        if id(child) not in owners:  # an object may refer back to its owner
            below = key if inside else f"{key}.{name}".lstrip(".").replace("actor_critic", "model")
            yield from _leaves(child, below, owners | {id(node)})


def _network(state: State) -> tuple[Network, bool]:
    """The layers in the order in which they were saved, and whether a log-std is among them."""
    names = modules(state)
    spread = [name for name in names if _LOG_STD.search(name)]
    chain: list[Any] = [name for name in names if name not in spread]
    if not chain:
        raise UnsupportedError("has no layer for the action's mean")
    if any(f"{name}.running_var" in state for name in chain) and _norm_place(state) == "before":
        raise UnsupportedError("has batch normalisation")
    last = state[f"{chain[-1]}.weight"]
    if last.ndim != 2:
        raise UnsupportedError("does not end in a linear layer")
    headed = len(spread) == 1 and state[f"{spread[0]}.weight"].shape == last.shape
    if headed:
        chain[-1] = (chain[-1], spread[0])
    network = read_network(state, [chain], "relu", layer_norm=_norm_place(state))
    # Without weights it is not in the chain. On the input it is a normaliser like any other.
    counters = (key for key in state if key.endswith(".num_batches_tracked"))
    weightless = {key.rpartition(".")[0] for key in counters} - set(names)
    if any(len(state[f"{name}.running_var"]) != network.mlp.sizes[0] for name in weightless):
        raise UnsupportedError("has batch normalisation")
    free = [
        t for key, t in state.items() if re.search(r"log_?std$", key) and t.numel() == len(last)
    ]
    if free and not headed:
        return layers.with_log_std(network, free[0]), True
    return network, headed


def _norm_place(state: State) -> Literal["before", "after"]:
    """In a Sequential, an activation between a layer and its normalisation takes a number."""
    numbers = [name.rpartition(".")[2] for name in modules(state)[:2]]
    numbered = len(numbers) == 2 and all(map(str.isdecimal, numbers))
    return "after" if numbered and int(numbers[1]) - int(numbers[0]) > 1 else "before"


def _normalizer(state: State, width: int) -> Normalizer | None:
    """Statistics under names such as `obs_mean` and `obs_std`, or `obs_rms.mean` and `var`."""
    for key in filter(_STATISTIC.fullmatch, state):
        stem, mean = key[: -len("mean")], state[key].double().numpy().ravel()
        for suffix, power in (("std", 2), ("var", 1)):
            if len(mean) == width and stem + suffix in state:
                variance = state[stem + suffix].double().numpy().reshape(width) ** power
                return Normalizer(mean, np.sqrt(variance + 1e-8 * (variance < 1e-8)))
    return None

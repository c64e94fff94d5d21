"""d3rlpy 2: a `.d3` file, or the weights of `save_model` with `params.json` beside them."""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from advisor_rl.actor import ActionScale, Actor, Head, Normalizer
from advisor_rl.checkpoints import layers
from advisor_rl.checkpoints.checkpoint import Checkpoint
from advisor_rl.checkpoints.facts import described
from advisor_rl.checkpoints.layers import State, UnsupportedError, modules, read_network
from advisor_rl.checkpoints.opaque import Opaque
from advisor_rl.checkpoints.torch_files import read_torch
from advisor_rl.errors import InputError
from advisor_rl.networks import ACTIVATIONS, Network
from advisor_rl.settings import AgentSettings

Config = Mapping[str, Any]

_SOFT = ("sac", "cql", "cal_ql")
_ALGORITHMS = (*_SOFT, "ddpg", "td3", "td3_plus_bc", "rebrac", "prdc", "iql", "awac", "bc")
_LOG_STD_RANGES = {"iql": (-5.0, 2.0), "awac": (-6.0, 0.0), "bc": (-4.0, 15.0)}


def read(saved: Any, path: Path) -> Checkpoint | None:
    if not isinstance(saved, dict):
        return None
    if isinstance(saved.get("torch"), bytes) and "config" in saved:
        return _translate(read_torch(saved["torch"], path), json.loads(saved["config"]), path)
    policy = saved.get("policy", saved.get("imitator"))
    if not isinstance(policy, dict) or not any(key.startswith("_encoder.") for key in policy):
        return None
    params = path.with_name("params.json")
    if not params.is_file():
        raise InputError(
            f"{path} holds d3rlpy's weights without their scalers and activations. "
            "Put its params.json beside it, or give the .d3 file that `save` writes."
        )
    return _translate(saved, json.loads(params.read_bytes()), path)


def _translate(saved: Mapping[str, Any], document: Config, path: Path) -> Checkpoint:
    kind, params = document["config"]["type"], document["config"]["params"]
    if kind.startswith("discrete_") or kind in ("dqn", "double_dqn", "nfq"):
        raise InputError(f"{path} has discrete actions. SAC and TD3 need continuous ones.")
    if kind not in _ALGORITHMS:
        raise UnsupportedError(f"is of d3rlpy's {kind}, which does not act by one network")
    if [type(size) for size in document["observation_shape"]] != [int]:
        raise UnsupportedError("takes images or tuples")
    state = saved["imitator" if kind == "bc" else "policy"]
    encoder = params["encoder_factory" if kind == "bc" else "actor_encoder_factory"]
    scale = _action_scale(params["action_scaler"], document["action_size"])
    normalizer = _normalizer(params["observation_scaler"])
    name = f"d3rlpy {kind.upper()}"
    if not _is_perceptron(encoder):
        width = document["observation_shape"][0]
        opaque = Opaque(_layer_by_layer(state, encoder), width, normalizer, scale)
        return described(Checkpoint(opaque, format=name), "the file")

    head = Head(stochastic="_mu.weight" in state)
    head = replace(head, log_std_range=_LOG_STD_RANGES.get(kind, head.log_std_range))
    last = tuple(name for name in ("_fc", "_mu", "_logstd") if f"{name}.weight" in state)
    network = read_network(
        state,
        [[*modules(state, "_encoder."), last]],
        _activation(encoder["params"]["activation"]),
        layer_norm="after",
        target=saved.get("targ_policy"),
        optimizer=_adam(saved.get("actor_optim", saved.get("optim"))),
    )
    if "_logstd" in state:
        low, high = head.log_std_range
        network = layers.with_log_std(network, low + (high - low) * state["_logstd"].sigmoid())
    checkpoint = Checkpoint(Actor(network, head, scale, normalizer), format=name)
    if kind != "bc":
        rewards = _reward_transform(params["reward_scaler"])
        if rewards is None or (critic := _critic(saved, params)) is None:
            note = "The critic is left out: its layers or its clipped rewards cannot be carried on."
            checkpoint = replace(checkpoint, notes=(note,))
        else:
            settings = _settings(kind, saved, params)
            settings = replace(settings, reward_scale=rewards[0], reward_shift=rewards[1])
            checkpoint = replace(checkpoint, critic=critic, settings=settings)
    return described(checkpoint, "the file")


def _is_perceptron(encoder: Config) -> bool:
    p = encoder["params"]
    return (
        encoder["type"] in ("default", "vector")
        and p.get("last_activation") in (None, p["activation"])
        and not p.get("exclude_last_activation")
        and not (p["use_batch_norm"] and p.get("use_layer_norm"))
    )


def _activation(name: str) -> str:
    if activation := layers.activation_named(name):
        return activation
    raise UnsupportedError(f"has an activation that is not known ({name})")


def _layer_by_layer(state: State, encoder: Config) -> Callable[[np.ndarray], np.ndarray]:
    """An encoder whose layers are not all alike."""
    if encoder["type"] not in ("default", "vector"):
        raise UnsupportedError(f"has an encoder of the kind {encoder['type']!r}")
    p, names = encoder["params"], modules(state, "_encoder.")
    linear = [name for name in names if state[f"{name}.weight"].ndim == 2]
    activations = dict.fromkeys(linear, p["activation"])
    last = "none" if p["exclude_last_activation"] else p["last_activation"]
    activations[linear[-1]] = last or p["activation"]
    steps: list[Callable[[torch.Tensor], torch.Tensor]] = []
    for name in [*names, "_mu" if "_mu.weight" in state else "_fc"]:
        own: dict[str, Any] = dict(layers.under(state, f"{name}."))
        own.pop("num_batches_tracked", None)
        if own["weight"].ndim == 2:
            activation = _activation(activations.get(name, "tanh"))
            steps += [partial(F.linear, **own), ACTIVATIONS[activation]]
        elif "running_var" in own:
            steps.append(partial(F.batch_norm, **own))
        else:
            steps.append(partial(F.layer_norm, normalized_shape=own["weight"].shape, **own))

    def act(observations: np.ndarray) -> np.ndarray:
        x = torch.tensor(np.atleast_2d(observations), dtype=torch.float32, device="cpu")
        for step in steps:
            x = step(x)
        return x.numpy()

    return act


def _adam(saved: Any) -> Any:
    return saved and saved.get("optim", saved)  # from 2.7 on it is kept with its scheduler


def _critic(saved: Mapping[str, Any], params: Config) -> Network | None:
    encoder, state = params["critic_encoder_factory"], saved["q_funcs"]
    quantiles = params.get("q_func_factory", {}).get("type", "mean")
    if not _is_perceptron(encoder) or quantiles not in ("mean", "qr"):
        return None
    critic = read_network(
        state,
        [modules(state, f"{i}.") for i in range(params["n_critics"])],
        _activation(encoder["params"]["activation"]),
        layer_norm="after",
        target=saved["targ_q_funcs"],
        optimizer=_adam(saved.get("critic_optim")),
    )
    return layers.mean_of_quantiles(critic)


def _settings(kind: str, saved: Mapping[str, Any], params: Config) -> AgentSettings:
    settings = AgentSettings(
        discount=params["gamma"],
        polyak=params["tau"],
        batch_size=params["batch_size"],
        actor_lr=params["actor_learning_rate"],
        critic_lr=params["critic_learning_rate"],
    )
    if kind in _SOFT:
        return replace(
            settings,
            algorithm="sac",
            temperature=float(saved["log_temp"]["_parameter"].exp()),
            temperature_lr=params["temp_learning_rate"],
            backup_entropy=params.get("soft_q_backup", True),
        )
    if kind in ("iql", "awac"):  # neither has an entropy term, so TD3's backup is the nearest
        return replace(settings, backup_entropy=False)
    return replace(
        settings,
        actor_critics="min" if kind == "rebrac" else "first",
        policy_delay=params.get("update_actor_interval", 1),
        target_noise=params.get("target_smoothing_sigma", 0.0),
        target_noise_clip=params.get("target_smoothing_clip", 0.0),
    )


def _normalizer(scaler: Config) -> Normalizer | None:
    p = {key: np.array(value, float) for key, value in scaler["params"].items()}
    if scaler["type"] == "standard":
        return Normalizer(p["mean"], p["std"] + p["eps"])
    if scaler["type"] == "min_max":
        span = ActionScale.between(p["minimum"], p["maximum"])
        return Normalizer(span.center, np.where(span.radius == 0, 1, span.radius))
    if scaler["type"] != "none":
        raise UnsupportedError(f"has an observation scaler of the kind {scaler['type']!r}")
    return None


def _action_scale(scaler: Config, width: int) -> ActionScale:
    if scaler["type"] == "min_max":
        return ActionScale.between(scaler["params"]["minimum"], scaler["params"]["maximum"])
    if scaler["type"] != "none":
        raise UnsupportedError(f"has an action scaler of the kind {scaler['type']!r}")
    return ActionScale.identity(width)


def _reward_transform(scaler: Config) -> tuple[float, float] | None:
    """(scale, shift), where the scaler is affine."""
    p = scaler["params"]
    gain = p.get("multiplier", 1.0)
    match scaler["type"]:
        case "none" | "multiply":
            return gain, 0.0
        case "shift":
            return gain, p["shift"] * (1 if p.get("multiply_first") else gain)
        case "return":
            return gain / (p["return_max"] - p["return_min"]), 0.0
        case "standard":
            scale = gain / (p["std"] + p["eps"])
            return scale, -scale * p["mean"]
        case "min_max":
            scale = gain / (p["maximum"] - p["minimum"])
            return scale, -scale * p["minimum"]
    return None

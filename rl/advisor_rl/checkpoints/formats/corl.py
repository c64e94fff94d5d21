"""CORL's scripts: BC, TD3+BC, IQL, AWAC, CQL, Cal-QL and SAC-N.

They normalise states by their dataset and stretch actions to the bounds, and save neither.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from advisor_rl.actor import ActionScale, Actor, Head
from advisor_rl.checkpoints import layers
from advisor_rl.checkpoints.checkpoint import NORMALISER, SCALING, Checkpoint, Unknowns
from advisor_rl.checkpoints.facts import described, known
from advisor_rl.checkpoints.layers import State, modules, read_network, under
from advisor_rl.networks import Network
from advisor_rl.settings import AgentSettings

Saved = Mapping[str, Any]
Config = Mapping[str, str]

_SOURCE = "CORL's script"


def read(saved: Any, path: Path) -> Checkpoint | None:
    if not isinstance(saved, dict) or not isinstance(state := saved.get("actor"), dict):
        return None
    kind = _kind(saved, state)
    if kind is None:
        return None
    config = _config(path.with_name("config.yaml"))
    optimizer = saved.get("actor_optimizer", saved.get("actor_optim"))
    actor, critic = _actor(kind, state, optimizer), _critic(saved)
    best = float(config.get("frac", 0.1)), float(config.get("discount", 0.99))
    unknowns = Unknowns(_choices(kind, config), critic_in_env_units=True, best_episodes=best)
    checkpoint = Checkpoint(actor, format=f"CORL {kind}", unknowns=unknowns)
    if unknowns.choices.get(SCALING) == ("bounds",):
        checkpoint = checkpoint.stating(known(SCALING, "bounds", _SOURCE))
    if critic is not None and (rewards := _reward_transform(config)):
        settings = _settings(kind, saved, config, optimizer)
        settings = replace(settings, reward_scale=rewards[0], reward_shift=rewards[1])
        checkpoint = replace(checkpoint, critic=critic, settings=settings)
    elif critic is not None:
        note = "The critic is left out: its rewards were scaled by an amount that was not saved."
        checkpoint = replace(checkpoint, notes=(note,))
    return described(checkpoint, _SOURCE)


def _choices(kind: str, config: Config) -> dict[str, tuple[str, ...]]:
    choices: dict[str, tuple[str, ...]] = {}
    if kind != "SAC-N" and config.get("normalize") != "false":
        # BC drops all but its best episodes before it takes the statistics.
        likeliest = "best" if kind == "BC" and float(config.get("frac", 0)) < 1 else "dataset"
        others = () if config else ("dataset", "none")
        choices[NORMALISER] = tuple(dict.fromkeys((likeliest, *others)))
    if kind == "SAC-N" and config.get("max_action") != "1.0":  # an option there, 1 by default
        choices[SCALING] = ("unit", "bounds")
    elif kind not in ("SAC-N", "AWAC"):
        choices[SCALING] = ("bounds",)
    return choices


def _kind(saved: Saved, actor: State) -> str | None:
    if "_log_std" in actor and "_mlp.0.weight" in actor:
        return "AWAC"
    if "log_sigma.weight" in actor and "target_critic" in saved:
        return "SAC-N"
    if "total_it" not in saved:
        return None
    if "log_std_offset.constant" in actor:
        return "CQL"
    if "net.net.0.weight" in actor:
        return "IQL"
    if "net.0.weight" in actor and "actor_optimizer" in saved:
        return "TD3" if "critic_1" in saved else "BC"
    return None


def _config(file: Path) -> Config:
    """The flat YAML that each script writes into its folder of checkpoints."""
    text = file.read_text(errors="replace") if file.is_file() else ""
    config = dict(re.findall(r"^(\w+): *(\S+)", text, re.MULTILINE))
    return config if "checkpoints_path" in config else {}


def _actor(kind: str, state: State, optimizer: Saved | None) -> Actor:
    chain: list[Any] = modules(state)
    head = Head("none" if kind == "AWAC" else "tanh", stochastic=kind in ("CQL", "SAC-N"))
    if kind == "SAC-N":
        chain = [*modules(state, "trunk."), ("mu", "log_sigma")]
        head = replace(head, log_std_range=(-5.0, 2.0))
    network = read_network(state, [chain], "relu", optimizer=optimizer)
    width = network.mlp.sizes[-1] // (1 + head.stochastic)
    if kind == "CQL":
        gain, offset = (float(state[f"log_std_{n}.constant"]) for n in ("multiplier", "offset"))
        gains, offsets = np.repeat([1, gain], width), np.repeat([0, offset], width)
        network = layers.then_affine(network, np.diag(gains), offsets)
    if (log_std := state.get("log_std", state.get("_log_std"))) is not None:
        network, head = layers.with_log_std(network, log_std), replace(head, stochastic=True)
    return Actor(network, head, ActionScale.identity(width))


def _critic(saved: Saved) -> Network | None:
    members: list[State]
    optimizer, targets = None, []
    if "qf" in saved:
        members = [under(saved["qf"], f"q{i}.") for i in (1, 2)]
        optimizer = saved.get("q_optimizer")
    elif "target_critic" in saved:
        members, targets = _unstacked(saved["critic"]), _unstacked(saved["target_critic"])
    else:
        members = [saved[k] for k in ("critic_1", "critic_2", "critic1", "critic2") if k in saved]
        targets = [saved[k] for k in ("critic1_target", "critic2_target") if k in saved]
        if "critic_1_optimizer" in saved:
            optimizer = _joined([saved["critic_1_optimizer"], saved["critic_2_optimizer"]])
    if not members:
        return None
    return layers.read_ensemble(members, "relu", targets, optimizer)


def _unstacked(state: State) -> list[State]:
    """Weights shaped (critics, in, out) and biases (critics, 1, out); LayerNorms are shared."""

    def member(i: int) -> State:
        own = {key: t[i].T for key, t in state.items() if t.ndim == 3}
        return {**state, **{k: t.flatten() if k.endswith("bias") else t for k, t in own.items()}}

    return [member(i) for i in range(len(next(iter(state.values()))))]


def _joined(optimizers: list[Saved]) -> Saved:
    slots = [
        adam["state"].get(i, {}) for adam in optimizers for i in adam["param_groups"][0]["params"]
    ]
    return {"state": dict(enumerate(slots)), "param_groups": [{"params": range(len(slots))}]}


def _reward_transform(config: Config) -> tuple[float, float] | None:
    """(scale, shift), or None where it depended on the spread of the dataset's returns."""
    env = config.get("env", config.get("env_name", ""))
    if config.get("normalize_reward") != "true":
        return 1.0, 0.0
    if re.search("halfcheetah|hopper|walker2d", env):
        return None
    if "reward_bias" in config:
        return float(config["reward_scale"]), float(config["reward_bias"])
    return 1.0, -1.0 * ("antmaze" in env)


def _settings(kind: str, saved: Saved, config: Config, optimizer: Saved | None) -> AgentSettings:
    default = AgentSettings()
    keys = ("critic_1_optimizer", "q_optimizer", "critic_optim")
    critic_optimizer = next((saved[key] for key in keys if key in saved), None)
    settings = AgentSettings(
        discount=float(config.get("discount", config.get("gamma", default.discount))),
        polyak=float(config.get("tau", config.get("soft_target_update_rate", default.polyak))),
        batch_size=int(config.get("batch_size", default.batch_size)),
        actor_lr=layers.learning_rate(optimizer, default.actor_lr),
        critic_lr=layers.learning_rate(critic_optimizer, default.critic_lr),
        backup_entropy=kind == "SAC-N" or config.get("backup_entropy") == "true",
    )
    if kind not in ("CQL", "SAC-N"):
        return replace(settings, actor_critics="first" if kind == "TD3" else "min")
    log_alpha = saved.get("log_alpha", saved.get("sac_log_alpha"))
    if not isinstance(log_alpha, float):  # CQL pickles the module that holds it
        log_alpha = float(log_alpha.attributes["_parameters"]["constant"])
    alpha_optimizer = saved.get("alpha_optim", saved.get("sac_log_alpha_optim"))
    return replace(
        settings,
        algorithm="sac",
        temperature=math.exp(log_alpha) * float(config.get("alpha_multiplier", 1)),
        temperature_lr=layers.learning_rate(alpha_optimizer, default.temperature_lr),
    )

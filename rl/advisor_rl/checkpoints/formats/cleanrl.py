"""CleanRL's continuous-action scripts: TD3, DDPG, SAC, PPO and RPO."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium as gym

from advisor_rl.actor import ActionScale, Actor, Head
from advisor_rl.checkpoints import layers
from advisor_rl.checkpoints.checkpoint import NORMALISER, Checkpoint, Unknowns
from advisor_rl.checkpoints.facts import assumed, described
from advisor_rl.checkpoints.layers import State, modules, read_network
from advisor_rl.data.dataset import EnvRecord
from advisor_rl.settings import AgentSettings

_SOURCE = "CleanRL's script"


def read(saved: Any, path: Path) -> Checkpoint | None:
    actor, *rest = saved if isinstance(saved, tuple | list) and saved else [saved]
    if not isinstance(actor, dict):
        return None
    if "actor_logstd" in actor and "actor_mean.0.weight" in actor:
        checkpoint = _ppo(actor, path)
    elif "action_bias" in actor and ("fc_mu.weight" in actor or "fc_logstd.weight" in actor):
        critics = [part for part in rest if isinstance(part, dict) and "fc1.weight" in part]
        checkpoint = _off_policy(actor, critics)
    else:
        return None
    env_id, named, _ = path.parent.name.partition("__")  # runs/ENV__SCRIPT__SEED__TIME
    env = EnvRecord(env_id) if named and env_id in gym.registry else None
    return described(replace(checkpoint, env=env), _SOURCE)


def _ppo(state: State, path: Path) -> Checkpoint:
    network = read_network(state, [modules(state, "actor_mean.")], "tanh")
    scale = ActionScale.identity(network.mlp.sizes[-1])
    network = layers.with_log_std(network, state["actor_logstd"])
    missing = f"{path} is incomplete: CleanRL's PPO never saves its observation statistics."
    return Checkpoint(
        Actor(network, Head("none", stochastic=True), scale),
        format="CleanRL PPO",
        facts=(assumed(NORMALISER, "missing", _SOURCE),),
        unknowns=Unknowns(missing=missing),
    )


def _off_policy(state: State, critics: Sequence[State]) -> Checkpoint:
    heads = ("fc_mean", "fc_logstd") if "fc_logstd.weight" in state else ("fc_mu",)
    body = [name for name in modules(state) if name not in heads]
    network = read_network(state, [[*body, heads]], "relu")
    center, radius = (state[key].double().numpy() for key in ("action_bias", "action_scale"))
    width = network.mlp.sizes[-1] // len(heads)
    # Some versions keep the bounds of a whole vector of environments.
    scale = ActionScale(center.ravel()[:width], radius.ravel()[:width])
    critic = None
    if critics:
        critic = layers.taking_unit_actions(layers.read_ensemble(critics, "relu"), scale)
    if len(heads) == 2:
        kind, head = "SAC", Head(stochastic=True, log_std_range=(-5.0, 2.0), log_std_rule="tanh")
        # The temperature is not saved. This is the script's value where it is not tuned.
        settings = AgentSettings("sac", critic_lr=1e-3, temperature=0.2)
    elif len(critics) == 1:
        kind, head, settings = "DDPG", Head(), AgentSettings(target_noise=0.0)
    else:
        kind, head, settings = "TD3", Head(), AgentSettings(actor_critics="first")
    return Checkpoint(
        Actor(network, head, scale),
        format=f"CleanRL {kind}",
        critic=critic,
        settings=settings if critic else AgentSettings(),
    )

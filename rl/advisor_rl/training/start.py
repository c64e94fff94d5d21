"""The networks from which a recipe starts: the checkpoint's own wherever it has them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from advisor_rl.actor import ActionScale, Actor, Head
from advisor_rl.checkpoints.checkpoint import Checkpoint
from advisor_rl.envs import Task
from advisor_rl.errors import InputError
from advisor_rl.networks import Mlp, Network, Weights
from advisor_rl.recipe import Recipe
from advisor_rl.settings import AgentSettings
from advisor_rl.training.anchoring import Survey, anchored_settings

CAUTIOUS_TD3 = AgentSettings(
    "td3",
    discount=0.995,
    actor_lr=1e-4,
    actor_critics="mean",
    exploration_noise=0.2,
    return_steps=5,
    anchor_weight=0.2,
    normalize_q=True,
)
"""Critics fitted on one policy's steps are right only near that policy, so it moves slowly.

The noise makes it fail in training before it would fail in use, and the long returns carry that
failure back to the steps that caused it.
"""


class Start(NamedTuple):
    actor: Actor
    critic: Network
    settings: AgentSettings
    fit_critic: bool
    """The critics do not know the actor's values, and must learn them before it moves."""


def starting_point(
    checkpoint: Checkpoint, recipe: Recipe, task: Task, seed: int, survey: Survey | None = None
) -> Start:
    """Unless the recipe restarts, the actor returned acts exactly as the checkpoint's does."""
    start = _networks(checkpoint, recipe, task, torch.Generator().manual_seed(seed))
    if recipe.anchored:
        start = _anchored(start, checkpoint, recipe, survey or Survey(task.horizon))
    changes = dict(recipe.agent)
    if changes.get("algorithm", start.settings.algorithm) != start.settings.algorithm:
        raise InputError(
            f"The recipe {recipe.name} is for {changes['algorithm'].upper()}, but "
            f"{checkpoint.name} goes on as {start.settings.algorithm.upper()}. Choose another."
        )
    if start.critic is checkpoint.critic:  # its values were learned under the file's own
        changes.pop("backup_entropy", None)
    if "entropy_per_action" in changes:
        changes.setdefault("target_entropy", None)
    if recipe.kl_weight:
        changes |= {"anchor_weight": recipe.kl_weight, "anchor_polyak": 0.0}
    # ReBRAC drops its critics' penalty online, where the next action is the policy's own.
    return start._replace(settings=replace(start.settings, **{"critic_bc_weight": 0.0, **changes}))


def _networks(
    checkpoint: Checkpoint, recipe: Recipe, task: Task, generator: torch.Generator
) -> Start:
    actor, critic, settings = checkpoint.actor, checkpoint.critic, checkpoint.settings
    if recipe.restarts:
        settings = _reset_settings(settings) if critic else AgentSettings("sac", settings.discount)
        settings = replace(settings, algorithm=recipe.agent.get("algorithm", settings.algorithm))
        hidden = actor.network.mlp.sizes[1:-1] if actor and critic else recipe.hidden
        head = Head(stochastic=settings.algorithm == "sac")
        mlp = Mlp((task.layout.width, *hidden, len(task.low) * (1 + head.stochastic)))
        normalizer = actor.normalizer if actor else None
        actor = Actor(Network(mlp, mlp.initial(generator)), head, env_scale(task), normalizer)
        return Start(actor, _new_critic(actor, critic, recipe, generator), settings, False)
    assert actor is not None, "an opaque policy is distilled first"
    if actor.head.squash == "none":
        actor, critic = _clipped(actor, env_scale(task)), None
    if critic is None:  # with no values there is no temperature that fits them, so TD3 it is
        actor, settings = _deterministic(actor), CAUTIOUS_TD3
    elif recipe.critics in (None, critic.mlp.members) and _same_units(settings, recipe):
        return Start(actor, critic, settings, False)
    return Start(actor, _new_critic(actor, critic, recipe, generator), settings, True)


def _anchored(start: Start, checkpoint: Checkpoint, recipe: Recipe, survey: Survey) -> Start:
    """Adam's moments and the targets were gathered under other losses, and are left behind."""
    actor, inherits = _deterministic(start.actor), start.critic is checkpoint.critic
    settings = anchored_settings(
        survey,
        actor.network.mlp,
        start.critic.mlp,
        checkpoint.settings,
        inherits_critics=inherits,
        discount=recipe.agent.get("discount"),
    )
    if recipe.regularize:
        settings = replace(settings, bc_weight=checkpoint.settings.bc_weight)
    critic = Network(start.critic.mlp, start.critic.weights)
    return Start(actor, critic, settings, fit_critic=not recipe.restarts)


def _same_units(settings: AgentSettings, recipe: Recipe) -> bool:
    """Whether inherited critics still value what the recipe asks for."""
    names = "discount", "reward_scale", "reward_shift"
    return all(recipe.agent.get(n, getattr(settings, n)) == getattr(settings, n) for n in names)


def env_scale(task: Task) -> ActionScale:
    if not task.bounded:
        raise InputError(
            f"{task.name}'s actions are unbounded, and this policy sets no range of its own. "
            "Give its action space finite bounds."
        )
    return ActionScale.between(task.low, task.high)


def _reset_settings(old: AgentSettings) -> AgentSettings:
    """What describes the task stays. What was learned or tuned to the old networks does not."""
    kept = "discount", "polyak", "batch_size", "reward_scale", "reward_shift"
    regularisers = "cql_weight", "cql_importance", "cql_target_gap", "max_backup", "bc_weight"
    new = AgentSettings(old.algorithm, **{name: getattr(old, name) for name in kept + regularisers})
    actor_lr, critic_lr = max(old.actor_lr, new.actor_lr), max(old.critic_lr, new.critic_lr)
    return replace(new, actor_lr=actor_lr, critic_lr=critic_lr, temperature_lr=actor_lr)


def _new_critic(
    actor: Actor, old: Network | None, recipe: Recipe, generator: torch.Generator
) -> Network:
    """LayerNorm bounds Q on actions that the data never shows (Ball et al., 2023)."""
    mlp = Mlp(
        (
            actor.observation_width + actor.action_width,
            *(old.mlp.sizes[1:-1] if old else recipe.hidden),
            1,
        ),
        layer_norm="before",
        members=recipe.critics or max(2, old.mlp.members if old else 0),
    )
    return Network(mlp, mlp.initial(generator))


def _deterministic(actor: Actor) -> Actor:
    """The same mean action, without the log-std."""
    weight, bias = _last_layer(actor)
    width = actor.action_width
    network = _with_last_layer(actor.network, weight[:, :width], bias[:, :width])
    return replace(actor, network=network, head=replace(actor.head, stochastic=False))


def _clipped(actor: Actor, scale: ActionScale) -> Actor:
    """An unbounded output in the units of `scale`, where clipping does what the bounds did."""
    actor = _deterministic(actor)
    weight, bias = _last_layer(actor)
    offset = scale.to_unit(actor.action_scale.center)
    gain = scale.to_unit(actor.action_scale.to_env(np.ones(1))) - offset
    factor, shift = torch.tensor(np.array([gain, offset]), dtype=torch.float32, device="cpu")
    network = _with_last_layer(actor.network, weight * factor[:, None], bias * factor + shift)
    return replace(actor, network=network, head=Head("clip"), action_scale=scale)


def _last_layer(actor: Actor) -> tuple[torch.Tensor, torch.Tensor]:
    weights, last = actor.network.weights, len(actor.network.mlp.sizes) - 2
    return weights[f"{last}.weight"], weights[f"{last}.bias"]


def _with_last_layer(network: Network, weight: torch.Tensor, bias: torch.Tensor) -> Network:
    sizes, last = network.mlp.sizes, len(network.mlp.sizes) - 2
    weights: Weights = {**network.weights, f"{last}.weight": weight, f"{last}.bias": bias}
    return Network(replace(network.mlp, sizes=(*sizes[:-1], bias.shape[-1])), weights)

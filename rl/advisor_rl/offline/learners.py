"""Cal-QL and ReBRAC: the online agents, regularised, with every batch drawn from the data."""

from dataclasses import replace

import numpy as np
import torch

from advisor_rl.actor import ActionScale, Head
from advisor_rl.data.dataset import Transitions
from advisor_rl.networks import Mlp, Network
from advisor_rl.offline.cloning import fresh_actor
from advisor_rl.offline.presets import Preset
from advisor_rl.recipe import Recipe
from advisor_rl.settings import AgentSettings
from advisor_rl.training.learner import Learner
from advisor_rl.training.precision import pick_precision
from advisor_rl.training.returns import returns_to_go
from advisor_rl.training.start import Start

RECIPE = Recipe("pretraining", regularize=True, replay="separate", offline_share=1.0)


def offline_learner(
    preset: Preset,
    rows: Transitions,
    scale: ActionScale,
    *,
    critics: int,
    generator: torch.Generator,
    device: torch.device,
    precision: str = "float32",
) -> Learner:
    """Fresh networks. The critics' LayerNorm sits where each method's authors put it."""
    recipe = replace(RECIPE, critics=critics)
    sac = preset.settings.algorithm == "sac"
    head = Head(stochastic=sac)
    actor = fresh_actor(rows.observations, scale, preset.actor_hidden, head, generator)
    mlp = Mlp(
        (actor.observation_width + actor.action_width, *preset.critic_hidden, 1),
        layer_norm="before" if sac else "after",
        members=critics,
    )
    weights = mlp.initial(generator)
    weights[f"{len(preset.critic_hidden)}.bias"].add_(_first_value(rows, preset.settings))
    start = Start(actor, Network(mlp, weights), preset.settings, False)
    bounds = scale.to_env(np.array([[-1], [1]])).astype(np.float32)
    rows = rows._replace(actions=rows.actions.clip(*bounds))
    seed = int(torch.randint(2**62, (), generator=generator, device="cpu"))
    chosen = pick_precision(precision, device, actor.network.mlp, mlp)
    return Learner(start, recipe, rows, steps=0, seed=seed, device=device, precision=chosen)


def _first_value(rows: Transitions, settings: AgentSettings) -> float:
    """Where Q starts. From zero it takes 1 / (polyak (1 - γ)) updates to near the returns.

    Until then ReBRAC's division by |Q| would drown its pull toward the data. Cal-QL's term does
    not act on the policy's actions wherever Q is below the return, so it starts at the highest.
    """
    assert rows.lasts is not None
    rewards = rows.rewards * settings.reward_scale + settings.reward_shift
    returns = returns_to_go(rewards, rows.terminals, rows.lasts, settings.discount)
    return float(returns.max() if settings.algorithm == "sac" else returns.mean())

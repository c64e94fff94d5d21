"""Soft Actor-Critic (Haarnoja et al., 2018). Regularised, it is Cal-QL (Nakamoto et al., 2023)."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from advisor_rl.actor import Head
from advisor_rl.agents.agent import Batch, Critics, Metrics, State
from advisor_rl.agents.penalties import conservative_gap, gaussian_kl, penalised
from advisor_rl.networks import Mlp
from advisor_rl.settings import AgentSettings


@dataclass(frozen=True)
class Sac:
    actor: Mlp
    head: Head
    critics: Critics
    settings: AgentSettings
    regularize: bool = False
    actor_has_target: ClassVar[bool] = False

    @property
    def draws(self) -> int:
        """One for the target. Cal-QL adds groups of actions: from π(s'), from π(s), and uniform."""
        return 1 + 3 * self.settings.cql_samples * self.regularize

    def target(self, state: State, batch: Batch, noise: Tensor, pair: Tensor) -> Tensor:
        """y = r + γ (min Q'(s', a') - α log π(a' | s')), with a' ~ π(s') or the best of several."""
        several = self.regularize and self.settings.max_backup
        output = self._output(state.actor.values, batch.next_observations)
        draws = noise[: self.settings.cql_samples] if several else noise[0]
        actions, log_density = self.head.sample(output, draws)
        value = self.critics.target(state.critic, batch.next_observations, actions, pair)
        if several:
            value, best = value.max(0)
            log_density = log_density.gather(0, best[None])[0]
        if self.settings.backup_entropy:
            value = value - state.log_temperature.values.exp() * log_density
        return batch.rewards + batch.discounts * value

    def critic_step(self, state: State, batch: Batch, noise: Tensor, pair: Tensor) -> Metrics:
        y = self.target(state, batch, noise, pair)
        if not self.regularize:
            return self.critics.regress(state.critic, batch, y, weight=0.5)
        weight = self.settings.cql_weight * state.log_multiplier.values.exp()
        gap = self._gap(state, batch, noise[1:])
        metrics = self.critics.regress(state.critic, batch, y, 0.5, penalty=(weight, gap))
        if (budget := self.settings.cql_target_gap) is not None:  # the weight rises above it
            excess = metrics["penalty"] - budget
            state.log_multiplier.descend(lambda log_w: (-log_w.exp() * excess, excess))
            state.log_multiplier.values.clamp_(max=math.log(1e6))
        return metrics

    def actor_step(self, state: State, batch: Batch, noise: Tensor) -> Metrics:
        """Minimise α log π(a | s) - Q(s, a), then move α toward the target entropy."""
        settings, observations = self.settings, batch.observations
        temperature = state.log_temperature.values.exp()

        def actor_loss(vector: Tensor) -> tuple[Tensor, Tensor]:
            output = self._output(vector, observations)
            actions, log_density = self.head.sample(output, noise)
            q = self.critics.value(state.critic, observations, actions, settings.actor_critics)
            loss = (temperature * log_density - q).mean()
            if settings.anchor_weight:
                kl = gaussian_kl(self.head, output, self._output(state.anchor, observations))
                loss = penalised(loss, q, settings.anchor_weight * kl.mean(), normalize=False)
            return loss, -log_density.mean()

        loss, entropy = state.actor.descend(actor_loss)
        wanted = settings.target_entropy
        if wanted is None:
            wanted = settings.entropy_per_action * noise.shape[-1]
        excess = entropy - wanted
        state.log_temperature.descend(lambda log_alpha: (log_alpha * excess, excess))
        return {"actor_loss": loss, "entropy": entropy, "temperature": temperature}

    def _gap(self, state: State, batch: Batch, noise: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
        """Cal-QL's term as a function of the critics. Every drawn action is scored at s."""
        at_next, at_current, normal = noise.chunk(3)
        drawn = [
            self.head.sample(self._output(state.actor.values, states), draws)
            for states, draws in (
                (batch.next_observations, at_next),
                (batch.observations, at_current),
            )
        ]
        uniform = torch.erf(normal / math.sqrt(2))
        actions = torch.cat([uniform, *(actions for actions, _ in drawn)])
        densities = torch.cat([log_density for _, log_density in drawn])

        def gap(vector: Tensor, q_data: Tensor) -> Tensor:
            q = self.critics(vector, batch.observations, actions)
            q_uniform, q_policy = q.split([len(uniform), len(densities)], dim=1)
            weights = densities if self.settings.cql_importance else None
            width = actions.shape[-1]
            return conservative_gap(q_data, q_uniform, q_policy, batch.returns, weights, width)

        return gap

    def _output(self, vector: Tensor, observations: Tensor) -> Tensor:
        return self.actor(self.actor.unpack(vector), observations)[0]

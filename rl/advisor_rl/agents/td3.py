"""Twin Delayed DDPG (Fujimoto et al., 2018). Regularised, it is ReBRAC (Tarasov et al., 2023).

With one critic and no delay or target noise it is DDPG.
"""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from advisor_rl.actor import Head
from advisor_rl.agents.agent import Batch, Critics, Metrics, State
from advisor_rl.agents.penalties import penalised, squared_distance
from advisor_rl.networks import Mlp
from advisor_rl.settings import AgentSettings


@dataclass(frozen=True)
class Td3:
    actor: Mlp
    head: Head
    critics: Critics
    settings: AgentSettings
    regularize: bool = False
    actor_has_target: ClassVar[bool] = True
    draws: ClassVar[int] = 1

    def target(self, state: State, batch: Batch, noise: Tensor, pair: Tensor) -> Tensor:
        """y = r + γ (min Q'(s', a') - β_c ‖a' - a'_data‖²), with a' = π'(s') + clipped noise."""
        limit, weight = self.settings.target_noise_clip, self.settings.critic_bc_weight
        smoothing = (self.settings.target_noise * noise[0]).clamp(-limit, limit)
        actions = (self._act(state.actor.target, batch.next_observations) + smoothing).clamp(-1, 1)
        value = self.critics.target(
            state.critic, batch.next_observations, actions, pair, self.settings.pessimism
        )
        if self.regularize and weight:
            value = value - weight * squared_distance(actions, batch.next_actions)
        return batch.rewards + batch.discounts * value

    def critic_step(self, state: State, batch: Batch, noise: Tensor, pair: Tensor) -> Metrics:
        y = self.target(state, batch, noise, pair)
        return self.critics.regress(state.critic, batch, y, weight=1.0)

    def actor_step(self, state: State, batch: Batch, noise: Tensor) -> Metrics:
        """Minimise -Q / |Q| + β_a ‖π(s) - a‖² + β ‖π(s) - π_anchor(s)‖²."""
        settings, observations = self.settings, batch.observations
        pulls = [(settings.bc_weight, batch.actions)] if self.regularize else []
        if settings.anchor_weight:
            pulls.append((settings.anchor_weight, self._act(state.anchor, observations)))

        def actor_loss(vector: Tensor) -> tuple[Tensor, Tensor]:
            actions = self._act(vector, observations)
            q = self.critics.value(state.critic, observations, actions, settings.actor_critics)
            terms = (weight * squared_distance(actions, others).mean() for weight, others in pulls)
            penalty = sum(terms, q.new_zeros(()))
            return penalised(-q.mean(), q, penalty, normalize=settings.normalize_q), q

        loss, _ = state.actor.descend(actor_loss)
        state.actor.follow()
        return {"actor_loss": loss}

    def _act(self, vector: Tensor, observations: Tensor) -> Tensor:
        return self.head.mode(self.actor(self.actor.unpack(vector), observations)[0])

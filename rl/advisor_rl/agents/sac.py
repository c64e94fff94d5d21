"""Soft Actor-Critic (Haarnoja et al., 2018), with an ensemble of critics."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from advisor_rl.actor import Head
from advisor_rl.agents.agent import Batch, Critics, Metrics, State
from advisor_rl.networks import Mlp
from advisor_rl.settings import AgentSettings


@dataclass(frozen=True)
class Sac:
    actor: Mlp
    head: Head
    critics: Critics
    settings: AgentSettings
    actor_has_target: ClassVar[bool] = False

    def explore(self, output: Tensor, noise: Tensor) -> Tensor:
        return self.head.bound(self.head.draw(output, noise))

    def critic_step(self, state: State, batch: Batch, noise: Tensor, pair: Tensor) -> Metrics:
        """y = r + γ (min Q'(s', a') - α log π(a' | s')), with a' ~ π(s')."""
        actions, log_density = self._sample(state.actor.values, batch.next_observations, noise)
        value = self.critics.target(state.critic, batch.next_observations, actions, pair)
        if self.settings.backup_entropy:
            value = value - state.log_temperature.values.exp() * log_density
        y = batch.rewards + batch.discounts * value
        return self.critics.regress(state.critic, batch, y, weight=0.5)

    def actor_step(self, state: State, observations: Tensor, noise: Tensor) -> Metrics:
        """Minimise α log π(a | s) - Q(s, a), then move α toward the target entropy."""
        temperature = state.log_temperature.values.exp()

        def actor_loss(vector: Tensor) -> tuple[Tensor, Tensor]:
            actions, log_density = self._sample(vector, observations, noise)
            q = self.critics.value(state.critic, observations, actions, self.settings.actor_critics)
            return (temperature * log_density - q).mean(), -log_density.mean()

        loss, entropy = state.actor.descend(actor_loss)
        wanted = self.settings.target_entropy
        excess = entropy - (-noise.shape[-1] if wanted is None else wanted)
        state.log_temperature.descend(lambda log_alpha: (log_alpha * excess, excess))
        return {"actor_loss": loss, "entropy": entropy, "temperature": temperature}

    def _sample(self, vector: Tensor, observations: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        return self.head.sample(self.actor(self.actor.unpack(vector), observations)[0], noise)

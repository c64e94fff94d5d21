"""Twin Delayed DDPG (Fujimoto et al., 2018). With one critic and no delay or noise it is DDPG."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from advisor_rl.actor import Head
from advisor_rl.agents.agent import Batch, Critics, Metrics, State
from advisor_rl.networks import Mlp
from advisor_rl.settings import AgentSettings


@dataclass(frozen=True)
class Td3:
    actor: Mlp
    head: Head
    critics: Critics
    settings: AgentSettings
    actor_has_target: ClassVar[bool] = True

    def explore(self, output: Tensor, noise: Tensor) -> Tensor:
        return (self.head.mode(output) + self.settings.exploration_noise * noise).clamp(-1, 1)

    def critic_step(self, state: State, batch: Batch, noise: Tensor, pair: Tensor) -> Metrics:
        """y = r + γ min Q'(s', π'(s') + ε), with ε a clipped Gaussian."""
        limit = self.settings.target_noise_clip
        smoothing = (self.settings.target_noise * noise).clamp(-limit, limit)
        actions = (self._act(state.actor.target, batch.next_observations) + smoothing).clamp(-1, 1)
        value = self.critics.target(state.critic, batch.next_observations, actions, pair)
        y = batch.rewards + batch.discounts * value
        return self.critics.regress(state.critic, batch, y, weight=1.0)

    def actor_step(self, state: State, observations: Tensor, noise: Tensor) -> Metrics:
        """Maximise Q(s, π(s)), or with an anchor Q / |Q| - β ‖π(s) - π_anchor(s)‖²."""
        weight = self.settings.anchor_weight

        def actor_loss(vector: Tensor) -> tuple[Tensor, Tensor]:
            actions = self._act(vector, observations)
            q = self.critics.value(state.critic, observations, actions, self.settings.actor_critics)
            if not weight:
                return -q.mean(), q
            distance = (actions - self._act(state.anchor, observations)).square().sum(-1).mean()
            return weight * distance - q.mean() / (q.detach().abs().mean() + 1e-8), q

        loss, _ = state.actor.descend(actor_loss)
        state.actor.follow()
        if weight:
            state.anchor.lerp_(state.actor.values, self.settings.anchor_polyak)
        return {"actor_loss": loss}

    def _act(self, vector: Tensor, observations: Tensor) -> Tensor:
        return self.head.mode(self.actor(self.actor.unpack(vector), observations)[0])

"""What SAC and TD3 share: their state, their inputs and the ensemble of critics."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol

import torch
from torch import Tensor

from advisor_rl.agents.parameters import Parameters
from advisor_rl.networks import Mlp

Metrics = dict[str, Tensor]


class State(NamedTuple):
    actor: Parameters
    critic: Parameters
    log_temperature: Parameters
    anchor: Tensor
    """A slow average of the actor's weights."""


class Batch(NamedTuple):
    """Normalised observations, unit actions, and rewards in the critics' units."""

    observations: Tensor
    actions: Tensor
    rewards: Tensor
    next_observations: Tensor
    discounts: Tensor
    """γ to the power of the steps that a row spans; 0 at a terminal, but not at a time limit."""


class Agent(Protocol):
    """Equations without state. The two steps change `state` in place and draw no random number.

    `noise` is standard normal and shaped like the actions; `pair` names the critics in the target.
    """

    actor_has_target: ClassVar[bool]

    def explore(self, output: Tensor, noise: Tensor) -> Tensor: ...

    def critic_step(self, state: State, batch: Batch, noise: Tensor, pair: Tensor) -> Metrics: ...

    def actor_step(self, state: State, observations: Tensor, noise: Tensor) -> Metrics: ...


@dataclass(frozen=True)
class Critics:
    """An ensemble of Q-functions, evaluated in one batched product."""

    mlp: Mlp

    def __call__(
        self,
        vector: Tensor,
        observations: Tensor,
        actions: Tensor,
        members: Tensor | slice | None = None,
    ) -> Tensor:
        """(members, batch)"""
        weights = self.mlp.unpack(vector)
        if members is not None:
            weights = {name: w[members] for name, w in weights.items()}
        return self.mlp(weights, torch.cat([observations, actions], dim=-1)).squeeze(-1)

    def target(self, critic: Parameters, states: Tensor, actions: Tensor, pair: Tensor) -> Tensor:
        """The lower of two target critics. All of a large ensemble would be too pessimistic."""
        members = pair if self.mlp.members > len(pair) else None
        return self(critic.target, states, actions, members).amin(0)

    def value(self, critic: Parameters, states: Tensor, actions: Tensor, rule: str) -> Tensor:
        """What the actor climbs."""
        q = self(critic.values, states, actions, slice(1) if rule == "first" else None)
        return q.amin(0) if rule == "min" else q.mean(0)

    def regress(self, critic: Parameters, batch: Batch, y: Tensor, weight: float) -> Metrics:
        """One step on weight · Σ_i mean (Q_i - y)², which the target networks then follow.

        Adam ignores a loss's scale, except against moments that were saved under another one.
        """

        def loss(vector: Tensor) -> tuple[Tensor, Tensor]:
            q = self(vector, batch.observations, batch.actions)
            return weight * (q - y).square().mean(1).sum(), q.mean()

        total, q = critic.descend(loss)
        critic.follow()
        return {"td_loss": total / (weight * self.mlp.members), "q": q}

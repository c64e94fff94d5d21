"""What SAC and TD3 share: their state, their inputs and the ensemble of critics."""

from collections.abc import Callable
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
    log_multiplier: Parameters
    """Of Cal-QL's weight, where that is learned."""
    anchor: Tensor
    """π0's weights, or a slow average of the actor's."""


class Batch(NamedTuple):
    """Normalised observations, unit actions, and rewards in the critics' units."""

    observations: Tensor
    actions: Tensor
    rewards: Tensor
    next_observations: Tensor
    discounts: Tensor
    """γ to the power of the steps that a row spans; 0 at a terminal, but not at a time limit."""
    returns: Tensor
    """The discounted return that followed, or -inf where it is not known."""
    next_actions: Tensor
    """NaN where they are not known."""


class Agent(Protocol):
    """Equations without state. The two steps change `state` in place and draw no random number.

    `noise` is standard normal and shaped like the actions, `draws` times over for the critics.
    `pair` names the critics in the target.
    """

    actor_has_target: ClassVar[bool]

    @property
    def draws(self) -> int: ...

    @property
    def critics(self) -> Critics: ...

    def target(self, state: State, batch: Batch, noise: Tensor, pair: Tensor) -> Tensor: ...

    def critic_step(self, state: State, batch: Batch, noise: Tensor, pair: Tensor) -> Metrics: ...

    def actor_step(self, state: State, batch: Batch, noise: Tensor) -> Metrics: ...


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
        """(members, batch), or (members, samples, batch) for several actions in each state."""
        weights = self.mlp.unpack(vector)
        if members is not None:
            weights = {name: w[members] for name, w in weights.items()}
        inputs = torch.cat([observations.expand(*actions.shape[:-1], -1), actions], dim=-1)
        return self.mlp(weights, inputs.flatten(0, -2)).view(-1, *actions.shape[:-1])

    def target(
        self,
        critic: Parameters,
        states: Tensor,
        actions: Tensor,
        pair: Tensor,
        pessimism: float = 1.0,
    ) -> Tensor:
        """The lower of two target critics. All of a large ensemble would be too pessimistic."""
        members = pair if self.mlp.members > len(pair) else None
        q = self(critic.target, states, actions, members)
        return q.amin(0) if pessimism == 1 else q.mean(0).lerp(q.amin(0), pessimism)

    def value(self, critic: Parameters, states: Tensor, actions: Tensor, rule: str) -> Tensor:
        """What the actor climbs."""
        q = self(critic.values, states, actions, slice(1) if rule == "first" else None)
        return q.amin(0) if rule == "min" else q.mean(0)

    def regress(
        self,
        critic: Parameters,
        batch: Batch,
        y: Tensor,
        weight: float,
        penalty: tuple[Tensor, Callable[[Tensor, Tensor], Tensor]] | None = None,
    ) -> Metrics:
        """One step on weight · Σ_i [mean (Q_i - y)² + w · term_i], which the targets then follow.

        `penalty` is w, and the term as a function of the weights and of Q on the batch. Adam
        ignores `weight`, except against moments that were saved under another one.
        """

        def loss(vector: Tensor) -> tuple[Tensor, Tensor]:
            q = self(vector, batch.observations, batch.actions)
            td = (q - y).square().mean(1)
            if penalty is None:
                return weight * td.sum(), torch.stack([td.mean(), q.mean()])
            term = penalty[1](vector, q)
            total = weight * (td + penalty[0] * term).sum()
            return total, torch.stack([td.mean(), q.mean(), term.mean()])

        _, means = critic.descend(loss)
        critic.follow()
        return dict(zip(("td_loss", "q", "penalty"), means, strict=False))

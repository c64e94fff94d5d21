"""Policies from files that we can evaluate but that our perceptron cannot hold."""

from dataclasses import dataclass

import numpy as np
import torch

from advisor_rl.actor import ActionScale, Actor, Normalizer
from advisor_rl.checkpoints.layers import State, UnsupportedError
from advisor_rl.policy import Policy, StatefulPolicy


@dataclass(frozen=True, eq=False, repr=False)
class Opaque:
    """A function, with the same steps before and after it that an `Actor` has."""

    function: Policy
    observation_width: int | None = None
    normalizer: Normalizer | None = None
    action_scale: ActionScale | None = None
    columns: np.ndarray | None = None
    """The order in which the function takes the observation's columns, where it is another."""
    activation: str = "its own"

    @staticmethod
    def of(function: Policy, width: int | None = None) -> Opaque:
        kind = _StatefulOpaque if isinstance(function, StatefulPolicy) else Opaque
        return kind(function, width)

    def __call__(self, observations: np.ndarray) -> np.ndarray:
        x = np.atleast_2d(observations)
        x = x if self.normalizer is None else self.normalizer(x)
        actions = self.function(x if self.columns is None else x[:, self.columns])
        actions = actions if self.action_scale is None else self.action_scale.to_env(actions)
        return actions[0] if np.ndim(observations) == 1 else actions


class _StatefulOpaque(Opaque):
    function: StatefulPolicy

    def reset(self) -> None:
        self.function.reset()


class _Recurrent:
    def __init__(self, rnn: torch.nn.RNNBase, head: Actor) -> None:
        self._rnn, self._head, self._memory = rnn, head, None

    def reset(self) -> None:
        self._memory = None

    @torch.no_grad()
    def __call__(self, observations: np.ndarray) -> np.ndarray:
        step = torch.tensor(observations[None], dtype=torch.float32, device="cpu")
        features, self._memory = self._rnn(step, self._memory)
        return self._head(features[0].numpy())


def behind_memory(state: State, actor: Actor) -> Opaque:
    """`actor`, fed by the LSTM or GRU whose state dict is `state`."""
    gates, hidden = state["weight_hh_l0"].shape
    width, layers = state["weight_ih_l0"].shape[1], sum("weight_hh" in key for key in state)
    kind = {3 * hidden: torch.nn.GRU, 4 * hidden: torch.nn.LSTM}.get(gates)
    if kind is None:
        raise UnsupportedError("has a memory that is neither an LSTM nor a GRU")
    # On the meta device no weights are drawn, so the global generator is left alone.
    rnn = kind(width, hidden, layers, bias="bias_hh_l0" in state, device="meta")
    rnn.load_state_dict({key: tensor.float() for key, tensor in state.items()}, assign=True)
    head = Actor(actor.network, actor.head, ActionScale.identity(actor.action_width))
    activation = actor.network.mlp.activation
    return _StatefulOpaque(_Recurrent(rnn, head), width, None, actor.action_scale, None, activation)

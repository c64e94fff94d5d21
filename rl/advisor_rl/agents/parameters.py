"""Weights in training: one flat vector, with its target and Adam's state beside it.

Everything changes in place and every knob is a tensor, so a compiled update stays valid.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from advisor_rl.networks import Mlp, Moments, Network, Weights

_BETA1, _BETA2, _EPSILON = 0.9, 0.999, 1e-8


class Parameters(NamedTuple):
    values: Tensor
    target: Tensor
    first: Tensor
    second: Tensor
    steps: Tensor
    lr: Tensor
    polyak: Tensor

    @classmethod
    def fresh(cls, values: Tensor, lr: float, polyak: float = 0.0) -> Parameters:
        zeros, scalar = torch.zeros_like, values.new_tensor
        knobs = scalar(0.0), scalar(lr), scalar(polyak)
        return cls(values, values.clone(), zeros(values), zeros(values), *knobs)

    @classmethod
    def of(cls, network: Network, lr: float, polyak: float, device: torch.device) -> Parameters:
        pack = network.mlp.pack
        parameters = cls.fresh(pack(network.weights).to(device), lr, polyak)
        if network.target is not None:
            parameters.target.copy_(pack(network.target))
        if network.moments is not None:
            parameters.first.copy_(pack(network.moments.first))
            parameters.second.copy_(pack(network.moments.second))
            parameters.steps.fill_(network.moments.steps)
        return parameters

    def snapshot(self, mlp: Mlp, *, with_target: bool = True) -> Network:
        """A copy on the CPU that further training leaves alone."""

        def copy(vector: Tensor) -> Weights:
            return {name: w.contiguous() for name, w in mlp.unpack(vector.cpu().clone()).items()}

        moments = Moments(copy(self.first), copy(self.second), int(self.steps))
        return Network(mlp, copy(self.values), copy(self.target) if with_target else None, moments)

    def descend(self, loss: Callable[[Tensor], tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
        """One Adam step on `loss(values)`, which gives the loss and one more tensor to return."""
        values = self.values.detach().requires_grad_()
        with torch.enable_grad():
            value, extra = loss(values)
            (gradient,) = torch.autograd.grad(value, values)
        self.steps.add_(1)
        self.first.lerp_(gradient, 1 - _BETA1)
        self.second.lerp_(gradient.square(), 1 - _BETA2)
        # Stacked, the two corrections are worked out once. Inductor would do it for each weight.
        rate, gain = torch.stack(
            [self.lr / (1 - _BETA1**self.steps), (1 - _BETA2**self.steps).rsqrt()]
        )
        self.values.sub_(rate * self.first / (self.second.sqrt() * gain + _EPSILON))
        return value.detach(), extra.detach()

    def follow(self) -> None:
        """Move the target toward the values."""
        self.target.lerp_(self.values, self.polyak)

"""The one description of a network, into which every checkpoint format is translated."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

Weights = Mapping[str, Tensor]
"""Tensors named as in `Mlp.shapes`."""

ACTIVATIONS: Mapping[str, Callable[[Tensor], Tensor]] = {
    "relu": F.relu,
    "tanh": torch.tanh,
    "elu": F.elu,
    "silu": F.silu,
    "gelu": F.gelu,
    "mish": F.mish,
    "selu": F.selu,
    "leaky_relu": partial(F.leaky_relu, negative_slope=0.01),
    "sigmoid": torch.sigmoid,
    "softplus": F.softplus,
    "identity": lambda x: x,
}


@dataclass(frozen=True)
class Mlp:
    """The shape of `members` perceptrons that run side by side. It holds no weights."""

    sizes: tuple[int, ...]
    """The widths of the input, each hidden layer and the output."""
    activation: str = "relu"
    layer_norm: Literal["none", "before", "after"] = "none"
    """Where each hidden layer is normalised, relative to its activation."""
    members: int = 1

    def shapes(self) -> dict[str, tuple[int, ...]]:
        shapes: dict[str, tuple[int, ...]] = {}
        for i, (fan_in, fan_out) in enumerate(pairwise(self.sizes)):
            shapes[f"{i}.weight"] = (self.members, fan_out, fan_in)
            shapes[f"{i}.bias"] = (self.members, fan_out)
            if self.layer_norm != "none" and i < len(self.sizes) - 2:
                shapes[f"{i}.gain"] = shapes[f"{i}.shift"] = (self.members, fan_out)
        return shapes

    def initial(self, generator: torch.Generator) -> Weights:
        """Fresh weights, drawn as `torch.nn.Linear` draws them."""
        weights = {}
        for name, shape in self.shapes().items():
            layer, kind = name.split(".")
            empty = torch.empty(shape, dtype=torch.float32, device="cpu")
            if kind in ("gain", "shift"):
                weights[name] = empty.fill_(float(kind == "gain"))
            else:
                bound = self.sizes[int(layer)] ** -0.5
                weights[name] = empty.uniform_(-bound, bound, generator=generator)
        return weights

    def pack(self, weights: Weights) -> Tensor:
        """All weights in one new vector, so that an optimiser step is one operation.

        Matrices lie transposed in it, because that is how their gradients come out.
        """
        return torch.cat([weights[name].transpose(1, -1).reshape(-1) for name in self.shapes()])

    def unpack(self, vector: Tensor) -> Weights:
        """Named views of a packed vector."""
        shapes = self.shapes()
        parts = vector.split([math.prod(shape) for shape in shapes.values()])
        return {
            name: part.view(members, *reversed(sizes)).transpose(1, -1)
            for (name, (members, *sizes)), part in zip(shapes.items(), parts, strict=True)
        }

    def __call__(self, weights: Weights, x: Tensor) -> Tensor:
        """(batch, input) to (members, batch, output)."""
        last = len(self.sizes) - 2
        *_, x = x.expand(len(weights["0.bias"]), -1, -1), *self.hidden(weights, x)
        return self.linear(last, x, weights[f"{last}.weight"], weights[f"{last}.bias"])

    def hidden(self, weights: Weights, x: Tensor) -> Iterator[Tensor]:
        """What each hidden layer passes on, as (members, batch, units)."""
        x = x.expand(len(weights["0.bias"]), -1, -1)
        for i in range(len(self.sizes) - 2):
            x = self.linear(i, x, weights[f"{i}.weight"], weights[f"{i}.bias"])
            if self.layer_norm == "before":
                x = _layer_norm(x, weights[f"{i}.gain"], weights[f"{i}.shift"])
            x = ACTIVATIONS[self.activation](x)
            if self.layer_norm == "after":
                x = _layer_norm(x, weights[f"{i}.gain"], weights[f"{i}.shift"])
            yield x

    def linear(self, layer: int, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return torch.baddbmm(bias.unsqueeze(1), x, weight.mT)


def _layer_norm(x: Tensor, gain: Tensor, shift: Tensor) -> Tensor:
    return torch.addcmul(shift.unsqueeze(1), F.layer_norm(x, x.shape[-1:]), gain.unsqueeze(1))


def stack_layers(
    members: Sequence[Sequence[tuple[Tensor, Tensor]]],
    norms: Sequence[Sequence[tuple[Tensor, Tensor]]] = (),
) -> Weights:
    """Name each member's (weight, bias) pairs, and its LayerNorms' pairs, as `Mlp` does."""
    weights = {}
    for names, modules in ((("weight", "bias"), members), (("gain", "shift"), norms)):
        for i, layer in enumerate(zip(*modules, strict=True)):
            for name, tensors in zip(names, zip(*layer, strict=True), strict=True):
                weights[f"{i}.{name}"] = torch.stack(tensors).detach().float()
    return weights


@dataclass(frozen=True, eq=False, repr=False)
class Moments:
    """Adam's running averages. Without them its first steps move every weight by the full rate."""

    first: Weights
    second: Weights
    steps: int


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """An `Mlp` with its float32 weights on the CPU, and whatever training state was saved."""

    mlp: Mlp
    weights: Weights
    target: Weights | None = None
    moments: Moments | None = None

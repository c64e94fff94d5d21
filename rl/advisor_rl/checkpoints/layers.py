"""Turning the tensors of a state dict into a `Network`."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from advisor_rl.actor import ActionScale
from advisor_rl.errors import InputError
from advisor_rl.networks import ACTIVATIONS, Mlp, Moments, Network, Weights, stack_layers

State = Mapping[str, Tensor]

Chain = Sequence[str | tuple[str, ...]]
"""Module names from input to output. A tuple names heads whose outputs are joined."""

_BATCH_NORM_EPSILON = 1e-5


class UnsupportedError(InputError):
    """The file is sound, but only its own code can say what its network computes."""

    def __init__(self, cause: str) -> None:
        super().__init__(
            f"The checkpoint {cause}. Load it with its own library and pass the policy as a "
            "function (module:attribute), or export it to ONNX."
        )


def under(state: State, prefix: str) -> dict[str, Tensor]:
    """The state dict of one submodule."""
    return {key.removeprefix(prefix): t for key, t in state.items() if key.startswith(prefix)}


def modules(state: State, prefix: str = "") -> list[str]:
    """The modules below `prefix` that have a weight, in the order in which they were saved."""
    keys = (key for key in state if key.startswith(prefix) and key.endswith(".weight"))
    return [key.removesuffix(".weight") for key in keys]


def activation_named(name: str) -> str | None:
    """Our name for a torch class such as "LeakyReLU", or a library's name such as "swish"."""
    plain = re.sub(r"[^a-z]", "", name.lower())
    aliases = {
        "swish": "silu",
        "leakyrelu": "leaky_relu",
        "lrelu": "leaky_relu",
        "none": "identity",
    }
    return aliases.get(plain, plain if plain in ACTIVATIONS else None)


def read_network(
    state: State,
    members: Sequence[Chain],
    activation: str,
    *,
    layer_norm: Literal["before", "after"] = "before",
    target: State | None = None,
    optimizer: Mapping[str, Any] | None = None,
) -> Network:
    """`target` has the same keys as `state`, and `optimizer` was built on its parameters."""
    weights = _weights(state, members)
    matrices = [w for name, w in weights.items() if name.endswith(".weight")]
    sizes = (matrices[0].shape[2], *(matrix.shape[1] for matrix in matrices))
    mlp = Mlp(sizes, activation, layer_norm if "0.gain" in weights else "none", len(members))
    if mlp.shapes() != {name: w.shape for name, w in weights.items()}:
        raise UnsupportedError("has layers that do not form one perceptron")
    return Network(
        mlp,
        weights,
        _weights(target, members) if target else None,
        _moments(state, members, optimizer) if optimizer else None,
    )


def read_ensemble(
    members: Sequence[State],
    activation: str,
    targets: Sequence[State] = (),
    optimizer: Mapping[str, Any] | None = None,
) -> Network:
    """Critics that each have a state dict of their own."""
    state, target = (
        {f"{i}.{key}": tensor for i, part in enumerate(parts) for key, tensor in part.items()}
        for parts in (members, targets)
    )
    chains = [modules(state, f"{i}.") for i in range(len(members))]
    return read_network(state, chains, activation, target=target, optimizer=optimizer)


def _weights(state: State, members: Sequence[Chain]) -> Weights:
    linears, norms = zip(*(_layers(state, chain) for chain in members), strict=True)
    return stack_layers(linears, norms)


def _layers(state: State, chain: Chain) -> tuple[list[tuple[Tensor, Tensor]], ...]:
    linears, norms, pending = [], [], None
    for link in chain:
        names = (link,) if isinstance(link, str) else link
        weight = torch.cat([state[f"{name}.weight"] for name in names])
        bias = torch.cat([_bias(state, name) for name in names])
        if f"{link}.running_var" in state:  # at test time BatchNorm is affine: fold it forward
            gain = weight / (state[f"{link}.running_var"] + _BATCH_NORM_EPSILON).sqrt()
            pending = gain, bias - gain * state[f"{link}.running_mean"]
        elif weight.ndim == 1 and pending is None:
            norms.append((weight, bias))
        elif weight.ndim == 2:
            if pending is not None:
                weight, bias, pending = weight * pending[0], bias + weight @ pending[1], None
            linears.append((weight, bias))
        else:
            raise UnsupportedError("has layers other than linear ones and their normalisation")
    return linears, norms


def _bias(state: State, name: str) -> Tensor:
    weight = state[f"{name}.weight"]
    return state.get(f"{name}.bias", weight.new_zeros(len(weight)))


def _moments(state: State, members: Sequence[Chain], adam: Mapping[str, Any]) -> Moments | None:
    """An optimiser knows parameters by position, which is their order in the state dict."""
    slots = [adam["state"].get(i, {}) for group in adam["param_groups"] for i in group["params"]]
    shapes = [slot["exp_avg"].shape if "exp_avg" in slot else None for slot in slots]
    if shapes != [tensor.shape for tensor in state.values()]:
        return None
    first, second = (
        _weights({key: slot[kind] for key, slot in zip(state, slots, strict=True)}, members)
        for kind in ("exp_avg", "exp_avg_sq")
    )
    return Moments(first, second, int(slots[0]["step"]))


def learning_rate(optimizer: Mapping[str, Any] | None, default: float) -> float:
    """The rate last used, unless a schedule had brought it down to nearly nothing."""
    rate = float(optimizer["param_groups"][0]["lr"]) if optimizer else 0.0
    return rate if rate >= 1e-5 else default


def with_log_std(network: Network, log_std: Tensor) -> Network:
    """Append a log-std that does not depend on the state: zero weights and a bias."""
    last = len(network.mlp.sizes) - 2
    weight, bias = f"{last}.weight", f"{last}.bias"

    def joined(weights: Weights, rows: Tensor, offsets: Tensor) -> Weights:
        more = {weight: rows, bias: offsets}
        return {k: torch.cat([w, more[k]], 1) if k in more else w for k, w in weights.items()}

    zeros = torch.zeros_like(network.weights[weight])
    constant = log_std.float().reshape(1, -1).expand_as(network.weights[bias])
    if moments := network.moments:  # the new rows start at rest, with the mean rows' step size
        first = joined(moments.first, zeros, torch.zeros_like(constant))
        second = joined(moments.second, moments.second[weight], moments.second[bias])
        moments = Moments(first, second, moments.steps)
    return Network(
        replace(network.mlp, sizes=(*network.mlp.sizes[:-1], 2 * network.mlp.sizes[-1])),
        joined(network.weights, zeros, constant),
        joined(network.target, zeros, constant) if network.target else None,
        moments,
    )


def then_affine(network: Network, matrix: np.ndarray, shift: np.ndarray | float = 0.0) -> Network:
    """The network whose output is matrix @ output + shift."""
    a, b = torch.tensor(matrix, device="cpu").double(), torch.tensor(shift, device="cpu").double()
    last = len(network.mlp.sizes) - 2
    folded = _with_layer(network, last, lambda weight, bias: (a @ weight, bias @ a.T + b))
    return replace(folded, mlp=replace(network.mlp, sizes=(*network.mlp.sizes[:-1], len(a))))


def mean_of_quantiles(critic: Network) -> Network:
    count = critic.mlp.sizes[-1]
    return critic if count == 1 else then_affine(critic, np.full((1, count), 1 / count))


def taking_unit_actions(critic: Network, scale: ActionScale) -> Network:
    """The same Q-function, for a critic that was trained on `scale.to_env` of the action."""
    if not scale.center.any() and (scale.radius == 1).all():
        return critic
    center, radius = (torch.tensor(x, device="cpu") for x in (scale.center, scale.radius))

    def fold(weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        states, actions = weight.tensor_split([-len(radius)], dim=-1)
        return torch.cat([states, actions * radius], -1), bias + actions @ center

    return _with_layer(critic, 0, fold)


def with_inputs_from(network: Network, columns: np.ndarray) -> Network:
    """The network that takes x where this one takes x[columns]. Later inputs stay in place."""
    order = [*np.argsort(columns), *range(len(columns), network.mlp.sizes[0])]
    return _with_layer(network, 0, lambda weight, bias: (weight[..., order], bias))


def _with_layer(
    network: Network, index: int, change: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
) -> Network:
    """Adam's moments describe the old parameters, so they are left behind."""
    names = f"{index}.weight", f"{index}.bias"

    def changed(weights: Weights) -> Weights:
        layer = change(*(weights[name].double() for name in names))
        return {**weights, **{name: t.float() for name, t in zip(names, layer, strict=True)}}

    target = changed(network.target) if network.target else None
    return Network(network.mlp, changed(network.weights), target)

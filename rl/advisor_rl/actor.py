"""A policy that our networks hold exactly: normaliser, perceptron, head and action scaling."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from advisor_rl.networks import Network, Weights


@dataclass(frozen=True, eq=False)
class Normalizer:
    """Frozen statistics: clip((observation - mean) / scale, ±clip), worked out in float64."""

    mean: Any
    """Like the other two, an array, or a tensor after `to`."""
    scale: Any
    clip: Any = None

    def to(self, device: torch.device) -> Normalizer:
        """The same statistics, for tensors on `device`."""
        clip = None if self.clip is None else _tensor(self.clip, device)
        return Normalizer(_tensor(self.mean, device), _tensor(self.scale, device), clip)

    def __call__[Values: (np.ndarray, Tensor)](self, observations: Values) -> Values:
        scaled = (observations - self.mean) / self.scale
        return scaled if self.clip is None else scaled.clip(-self.clip, self.clip)


@dataclass(frozen=True, eq=False)
class ActionScale:
    """action = center + radius * unit. Actors emit, and critics take, unit actions."""

    center: Any
    """Like `radius`, an array, or a tensor after `to`."""
    radius: Any

    @classmethod
    def between(cls, low: np.ndarray, high: np.ndarray) -> ActionScale:
        low, high = np.ravel(low).astype(float), np.ravel(high).astype(float)
        return cls((high + low) / 2, (high - low) / 2)

    @classmethod
    def identity(cls, width: int) -> ActionScale:
        return cls(np.zeros(width), np.ones(width))

    def to(self, device: torch.device) -> ActionScale:
        """The same scale, for tensors on `device`."""
        return ActionScale(_tensor(self.center, device), _tensor(self.radius, device))

    def to_env[Values: (np.ndarray, Tensor)](self, unit: Values) -> Values:
        return self.center + self.radius * unit

    def to_unit[Values: (np.ndarray, Tensor)](self, actions: Values) -> Values:
        return (actions - self.center) / (self.radius + (self.radius == 0))


def _tensor(values: Any, device: torch.device) -> Tensor:
    """In the precision of the array, so that both give the same numbers."""
    if isinstance(values, Tensor):
        return values.to(device)
    return torch.tensor(np.asarray(values), device=device)


@dataclass(frozen=True)
class Head:
    """How the last layer's output becomes a unit action."""

    squash: Literal["tanh", "clip", "none"] = "tanh"
    stochastic: bool = False
    """Whether the output is a Gaussian's mean followed by its log-std, or the mean alone."""
    mean_clip: float | None = None
    log_std_range: tuple[float, float] = (-20.0, 2.0)
    log_std_rule: Literal["clamp", "tanh"] = "clamp"

    def mean(self, output: Tensor) -> Tensor:
        mean = output.chunk(2, dim=-1)[0] if self.stochastic else output
        return mean if self.mean_clip is None else mean.clamp(-self.mean_clip, self.mean_clip)

    def log_std(self, output: Tensor) -> Tensor:
        raw, (low, high) = output.chunk(2, dim=-1)[1], self.log_std_range
        if self.log_std_rule == "tanh":
            return low + (high - low) * (raw.tanh() + 1) / 2
        return raw.clamp(low, high)

    def bound(self, x: Tensor) -> Tensor:
        if self.squash == "tanh":
            return x.tanh()
        return x.clamp(-1, 1) if self.squash == "clip" else x

    def mode(self, output: Tensor) -> Tensor:
        """The deterministic action."""
        return self.bound(self.mean(output))

    def draw(self, output: Tensor, noise: Tensor) -> Tensor:
        """The Gaussian's value for standard normal `noise`, before it is bounded."""
        return torch.addcmul(self.mean(output), self.log_std(output).exp(), noise)

    def sample(self, output: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The action for standard normal `noise`, and its log-density."""
        x = self.draw(output, noise)
        log_density = -0.5 * noise.square() - self.log_std(output) - 0.5 * math.log(2 * math.pi)
        if self.squash == "tanh":  # log(1 - tanh²x), in a form that does not underflow
            log_density = log_density - 2 * (math.log(2) - x - F.softplus(-2 * x))
        return self.bound(x), log_density.sum(-1)


@dataclass(frozen=True, eq=False, repr=False)
class Actor:
    """Calling it gives the deterministic action, so it is a `Policy`."""

    network: Network
    head: Head
    action_scale: ActionScale
    normalizer: Normalizer | None = None

    @property
    def observation_width(self) -> int:
        return self.network.mlp.sizes[0]

    @property
    def action_width(self) -> int:
        return len(self.action_scale.radius)

    def normalized(self, observations: np.ndarray) -> np.ndarray:
        return observations if self.normalizer is None else self.normalizer(observations)

    def inputs(self, observations: np.ndarray) -> Tensor:
        """Raw observations as the actor's and the critics' first layer takes them."""
        return torch.from_numpy(np.array(self.normalized(observations), dtype=np.float32))

    def __call__(self, observations: np.ndarray) -> np.ndarray:
        """Actions for a batch of observations, or the action for one."""
        return PlacedActor(self, self.network.weights)(observations)

    def on(self, device: torch.device, noise: np.random.Generator | None = None) -> PlacedActor:
        """The policy with its weights on `device`. Given `noise`, it samples its actions."""
        weights = {name: w.to(device, copy=True) for name, w in self.network.weights.items()}
        bare = replace(self, network=Network(self.network.mlp, weights))
        return PlacedActor(bare, weights, noise if self.head.stochastic else None)

    def for_tensors(self, device: torch.device) -> Callable[[Tensor], Tensor]:
        return self.on(device).for_tensors(device)

    def with_scales_on(self, device: torch.device) -> Actor:
        """With a normaliser and an action scale that take tensors on `device`."""
        normalizer = self.normalizer and self.normalizer.to(device)
        return replace(self, normalizer=normalizer, action_scale=self.action_scale.to(device))

    def portable(self) -> PlacedActor:
        return self.on(torch.device("cpu"))


@dataclass(frozen=True, eq=False, repr=False)
class PlacedActor:
    """An actor whose weights are on one device. It is a `TensorPolicy` and a `PortablePolicy`."""

    actor: Actor
    weights: Weights
    noise: np.random.Generator | None = None

    def __call__(self, observations: np.ndarray) -> np.ndarray:
        actor, observations = self.actor, np.asarray(observations)
        x = actor.inputs(np.atleast_2d(observations)).to(self.weights["0.bias"].device)
        draw = None
        if self.noise is not None:
            normal = self.noise.standard_normal((len(x), actor.action_width), dtype=np.float32)
            draw = torch.from_numpy(normal).to(x.device)
        unit = self._unit(x, draw).numpy(force=True)
        actions = actor.action_scale.to_env(unit).astype(np.float32)
        return actions[0] if observations.ndim == 1 else actions

    def for_tensors(self, device: torch.device) -> Callable[[Tensor], Tensor]:
        actor, placed = self.actor.with_scales_on(device), self.actor.on(device)
        normalizer, scale, generator = actor.normalizer, actor.action_scale, None
        if self.noise is not None:
            generator = torch.Generator(device).manual_seed(int(self.noise.integers(2**63)))

        def act(observations: Tensor) -> Tensor:
            x = (normalizer(observations) if normalizer else observations).float()
            shape, draw = (len(x), actor.action_width), None
            if generator is not None:
                draw = torch.randn(shape, generator=generator, device=device, dtype=x.dtype)
            return scale.to_env(placed._unit(x, draw)).float()

        return act

    def portable(self) -> PlacedActor | None:
        return self if self.noise is None and self.weights["0.bias"].is_cpu else None

    def _unit(self, x: Tensor, draw: Tensor | None) -> Tensor:
        head = self.actor.head
        with torch.no_grad():
            output = self.actor.network.mlp(self.weights, x)[0]
            return head.mode(output) if draw is None else head.bound(head.draw(output, draw))

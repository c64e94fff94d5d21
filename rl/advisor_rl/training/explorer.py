"""The exploring policy. It acts on a copy of the weights, so it never waits for an update."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from advisor_rl.actor import Actor, Head
from advisor_rl.compiling import Step
from advisor_rl.errors import diverged
from advisor_rl.networks import Mlp
from advisor_rl.settings import AgentSettings

_DRAWN_AHEAD = 256


class Explorer:
    """One thread may call `act` while another calls `adopt`."""

    def __init__(
        self,
        actor: Actor,
        settings: AgentSettings,
        rng: np.random.Generator,
        slots: int,
        tensor_device: torch.device | None,
        noise_share: Callable[[], float],
    ) -> None:
        """It lives where the observations do: on the CPU, unless they are tensors elsewhere."""
        self._actor = actor if tensor_device is None else actor.with_scales_on(tensor_device)
        self._rng, self._slots, self._noise_share = rng, slots, noise_share
        self._device = tensor_device or torch.device("cpu")
        self._weights = actor.network.mlp.pack(actor.network.weights).to(self._device)
        widths = actor.observation_width, actor.action_width
        example = self._weights, *(self._weights.new_zeros(slots, width) for width in widths)
        spread = None if settings.algorithm == "sac" else settings.exploration_noise
        exploring = _Exploring(actor.network.mlp, actor.head, spread)
        self.step = Step(exploring, (), *example, brief=slots == 1)
        self._noise: list[Tensor] = []

    def adopt(self, weights: Tensor) -> None:
        self._weights = weights.to(self._device, copy=True)

    def act(self, observations: Any, *, uniform: bool = False) -> Any:
        """Actions in the environment's units, for one raw observation from each slot."""
        if not self._noise:
            shape = _DRAWN_AHEAD, self._slots, self._actor.action_width
            drawn = self._rng.standard_normal(shape, np.float32)
            self._noise = list(torch.from_numpy(drawn).to(self._device))
        noise = self._noise.pop()
        inputs: Any = self._actor.normalized(observations)
        hosted = isinstance(inputs, np.ndarray)
        if uniform:
            unit: Any = torch.erf(noise / 2**0.5)
        else:
            if hosted:
                inputs = torch.from_numpy(inputs.astype(np.float32, order="C"))
            else:
                inputs = inputs.float().contiguous()
            if (share := self._noise_share()) != 1:
                noise = share * noise
            unit = self.step.run(self._weights, inputs, noise)["unit"]
        if hosted and not np.isfinite(unit := unit.numpy()).all():
            raise diverged("policy's action")
        return self._actor.action_scale.to_env(unit)

    def dump(self) -> dict[str, Any]:
        noise = list(self._noise)
        return {"rng": self._rng.bit_generator.state, "noise": torch.stack(noise) if noise else []}

    def restore(self, saved: dict[str, Any]) -> None:
        self._rng.bit_generator.state = saved["rng"]
        self._noise = [draw.to(self._device) for draw in saved["noise"]]


@dataclass(frozen=True)
class _Exploring:
    """SAC samples from its policy. TD3 adds noise of a fixed `spread`."""

    mlp: Mlp
    head: Head
    spread: float | None

    def __call__(self, weights: Tensor, inputs: Tensor, noise: Tensor) -> dict[str, Tensor]:
        output = self.mlp(self.mlp.unpack(weights), inputs)[0]
        if self.spread is None:
            return {"unit": self.head.bound(self.head.draw(output, noise))}
        return {"unit": (self.head.mode(output) + self.spread * noise).clamp(-1, 1)}

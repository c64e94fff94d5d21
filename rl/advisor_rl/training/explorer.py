"""The exploring policy. It acts on a copy of the weights, so it never waits for an update."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from advisor_rl.actor import Actor
from advisor_rl.agents.agent import Agent
from advisor_rl.errors import diverged
from advisor_rl.training.compiling import compile_step
from advisor_rl.training.replay import for_tensors

_DRAWN_AHEAD = 256


class Explorer:
    """One thread may call `act` while another calls `adopt`."""

    def __init__(
        self,
        actor: Actor,
        agent: Agent,
        rng: np.random.Generator,
        slots: int,
        tensor_device: torch.device | None,
    ) -> None:
        """It lives where the observations do: on the CPU, unless they are tensors elsewhere."""
        self._actor = actor if tensor_device is None else for_tensors(actor, tensor_device)
        self._agent, self._rng, self._slots = agent, rng, slots
        self._device = tensor_device or torch.device("cpu")
        self._weights = actor.network.mlp.pack(actor.network.weights).to(self._device)
        self._step: Callable[[Tensor, Tensor, Tensor], Tensor] = self._explore
        self._noise: list[Tensor] = []

    def adopt(self, weights: Tensor) -> None:
        self._weights = weights.to(self._device, copy=True)

    def compile(self) -> None:
        """One kernel on one thread, which has no other thread to wait for."""
        widths = self._actor.observation_width, self._actor.action_width
        example = [self._weights.new_zeros(self._slots, width) for width in widths]
        self._step = compile_step(self._explore, (), self._weights, *example, one_thread=True)

    def act(self, observations: Any, *, uniform: bool = False) -> Any:
        """Actions in the environment's units, for one raw observation from each slot."""
        if not self._noise:
            shape = _DRAWN_AHEAD, self._slots, self._actor.action_width
            drawn = self._rng.standard_normal(shape, np.float32)
            self._noise = list(torch.from_numpy(drawn).to(self._device))
        noise, inputs = self._noise.pop(), self._actor.normalized(observations)
        hosted = isinstance(inputs, np.ndarray)
        if uniform:
            unit: Any = torch.erf(noise / 2**0.5)
        else:
            x: Any = torch.from_numpy(inputs.astype(np.float32)) if hosted else inputs
            unit = self._step(self._weights, x if hosted else x.float().contiguous(), noise)
        if hosted and not np.isfinite(unit := unit.numpy()).all():
            raise diverged("policy's action")
        return self._actor.action_scale.to_env(unit)

    def dump(self) -> dict[str, Any]:
        noise = list(self._noise)
        return {"rng": self._rng.bit_generator.state, "noise": torch.stack(noise) if noise else []}

    def restore(self, saved: dict[str, Any]) -> None:
        self._rng.bit_generator.state = saved["rng"]
        self._noise = [draw.to(self._device) for draw in saved["noise"]]

    def _explore(self, weights: Tensor, inputs: Tensor, noise: Tensor) -> Tensor:
        mlp = self._actor.network.mlp
        return self._agent.explore(mlp(mlp.unpack(weights), inputs)[0], noise)

"""Behaviour cloning: regressing an actor on logged actions."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from advisor_rl.actor import ActionScale, Actor, Head, Normalizer
from advisor_rl.agents.parameters import Parameters
from advisor_rl.checkpoints.checkpoint import Checkpoint
from advisor_rl.errors import TrainingError
from advisor_rl.networks import Mlp, Network

BATCH = 256
LR = 1e-3


def fresh_actor(
    observations: np.ndarray,
    scale: ActionScale,
    hidden: Sequence[int],
    head: Head,
    generator: torch.Generator,
) -> Actor:
    """An untrained actor that standardises its inputs by the statistics of `observations`."""
    spread = observations.std(axis=0, dtype=float)
    normalizer = Normalizer(
        observations.mean(axis=0, dtype=float), np.where(spread > 1e-6, spread, 1)
    )
    mlp = Mlp((observations.shape[1], *hidden, len(scale.radius) * (1 + head.stochastic)))
    return Actor(Network(mlp, mlp.initial(generator)), head, scale, normalizer)


class Cloner:
    """Least squares for a clipping actor, under a cosine schedule that ends after `updates`."""

    def __init__(
        self,
        actor: Actor,
        observations: np.ndarray,
        actions: np.ndarray,
        updates: int,
        generator: torch.Generator,
        device: torch.device = torch.device("cpu"),  # noqa: B008
    ) -> None:
        self._actor, self._mlp, self._generator = actor, actor.network.mlp, generator
        self._inputs = actor.inputs(observations).to(device)
        self._targets = self._inputs.new_tensor(actor.action_scale.to_unit(actions).clip(-1, 1))
        self._parameters = Parameters.fresh(self._mlp.pack(actor.network.weights).to(device), LR)
        self._done, self._updates, self._latest = 0, updates, self._inputs.new_zeros(())

    @property
    def actor(self) -> Actor:
        weights = self._parameters.snapshot(self._mlp).weights
        return replace(self._actor, network=Network(self._mlp, weights))

    def update(self) -> None:
        self._parameters.lr.fill_(LR * (1 + math.cos(math.pi * self._done / self._updates)) / 2)
        self._latest, _ = self._parameters.descend(self._loss)
        self._done += 1

    def metrics(self) -> dict[str, float]:
        if not math.isfinite(loss := float(self._latest)):
            raise TrainingError("Cloning diverged. Check the scale of the observations.")
        return {"actor_loss": loss}

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.actor)

    def _loss(self, vector: Tensor) -> tuple[Tensor, Tensor]:
        rows = torch.randint(len(self._inputs), (BATCH,), generator=self._generator)
        output = self._mlp(self._mlp.unpack(vector), self._inputs[rows])[0]
        wanted = self._targets[rows]
        # Overshooting a bound that the logged action is at costs nothing: both are clipped to it.
        error = torch.where((wanted.abs() == 1) & (output * wanted > 1), 0, output - wanted)
        return error.square().mean(), error

"""Behaviour cloning: regressing an actor on logged actions."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from advisor_rl.actor import ActionScale, Actor, Head, Normalizer
from advisor_rl.agents.agent import Metrics
from advisor_rl.agents.parameters import Parameters
from advisor_rl.checkpoints.checkpoint import Checkpoint
from advisor_rl.compiling import Step, compile_steps, graphed
from advisor_rl.errors import TrainingError
from advisor_rl.networks import Mlp, Network
from advisor_rl.training.precision import Precision, in_precision
from advisor_rl.training.table import Table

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
        examples: tuple[np.ndarray, np.ndarray] | int,
        updates: int,
        generator: torch.Generator,
        device: torch.device = torch.device("cpu"),  # noqa: B008
        precision: Precision = "float32",
    ) -> None:
        """`examples` are observations and actions, or their number where a saved run has them."""
        self._actor, self._generator, self._updates = actor, generator, updates
        mlp, self.precision = in_precision(actor.network.mlp, precision), precision
        widths = [actor.observation_width, actor.action_width]
        size = examples if isinstance(examples, int) else len(examples[0])
        self.table = Table(size, 0, sum(widths), device)
        if not isinstance(examples, int):
            inputs, targets = self.table.rows.split(widths, dim=1)
            inputs.copy_(actor.inputs(examples[0]))
            targets.copy_(torch.from_numpy(actor.action_scale.to_unit(examples[1]).clip(-1, 1)))
        self._picks = torch.zeros(BATCH, dtype=torch.int64, device=device)
        self._rows = self.table.rows.new_zeros(BATCH, sum(widths))
        self._parameters = Parameters.fresh(mlp.pack(actor.network.weights).to(device), LR)
        self._step = Step(_Regression(mlp), (self._parameters, *self._rows.split(widths, dim=1)))
        self._replay: Callable[[], Metrics] | None = None
        self._latest: Tensor | float = 0.0
        self.updated = 0

    @property
    def actor(self) -> Actor:
        mlp = self._actor.network.mlp
        return replace(self._actor, network=Network(mlp, self._parameters.snapshot(mlp).weights))

    @property
    def load(self) -> int:
        """The multiplications in one pass over a batch."""
        return len(self._parameters.values) * BATCH

    def compile(self) -> None:
        compile_steps(self._step)

    def update(self) -> None:
        self._parameters.lr.fill_(LR * (1 + math.cos(math.pi * self.updated / self._updates)) / 2)
        picks = torch.randint(self.table.fixed, (BATCH,), generator=self._generator, device="cpu")
        self._picks.copy_(picks, non_blocking=True)
        self._replay = self._replay or graphed(self._run, self._parameters)
        self._latest = self._replay()["actor_loss"]
        self.updated += 1

    def metrics(self) -> dict[str, float]:
        if not math.isfinite(loss := float(self._latest)):
            raise TrainingError("Cloning diverged. Check the scale of the observations.")
        return {"actor_loss": loss}

    def checkpoint(self) -> Checkpoint:
        self.metrics()
        return Checkpoint(self.actor)

    def dump(self) -> dict[str, Any]:
        """All that changes as it learns."""
        return {
            "weights": list(self._parameters),
            "updated": self.updated,
            "metrics": self.metrics(),
            "rng": self._generator.get_state(),
        }

    def restore(self, saved: dict[str, Any]) -> None:
        for tensor, value in zip(self._parameters, saved["weights"], strict=True):
            tensor.copy_(value.view_as(tensor))
        self.updated, self._latest = saved["updated"], saved["metrics"]["actor_loss"]
        self._generator.set_state(saved["rng"])

    def _run(self) -> Metrics:
        torch.index_select(self.table.rows, 0, self._picks, out=self._rows)
        return self._step.run()


@dataclass(frozen=True)
class _Regression:
    mlp: Mlp

    def __call__(self, parameters: Parameters, inputs: Tensor, wanted: Tensor) -> Metrics:
        def loss(vector: Tensor) -> tuple[Tensor, Tensor]:
            output = self.mlp(self.mlp.unpack(vector), inputs)[0]
            # Overshooting a bound that the logged action is at costs nothing: both are clipped.
            error = torch.where((wanted.abs() == 1) & (output * wanted > 1), 0, output - wanted)
            return error.square().mean(), error

        return {"actor_loss": parameters.descend(loss)[0]}

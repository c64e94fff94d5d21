"""An agent with its state, its replay and its recipe's schedule: act, observe, update."""

import math
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from advisor_rl.agents.agent import Agent, Critics, State
from advisor_rl.agents.parameters import Parameters
from advisor_rl.agents.sac import Sac
from advisor_rl.agents.td3 import Td3
from advisor_rl.checkpoints.checkpoint import Checkpoint
from advisor_rl.compiling import compile_steps
from advisor_rl.data.dataset import Transitions
from advisor_rl.errors import diverged
from advisor_rl.recipe import Recipe, Reset
from advisor_rl.training.anchoring import Level, Pace
from advisor_rl.training.explorer import Explorer
from advisor_rl.training.precision import Precision, in_precision
from advisor_rl.training.replay import Replay
from advisor_rl.training.resets import renew
from advisor_rl.training.start import Start
from advisor_rl.training.updates import Updates

MAX_CAPACITY = 1_000_000

DORMANCY_ROWS = 4_096
"""A unit that only rare states need looks dormant on one batch, and the policy fails without it."""

# New critics learn the values of the frozen actor from this many of its own steps.
FIT_STEPS = 5_000
FIT_UPDATES_A_STEP = 2
FIT_DATA_SHARE = 0.8
"""Even poor data shows what other actions do, and the targets still follow the actor."""
FIT_POLYAK = 0.05
"""A return travels back one step for each 1 / polyak updates, and a frozen actor bears the pace."""
RAMP_UPDATES = 2_000
"""The actor's learning rate then rises from zero, as a fresh Adam's first steps are blind."""

_HELD_ELSEWHERE = (
    *("discount", "reward_scale", "reward_shift", "return_steps", "exploration_noise"),
    *("polyak", "temperature", "actor_lr", "critic_lr", "temperature_lr"),
    *("anchor_polyak", "critic_polyak", "noise_taper"),
)
"""The updates' equations go without these, so that checkpoints share their compiled code."""

Work = Literal["fit", "update", "reset"]


class Learner:
    """`act` may run in one thread while everything else runs in another."""

    def __init__(
        self,
        start: Start,
        recipe: Recipe,
        offline: Transitions | int | None,
        *,
        steps: int,
        seed: int = 0,
        device: torch.device = torch.device("cpu"),  # noqa: B008
        precision: Precision = "float32",
        slots: int = 1,
        tensor_device: torch.device | None = None,
        level: Level | None = None,
    ) -> None:
        """`steps` is the length of the run, which sizes the buffer and the critics' first fit.

        A tensor environment steps `slots` episodes at once, and has a `tensor_device`. With the
        first actor's `level`, the `pace` depends on how good the policy is.
        """
        actor, critic, settings, fit_critic = start
        recipe, self._actor_ramp = _schedule(recipe, steps, fit_critic)
        own_fit = FIT_UPDATES_A_STEP * min(recipe.warmup_steps, FIT_STEPS)
        self.fit_updates = (recipe.data_fit_updates or own_fit) * fit_critic
        learning_steps = max(steps - recipe.warmup_steps, 0)
        self.planned_updates = self.fit_updates + learning_steps * recipe.update_ratio
        self.start, self.recipe, self.precision, self._steps = start, recipe, precision, steps
        self._rng, acting_rng = np.random.default_rng(seed).spawn(2)
        self.pace = Pace(level, settings)
        if recipe.restarts:
            self.pace.start_over()
        self.replay = Replay(
            actor,
            settings,
            offline or 0,
            min(steps, MAX_CAPACITY),
            device,
            slots=slots,
            annotate=recipe.regularize,
            on_episode=self.pace.note,
        )
        self._share = {"none": 0, "append": None}.get(recipe.replay, recipe.offline_share)
        self._delay = settings.policy_delay if settings.algorithm == "td3" else 1
        self.agent: Agent = (Sac if settings.algorithm == "sac" else Td3)(
            in_precision(actor.network.mlp, precision),
            actor.head,
            Critics(in_precision(critic.mlp, precision)),
            replace(settings, **dict.fromkeys(_HELD_ELSEWHERE, math.nan)),  # type: ignore[arg-type]
            recipe.regularize,
        )
        # TD3 moves its targets only with the actor. The critics' move as far, in smaller steps.
        self._critic_polyak = settings.critic_polyak or 1 - (1 - settings.polyak) ** (
            1 / self._delay
        )
        self.state = _first_state(start, FIT_POLYAK if fit_critic else self._critic_polyak, device)
        self._explorer = Explorer(
            actor, settings, acting_rng, slots, tensor_device, self.pace.noise_share
        )
        self.act = self._explorer.act
        self.observe, self.table = self.replay.add, self.replay.table
        self._updates = Updates(
            self.agent, self.state, self.replay, settings.batch_size, recipe.update_ratio
        )
        self._metrics: dict[str, Tensor | float] = {}
        self.fitted = self.updated = 0

    @property
    def temperature(self) -> float:
        return float(self.state.log_temperature.values.exp())

    @property
    def step(self) -> int:
        """The steps of the environment that have been observed and learned from."""
        return min(self.replay.added, self.recipe.warmup_steps + self.updated)

    @property
    def load(self) -> int:
        """The multiplications in one pass of the critics over all that an update has them score."""
        actions = 1 + (self.agent.draws - 1) / 3  # Cal-QL's skip the target's pass
        return round(len(self.state.critic.values) * self.start.settings.batch_size * actions)

    def compile(self) -> None:
        """It changes no weight and draws none of our numbers."""
        acting = [self._explorer.step] if self._steps else []  # pretraining never acts
        compile_steps(*self._updates.steps, *acting)

    def work(self) -> Work | None:
        """Do the next small thing that the observed steps have paid for, if there is one."""
        recipe, paid = self.recipe, min(self.replay.added, self._steps) - self.recipe.warmup_steps
        if paid >= 0 and self.fitted < self.fit_updates:
            self._fit_critic()
            return "fit"
        if paid <= self.updated:
            return None
        self.update()
        if recipe.reset and self.step < self._steps and recipe.reset.is_due(self.updated):
            self.reset(recipe.reset)
            return "reset"
        return "update"

    def update(self) -> None:
        """What one step of the environment pays for."""
        settings, self.updated = self.start.settings, self.updated + 1
        for parameters, lr, ramp in (
            (self.state.actor, settings.actor_lr, self._actor_ramp),
            (self.state.critic, settings.critic_lr, self.recipe.lr_warmup_steps),
        ):
            if self.updated <= ramp:
                parameters.lr.fill_(lr * self.updated / ramp)
        with_actor = self.updated % self._delay == 0
        self._metrics |= self._updates(self.recipe.update_ratio, with_actor, self._share, self._rng)
        if with_actor and settings.anchor_weight and settings.algorithm == "td3":
            self.state.anchor.lerp_(self.state.actor.values, self.pace.anchor_rate)
        if with_actor and self._steps:
            self._explorer.adopt(self.state.actor.values)

    def reset(self, reset: Reset) -> None:
        generator = torch.Generator().manual_seed(int(self._rng.integers(2**63)))
        states, actions, *_ = self.replay.batch(self.replay.table.rows[:0])
        if reset.kind == "dormant":
            states, actions, *_ = self.replay.sample(DORMANCY_ROWS, self._share, self._rng)
        actor, critic, settings, _ = self.start
        renew(reset, actor.network.mlp, self.state.actor, states, generator)
        renew(reset, critic.mlp, self.state.critic, torch.cat([states, actions], 1), generator)
        self.state.anchor.lerp_(self.state.actor.values, float(not self.recipe.kl_weight))
        if reset.kind in ("full", "last-layers"):
            self.pace.start_over()
        if reset.kind == "full" and settings.temperature_lr:
            for tensor in self.state.log_temperature[:5]:  # all but its two rates; log 1 = 0
                tensor.zero_()
        self._explorer.adopt(self.state.actor.values)

    def metrics(self) -> dict[str, float]:
        """Those of the latest update. Reading them waits for the device, so do it rarely."""
        values = {name: float(value) for name, value in self._metrics.items()}
        for name, value in values.items():
            if not math.isfinite(value):
                raise diverged(name)
        return values

    def checkpoint(self) -> Checkpoint:
        """A copy of everything that later fine-tuning inherits. It would trust unfitted critics."""
        self._require_finite()
        actor, critic, settings, _ = self.start
        network = self.state.actor.snapshot(
            actor.network.mlp, with_target=self.agent.actor_has_target
        )
        if settings.average_actor and network.target is not None:
            network = replace(network, weights=network.target)
        weight = settings.cql_weight * float(self.state.log_multiplier.values.exp())
        if self.recipe.kl_weight:  # it belongs to this run, whose π0 a later one does not have
            settings = replace(settings, anchor_weight=0.0)
        fitted = self.fitted == self.fit_updates
        return Checkpoint(
            policy=replace(actor, network=network),
            critic=self.state.critic.snapshot(critic.mlp) if fitted else None,
            settings=replace(settings, temperature=self.temperature, cql_weight=weight),
        )

    def weights(self) -> list[Tensor]:
        """A copy of the networks, their targets and Adam's state, for `roll_back`."""
        self._require_finite()
        return [tensor.to("cpu", copy=True) for tensor in tree_leaves(self.state)]

    def roll_back(self, weights: list[Tensor]) -> None:
        """The buffer, the schedules and the random numbers go on from where they are."""
        rates = [(part.lr, part.lr.clone()) for part in (self.state.actor, self.state.critic)]
        self._load(weights)
        for rate, current in rates:
            rate.copy_(current)

    def dump(self) -> dict[str, Any]:
        """All that changes as it learns, but for the rows of `table`."""
        return {
            "weights": self.weights(),
            "counts": [self.fitted, self.updated],
            "metrics": self.metrics(),
            "rng": self._rng.bit_generator.state,
            "explorer": self._explorer.dump(),
            "replay": self.replay.dump(),
            "pace": [self.pace.recent, self.pace.best],
        }

    def restore(self, saved: dict[str, Any]) -> None:
        self._load(saved["weights"])
        self.fitted, self.updated = saved["counts"]
        self._metrics = dict(saved["metrics"])
        self._rng.bit_generator.state = saved["rng"]
        self._explorer.restore(saved["explorer"])
        self.replay.restore(saved["replay"])
        self.pace.recent, self.pace.best = saved.get("pace", (0.0, 0.0))

    def _fit_critic(self) -> None:
        """Policy evaluation, for critics that are new. The actor stays as it is."""
        share = FIT_DATA_SHARE if self.recipe.data_fit_updates else self._share
        self._metrics |= self._updates(1, False, share, self._rng)
        self.fitted += 1
        if self.fitted == self.fit_updates:
            self.state.critic.polyak.fill_(self._critic_polyak)

    def _load(self, weights: list[Tensor]) -> None:
        for tensor, saved in zip(tree_leaves(self.state), weights, strict=True):
            tensor.copy_(saved.view_as(tensor))
        self._explorer.adopt(self.state.actor.values)

    def _require_finite(self) -> None:
        self.metrics()
        if not all(tensor.isfinite().all() for tensor in tree_leaves(self.state)):
            raise diverged("gradient")


def _schedule(recipe: Recipe, steps: int, fit_critic: bool) -> tuple[Recipe, int]:
    """The recipe with the warm-up that its critics need, and the updates of the actor's ramp."""
    if not fit_critic:
        warmup, ramp = recipe.warmup_steps, 0
    elif recipe.anchored:  # the anchor guards the actor, so both can be short
        warmup, ramp = max(recipe.warmup_steps, 1), min(RAMP_UPDATES, recipe.warmup_steps // 2)
    else:
        warmup, ramp = max(recipe.warmup_steps, min(FIT_STEPS, steps // 3), 1), RAMP_UPDATES
    return replace(recipe, warmup_steps=warmup), max(recipe.lr_warmup_steps, ramp)


def _first_state(start: Start, critic_polyak: float, device: torch.device) -> State:
    actor, critic, settings, _ = start
    logs = [math.log(max(settings.temperature, 1e-30)), 0.0]
    log_temperature, log_multiplier = (
        torch.tensor(x, dtype=torch.float32, device=device) for x in logs
    )
    return State(
        Parameters.of(actor.network, settings.actor_lr, settings.polyak, device),
        Parameters.of(critic, settings.critic_lr, critic_polyak, device),
        Parameters.fresh(log_temperature, settings.temperature_lr),
        Parameters.fresh(log_multiplier, settings.critic_lr),
        anchor=actor.network.mlp.pack(actor.network.weights).to(device),
    )

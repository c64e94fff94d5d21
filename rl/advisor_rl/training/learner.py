"""An agent with its state, replay and random numbers: act, observe, update."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from advisor_rl.agents.agent import Agent, Batch, Critics, Metrics, State
from advisor_rl.agents.parameters import Parameters
from advisor_rl.agents.sac import Sac
from advisor_rl.agents.td3 import Td3
from advisor_rl.checkpoints.checkpoint import Checkpoint
from advisor_rl.data.dataset import Transitions
from advisor_rl.errors import TrainingError
from advisor_rl.recipe import Recipe, Reset
from advisor_rl.training.compiling import Step, compile_step
from advisor_rl.training.replay import Replay
from advisor_rl.training.resets import renew
from advisor_rl.training.start import Start

MAX_CAPACITY = 1_000_000

DORMANCY_ROWS = 4_096
"""A unit that only rare states need looks dormant on one batch, and the policy fails without it."""

# New critics learn the values of the frozen actor from this many of its own steps.
FIT_STEPS = 5_000
FIT_UPDATES_A_STEP = 2
FIT_POLYAK = 0.05
"""A return travels back one step for each 1 / polyak updates, and a frozen actor bears the pace."""
RAMP_UPDATES = 2_000
"""The actor's learning rate then rises from zero, as a fresh Adam's first steps are blind."""


class Learner:
    def __init__(
        self,
        start: Start,
        recipe: Recipe,
        offline: Transitions | None,
        *,
        steps: int,
        seed: int = 0,
        device: torch.device = torch.device("cpu"),  # noqa: B008
    ) -> None:
        """`steps` is the length of the run, which sizes the buffer and the critics' first fit."""
        actor, critic, settings, fit_critic = start
        if fit_critic:
            warmup = max(recipe.warmup_steps, min(FIT_STEPS, steps // 3), 1)
            recipe = replace(recipe, warmup_steps=warmup)
        self.fit_updates = FIT_UPDATES_A_STEP * min(recipe.warmup_steps, FIT_STEPS) * fit_critic
        learning_steps = max(steps - recipe.warmup_steps, 0)
        self.planned_updates = self.fit_updates + learning_steps * recipe.update_ratio
        self.start, self.recipe, self._device = start, recipe, device
        self._rng = np.random.default_rng(seed)
        capacity = min(steps, MAX_CAPACITY)
        self.replay = Replay(actor, settings, offline, capacity, device, annotate=recipe.regularize)
        self._actor_ramp = max(recipe.lr_warmup_steps, RAMP_UPDATES * fit_critic)
        self._delay = settings.policy_delay if settings.algorithm == "td3" else 1
        kind = Sac if settings.algorithm == "sac" else Td3
        self.agent: Agent = kind(
            actor.network.mlp, actor.head, Critics(critic.mlp), settings, recipe.regularize
        )
        # TD3 moves its targets only with the actor. The critics' move as far, in smaller steps.
        critic_polyak = 1 - (1 - settings.polyak) ** (1 / self._delay)
        logs = [math.log(max(settings.temperature, 1e-30)), 0.0]
        log_temperature, log_multiplier = (
            torch.tensor(x, dtype=torch.float32, device=device) for x in logs
        )
        self.state = State(
            Parameters.of(actor.network, settings.actor_lr, settings.polyak, device),
            Parameters.of(critic, settings.critic_lr, critic_polyak, device),
            Parameters.fresh(log_temperature, settings.temperature_lr),
            Parameters.fresh(log_multiplier, settings.critic_lr),
            anchor=actor.network.mlp.pack(actor.network.weights).to(device),
        )
        self._live_weights = actor.network.mlp.unpack(self.state.actor.values)
        self._critic_step: Step = self.agent.critic_step
        self._actor_step: Step = self.agent.actor_step
        self._first_pair = torch.arange(2, device=device)
        self._metrics: Metrics = {}
        self._updates = 0
        self._unfitted = fit_critic

    @property
    def temperature(self) -> float:
        return float(self.state.log_temperature.values.exp())

    def compile(self) -> None:
        """Swap both steps for compiled ones. It changes no weight and draws none of our numbers."""
        batch = self.replay.blank(self.start.settings.batch_size)
        noise = batch.actions.new_zeros(self.agent.draws, *batch.actions.shape)
        critic = compile_step(self.agent.critic_step, self.state, batch, noise, self._first_pair)
        actor = compile_step(self.agent.actor_step, self.state, batch, noise[0])
        self._critic_step, self._actor_step = critic, actor

    def act(self, observations: np.ndarray, *, uniform: bool = False) -> np.ndarray:
        """Exploring actions in the environment's units, for a batch of raw observations."""
        actor = self.start.actor
        if uniform:
            unit = self._rng.uniform(-1, 1, (len(observations), actor.action_width))
        else:
            inputs = actor.inputs(observations).to(self._device)
            output = actor.network.mlp(self._live_weights, inputs)[0]
            unit = self.agent.explore(output, self._noise(len(inputs))).cpu().numpy()
        if not np.isfinite(unit).all():
            raise _diverged("policy's action")
        return actor.action_scale.to_env(unit)

    def observe(self, transitions: Transitions, *, episode_over: bool = False) -> None:
        self.replay.add(transitions, episode_over=episode_over)

    def update(self) -> None:
        """What one step of the environment pays for."""
        settings, self._updates = self.start.settings, self._updates + 1
        for parameters, lr, ramp in (
            (self.state.actor, settings.actor_lr, self._actor_ramp),
            (self.state.critic, settings.critic_lr, self.recipe.lr_warmup_steps),
        ):
            if self._updates <= ramp:
                parameters.lr.fill_(lr * self._updates / ramp)
        for _ in range(self.recipe.update_ratio):
            batch = self._update_critic()
        if self._updates % self._delay == 0:
            self._metrics |= self._actor_step(self.state, batch, self._noise(len(batch.rewards)))

    def reset(self, reset: Reset) -> None:
        generator = torch.Generator().manual_seed(int(self._rng.integers(2**63)))
        dormant = reset.kind == "dormant"
        states, actions, *_ = self._sample(DORMANCY_ROWS) if dormant else self.replay.blank(1)
        actor, critic, settings, _ = self.start
        renew(reset, actor.network.mlp, self.state.actor, states, generator)
        renew(reset, critic.mlp, self.state.critic, torch.cat([states, actions], 1), generator)
        self.state.anchor.lerp_(self.state.actor.values, float(not self.recipe.kl_weight))
        if reset.kind == "full" and settings.temperature_lr:
            for tensor in self.state.log_temperature[:5]:  # all but its two rates; log 1 = 0
                tensor.zero_()

    def fit_critic(self, on_update: Callable[[int, int], None]) -> None:
        """Policy evaluation, for critics that are new. The actor stays as it is."""
        polyak = self.state.critic.polyak
        usual = polyak.clone()
        polyak.fill_(FIT_POLYAK)
        for done in range(1, self.fit_updates + 1):
            self._update_critic()
            if done % 50 == 0:
                on_update(done, self.fit_updates)
        polyak.copy_(usual)
        self._unfitted = False

    def _sample(self, size: int | None = None) -> Batch:
        share = {"none": 0, "append": None}.get(self.recipe.replay, self.recipe.offline_share)
        return self.replay.sample(size or self.start.settings.batch_size, share, self._rng)

    def _update_critic(self) -> Batch:
        batch, members = self._sample(), self.start.critic.mlp.members
        noise = self._noise(self.agent.draws, len(batch.rewards))
        pair = self._first_pair
        if members > 2:
            pair = torch.from_numpy(self._rng.permutation(members)[:2]).to(self._device)
        self._metrics |= self._critic_step(self.state, batch, noise, pair)
        return batch

    def metrics(self) -> dict[str, float]:
        """Those of the latest update. Reading them waits for the device, so do it rarely."""
        values = {name: float(value) for name, value in self._metrics.items()}
        for name, value in values.items():
            if not math.isfinite(value):
                raise _diverged(name)
        return values

    def checkpoint(self) -> Checkpoint:
        """A copy of everything that later fine-tuning inherits. It would trust unfitted critics."""
        actor, critic, settings, _ = self.start
        network = self.state.actor.snapshot(
            actor.network.mlp, with_target=self.agent.actor_has_target
        )
        weight = settings.cql_weight * float(self.state.log_multiplier.values.exp())
        if self.recipe.kl_weight:  # it belongs to this run, whose π0 a later one does not have
            settings = replace(settings, anchor_weight=0.0)
        return Checkpoint(
            policy=replace(actor, network=network),
            critic=None if self._unfitted else self.state.critic.snapshot(critic.mlp),
            settings=replace(settings, temperature=self.temperature, cql_weight=weight),
        )

    def _noise(self, *shape: int) -> Tensor:
        noise = self._rng.standard_normal((*shape, self.start.actor.action_width), np.float32)
        return torch.from_numpy(noise).to(self._device)


def _diverged(name: str) -> TrainingError:
    return TrainingError(
        f"Training diverged: the {name} is no longer finite. Check the scale of the rewards and "
        "observations; the policies saved so far are intact."
    )

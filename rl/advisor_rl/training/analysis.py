"""The mechanistic analysis: how well the critics fit offline and online data, and if Q diverges."""

from typing import Any

import numpy as np
import torch

from advisor_rl.training.learner import Learner

_ROWS = 512


class Analysis:
    """It draws its own random numbers, so looking never changes a run."""

    def __init__(self, learner: Learner) -> None:
        self._learner = learner
        self._first: dict[str, float] = {}
        self._diverged = False

    def dump(self) -> dict[str, Any]:
        return {"first": self._first, "diverged": self._diverged}

    def restore(self, saved: dict[str, Any]) -> None:
        self._first, self._diverged = saved["first"], saved["diverged"]

    def measure(self) -> dict[str, float]:
        """The TD loss and the mean Q, always on the same offline rows and on new online ones."""
        learner, replay = self._learner, self._learner.replay
        found: dict[str, float] = {}
        for side, share, size in (
            ("offline", 1, replay.offline_size),
            ("online", 0, replay.online_size),
        ):
            if not size:
                continue
            rng = np.random.default_rng(0)
            batch = replay.sample(_ROWS, share, rng)
            draws = rng.standard_normal((learner.agent.draws, *batch.actions.shape), np.float32)
            pair = torch.arange(2, device=batch.actions.device)
            y = learner.agent.target(learner.state, batch, batch.actions.new_tensor(draws), pair)
            q = learner.agent.critics(
                learner.state.critic.values, batch.observations, batch.actions
            )
            found |= {
                f"{side}_td_loss": (q - y).square().mean().item(),
                f"{side}_q": q.mean().item(),
            }
        self._first = found | self._first
        return found

    def divergence(self, measured: dict[str, float]) -> str | None:
        """A sentence, when Q first leaves the values that the rewards allow by half their span.

        A critic that came in beyond them is judged by how much further it has gone.
        """
        if self._diverged:
            return None
        learner, settings = self._learner, self._learner.start.settings
        least, most = learner.replay.value_range()
        bonus = 0.0
        if settings.algorithm == "sac" and settings.backup_entropy:
            temperature = max(settings.temperature, learner.temperature)
            entropy = 2 * learner.start.actor.action_width
            bonus = temperature * entropy / (1 - settings.discount + 1e-12)
        low, high = min(least, 0) - bonus, max(most, 0) + bonus
        slack = (high - low) / 2 or np.inf
        for side in ("offline", "online"):
            if (q := measured.get(f"{side}_q")) is None:
                continue
            first = self._first[f"{side}_q"]
            if not min(low, first) - slack <= q <= max(high, first) + slack:
                self._diverged = True
                return (
                    f"Q diverged on the {side} data: its mean is {q:,.4g}, where the rewards allow "
                    f"{low:,.4g} to {high:,.4g}."
                )
        return None

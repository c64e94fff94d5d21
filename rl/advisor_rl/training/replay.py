"""Replay: online and offline rows in one table on the device, so that a batch is one gather."""

from collections import deque

import numpy as np
import torch

from advisor_rl.actor import Actor
from advisor_rl.agents.agent import Batch
from advisor_rl.data.dataset import Transitions
from advisor_rl.settings import AgentSettings

_CHUNK = 100_000


class Replay:
    """The dataset's rows come first and stay; online rows follow as a ring.

    Both pass through `_encode`, so normalisation and reward scaling are applied exactly once.
    """

    def __init__(
        self,
        actor: Actor,
        settings: AgentSettings,
        offline: Transitions | None,
        capacity: int,
        device: torch.device,
    ) -> None:
        self._actor, self._settings, self._capacity = actor, settings, capacity
        self._widths = [actor.observation_width, actor.action_width, 1, actor.observation_width, 1]
        self.offline_size = 0 if offline is None else len(offline.rewards)
        self.added = 0
        self._growing: deque[int] = deque(maxlen=settings.return_steps - 1)
        shape = self.offline_size + capacity, sum(self._widths)
        self._rows = torch.empty(shape, dtype=torch.float32, device=device)
        if offline is not None:
            for start in range(0, self.offline_size, _CHUNK):
                rows = self._encode(Transitions(*(x[start : start + _CHUNK] for x in offline)))
                self._rows[start : start + len(rows)] = rows

    @property
    def online_size(self) -> int:
        return min(self.added, self._capacity)

    def add(self, transitions: Transitions, *, episode_over: bool) -> None:
        """Consecutive steps of one episode."""
        reward = sum(self._widths[:2])
        for row in self._encode(transitions).to(self._rows.device):
            if self._growing:  # an n-step row is valid from its first step, and grows in place
                spans = self._rows[list(self._growing)]
                spans[:, reward] += spans[:, -1] * row[reward]
                spans[:, reward + 1 : -1] = row[reward + 1 : -1]
                spans[:, -1] *= row[-1]
                self._rows[list(self._growing)] = spans
            index = self.offline_size + self.added % self._capacity
            self._rows[index] = row
            self._growing.append(index)
            self.added += 1
        if episode_over:
            self._growing.clear()

    def sample(self, size: int, offline_share: float, rng: np.random.Generator) -> Batch:
        """Every batch holds the same share of offline rows."""
        offline = round(size * offline_share)
        rows = self.offline_size + rng.integers(max(self.online_size, 1), size=size)
        if offline:
            rows[:offline] = rng.integers(self.offline_size, size=offline)
        table = self._rows.index_select(0, torch.from_numpy(rows).to(self._rows.device))
        states, actions, rewards, next_states, discounts = table.split(self._widths, dim=1)
        return Batch(states, actions, rewards[:, 0], next_states, discounts[:, 0])

    def _encode(self, transitions: Transitions) -> torch.Tensor:
        rewards = transitions.rewards * self._settings.reward_scale + self._settings.reward_shift
        columns = (
            self._actor.normalized(transitions.observations),
            self._actor.action_scale.to_unit(transitions.actions),
            rewards[:, None],
            self._actor.normalized(transitions.next_observations),
            np.where(transitions.terminals, 0, self._settings.discount)[:, None],
        )
        return torch.from_numpy(np.concatenate(columns, axis=1, dtype=np.float32))

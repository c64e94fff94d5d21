"""Replay: online and offline rows in one table on the device, so that a batch is one gather."""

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
        shape = self.offline_size + capacity, sum(self._widths)
        self._rows = torch.empty(shape, dtype=torch.float32, device=device)
        if offline is not None:
            for start in range(0, self.offline_size, _CHUNK):
                rows = self._encode(Transitions(*(x[start : start + _CHUNK] for x in offline)))
                self._rows[start : start + len(rows)] = rows

    @property
    def online_size(self) -> int:
        return min(self.added, self._capacity)

    def add(self, transitions: Transitions) -> None:
        for row in self._encode(transitions):
            self._rows[self.offline_size + self.added % self._capacity] = row
            self.added += 1

    def sample(self, size: int, offline_share: float, rng: np.random.Generator) -> Batch:
        """Every batch holds the same share of offline rows."""
        offline = round(size * offline_share)
        rows = self.offline_size + rng.integers(max(self.online_size, 1), size=size)
        if offline:
            rows[:offline] = rng.integers(self.offline_size, size=offline)
        table = self._rows.index_select(0, torch.from_numpy(rows).to(self._rows.device))
        states, actions, rewards, next_states, continues = table.split(self._widths, dim=1)
        return Batch(states, actions, rewards[:, 0], next_states, continues[:, 0])

    def _encode(self, transitions: Transitions) -> torch.Tensor:
        rewards = transitions.rewards * self._settings.reward_scale + self._settings.reward_shift
        columns = (
            self._actor.normalized(transitions.observations),
            self._actor.action_scale.to_unit(transitions.actions),
            rewards[:, None],
            self._actor.normalized(transitions.next_observations),
            np.logical_not(transitions.terminals)[:, None],
        )
        return torch.from_numpy(np.concatenate(columns, axis=1, dtype=np.float32))

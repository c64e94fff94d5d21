"""Replay: online and offline rows in one table on the device, so that a batch is one gather."""

from collections import deque

import numpy as np
import torch
from torch import Tensor

from advisor_rl.actor import Actor
from advisor_rl.agents.agent import Batch
from advisor_rl.data.dataset import Transitions
from advisor_rl.settings import AgentSettings
from advisor_rl.training.returns import returns_to_go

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
        *,
        annotate: bool = False,
    ) -> None:
        """With `annotate`, rows get the returns and next actions that the regularisers need."""
        self._actor, self._settings, self._capacity = actor, settings, capacity
        self._annotate = annotate
        states, actions = actor.observation_width, actor.action_width
        self._widths = [states, actions, 1, states, 1, 1, actions]  # in the order of `Batch`
        self.offline_size = 0 if offline is None else len(offline.rewards)
        self.added = 0
        self._episode: list[int] = []
        self._growing: deque[int] = deque(maxlen=settings.return_steps - 1)
        shape = self.offline_size + capacity, sum(self._widths)
        self._rows = torch.empty(shape, dtype=torch.float32, device=device)
        self._columns = self._batch(self._rows)
        self._episode_rewards: list[float] = []
        if offline is not None:
            self._load(offline)

    @property
    def online_size(self) -> int:
        return min(self.added, self._capacity)

    def add(self, transitions: Transitions, *, episode_over: bool) -> None:
        """Consecutive steps of one episode."""
        columns = self._columns
        for row in self._encode(transitions).to(self._rows.device):
            index = self.offline_size + self.added % self._capacity
            self._rows[index] = row
            self.added += 1
            if self._growing:  # an n-step row is valid from its first step, and grows in place
                rows = torch.tensor(self._growing, device=row.device)
                columns.rewards[rows] += columns.discounts[rows] * columns.rewards[index]
                columns.next_observations[rows] = columns.next_observations[index].clone()
                columns.discounts[rows] *= columns.discounts[index]
            self._growing.append(index)
            self._episode.append(index)
        self._episode_rewards.extend(transitions.rewards)
        if episode_over:
            if self._annotate:
                rewards = self._scaled(np.array(self._episode_rewards))
                lasts = np.arange(len(rewards)) == len(rewards) - 1
                terminals = lasts & transitions.terminals[-1]
                returns = returns_to_go(rewards, terminals, lasts, self._settings.discount)
                columns.returns[self._episode] = self._rows.new_tensor(returns)
            self._episode, self._episode_rewards = [], []
            self._growing.clear()

    def sample(self, size: int, offline_share: float | None, rng: np.random.Generator) -> Batch:
        """With this share of offline rows, or for None with every row equally likely."""
        if offline_share is None:
            rows = rng.integers(self.offline_size + self.online_size, size=size)
        else:
            rows = self.offline_size + rng.integers(max(self.online_size, 1), size=size)
            if offline := round(size * offline_share):
                rows[:offline] = rng.integers(self.offline_size, size=offline)
        return self._batch(self._rows.index_select(0, torch.from_numpy(rows).to(self._rows.device)))

    def blank(self, size: int) -> Batch:
        """Zeros, laid out in memory as a sample is."""
        return self._batch(self._rows.new_zeros(size, sum(self._widths)))

    def value_range(self) -> tuple[float, float]:
        """The least and the most that one row is worth, were it repeated for ever."""
        rows = self._batch(self._rows[: self.offline_size + self.online_size])
        discounts = rows.discounts.where(rows.discounts > 0, self._settings.discount)
        values = rows.rewards / (1 - discounts + 1e-12)
        return float(values.min()), float(values.max())

    def _batch(self, table: Tensor) -> Batch:
        s, a, reward, following, discount, returns, next_a = table.split(self._widths, dim=1)
        return Batch(s, a, reward[:, 0], following, discount[:, 0], returns[:, 0], next_a)

    def _load(self, offline: Transitions) -> None:
        size, columns = self.offline_size, self._columns
        for start in range(0, size, _CHUNK):
            rows = self._encode(offline.taking(slice(start, start + _CHUNK)))
            self._rows[start : start + len(rows)] = rows
        if self._annotate and offline.lasts is not None:
            rewards, discount = self._scaled(offline.rewards), self._settings.discount
            returns = returns_to_go(rewards, offline.terminals, offline.lasts, discount)
            columns.returns[:size] = self._rows.new_tensor(returns)
            followed = torch.from_numpy(np.flatnonzero(~offline.lasts)).to(self._rows.device)
            columns.next_actions[followed] = columns.actions[followed + 1]

    def _scaled(self, rewards: np.ndarray) -> np.ndarray:
        return rewards * self._settings.reward_scale + self._settings.reward_shift

    def _encode(self, transitions: Transitions) -> Tensor:
        count, actor = len(transitions.rewards), self._actor
        columns = (
            actor.normalized(transitions.observations),
            actor.action_scale.to_unit(transitions.actions),
            self._scaled(transitions.rewards)[:, None],
            actor.normalized(transitions.next_observations),
            np.where(transitions.terminals, 0, self._settings.discount)[:, None],
            np.full((count, 1), -np.inf),
            np.full((count, actor.action_width), np.nan),
        )
        return torch.from_numpy(np.concatenate(columns, axis=1, dtype=np.float32))

"""Replay: the dataset's rows, which stay, and after them the latest online rows."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from advisor_rl.actor import Actor
from advisor_rl.agents.agent import Batch
from advisor_rl.data.dataset import Transitions
from advisor_rl.settings import AgentSettings
from advisor_rl.training.ledger import Ended, Ledger
from advisor_rl.training.returns import returns_to_go
from advisor_rl.training.table import Table

_CHUNK = 50_000


class Replay:
    """All rows pass through `_encode`, so normalisation and reward scaling are applied once."""

    def __init__(
        self,
        actor: Actor,
        settings: AgentSettings,
        offline: Transitions | int,
        capacity: int,
        device: torch.device,
        *,
        slots: int = 1,
        annotate: bool = False,
        on_episode: Callable[[float, int], None] = lambda total, steps: None,
    ) -> None:
        """`offline` is only the number of rows where a saved run will put them back.

        With `annotate`, rows get the returns and next actions that the regularisers need.
        """
        self._actor, self._tensor_actor = actor, actor.with_scales_on(device)
        self._settings, self._slots, self._annotate = settings, slots, annotate
        states, actions = actor.observation_width, actor.action_width
        self._widths = [states, actions, 1, states, 1, annotate, annotate * actions]  # of a `Batch`
        self.offline_size = offline if isinstance(offline, int) else len(offline.rewards)
        depth = max(-(-capacity // slots), settings.return_steps)
        self.table = Table(self.offline_size, depth * slots, sum(self._widths), device)
        self._ring = self.table.rows[self.offline_size :].view(depth, slots, -1)
        self._unknown = self._ring.new_tensor([-np.inf, *[np.nan] * actions])
        self._lags = torch.arange(1, settings.return_steps, device=device)
        self._ages = torch.zeros(slots, dtype=torch.int64, device=device)
        self._ledger, self._on_episode = Ledger(slots), on_episode
        self._least, self._most = np.inf, -np.inf
        self.episode_returns: list[float] = []
        """Of the episodes that have ended since the caller last emptied it."""
        if not isinstance(offline, int):
            self._load(offline)

    @property
    def added(self) -> int:
        return self.table.end - self.offline_size

    @property
    def online_size(self) -> int:
        return min(self.added, self.table.capacity)

    @property
    def settled(self) -> int:
        """The number of the first row that may still change, as its episode goes on."""
        return self.offline_size + int(self._ledger.began.min()) * self._slots

    def add(self, step: Transitions) -> None:
        """One row from each slot, in arrays or tensors. `lasts` marks the episodes that end."""
        t, depth = self.added // self._slots, len(self._ring)
        self._put(self._ring[t % depth], step)
        self.table.end += self._slots
        if len(self._lags):  # an n-step row is valid from its first step, and grows in place
            places = (t - self._lags) % depth
            rows, new = self._ring[places], self.batch(self._ring[t % depth])
            grown = self.batch(longer := rows.clone())
            grown.rewards.addcmul_(grown.discounts, new.rewards)
            grown.next_observations.copy_(new.next_observations)
            grown.discounts.mul_(new.discounts)
            self._ring[places] = longer.where((self._lags[:, None] <= self._ages)[..., None], rows)
            self._ages.add_(1).mul_(~torch.as_tensor(step.lasts, device=rows.device))
        self._close(self._ledger.add(step.rewards, step.terminals, step.lasts))

    def cut(self) -> None:
        """The running episodes will not go on."""
        self._close(self._ledger.read())
        self._close(self._ledger.cut(), whole=False)
        self._ages.zero_()

    def draw(self, size: int, offline_share: float | None, rng: np.random.Generator) -> np.ndarray:
        """Places in the table: this share of them offline, or for None all equally likely."""
        # Raw bits, since `rng.integers` spends longer on its arguments than on the numbers.
        places = (rng.bit_generator.random_raw(size) >> 1).view(np.int64)
        if offline_share is None:
            return places % (self.offline_size + self.online_size)
        offline = round(size * offline_share)
        if offline:
            places[:offline] %= self.offline_size
        if offline < size:
            places[offline:] = self.offline_size + places[offline:] % max(self.online_size, 1)
        return places

    def sample(self, size: int, offline_share: float | None, rng: np.random.Generator) -> Batch:
        places = torch.from_numpy(self.draw(size, offline_share, rng))
        return self.batch(self.table.rows.index_select(0, places.to(self._ring.device)))

    def batch(self, rows: Tensor) -> Batch:
        """Views of the columns. Without `annotate`, the last two are empty."""
        s, a, reward, following, discount, returns, next_a = rows.split(self._widths, dim=-1)
        return Batch(s, a, reward[..., 0], following, discount[..., 0], returns.squeeze(-1), next_a)

    def value_range(self) -> tuple[float, float]:
        """The least and the most that one reward is worth, were it repeated for ever."""
        self._close(self._ledger.read())
        self._widen(self._ledger.dump()["rewards"])
        steps = 1 / (1 - self._settings.discount + 1e-12)
        return self._scaled(self._least) * steps, self._scaled(self._most) * steps

    def dump(self) -> dict[str, Any]:
        """All but the rows themselves."""
        self._close(self._ledger.read())
        return {
            "end": self.table.end,
            "ages": self._ages,
            "ledger": self._ledger.dump(),
            "rewards": [self._least, self._most],
        }

    def restore(self, saved: dict[str, Any]) -> None:
        self.table.end, (self._least, self._most) = saved["end"], saved["rewards"]
        self._ages.copy_(saved["ages"])
        self._ledger.restore(saved["ledger"])

    def _close(self, episodes: list[Ended], *, whole: bool = True) -> None:
        for slot, first, rewards, terminated in episodes:
            self._widen(rewards)
            if whole:
                self.episode_returns.append(float(rewards.sum()))
                self._on_episode(self.episode_returns[-1], len(rewards))
            if self._annotate:
                lasts = np.arange(len(rewards)) == len(rewards) - 1
                returns, depth = self._returns(rewards, lasts & terminated, lasts), len(self._ring)
                # A ring of many slots is shallow, so later steps may have replaced the first ones.
                lost = min(max(self.added // self._slots - depth - first, 0), len(rewards))
                steps = first + torch.arange(lost, len(rewards), device=returns.device)
                self.batch(self._ring[:, slot]).returns[steps % depth] = returns[lost:]

    def _load(self, offline: Transitions) -> None:
        rows = self.table.rows[: self.offline_size]
        for start in range(0, len(rows), _CHUNK):
            chunk = slice(start, start + _CHUNK)
            self._put(rows[chunk], offline.taking(chunk))
        self._widen(offline.rewards)
        if self._annotate and offline.lasts is not None:
            columns = self.batch(rows)
            columns.returns.copy_(self._returns(offline.rewards, offline.terminals, offline.lasts))
            followed = torch.from_numpy(np.flatnonzero(~offline.lasts)).to(rows.device)
            columns.next_actions[followed] = columns.actions[followed + 1]

    def _widen(self, rewards: np.ndarray) -> None:
        if rewards.size:
            self._least = min(self._least, float(rewards.min()))
            self._most = max(self._most, float(rewards.max()))

    def _returns(self, rewards: np.ndarray, terminals: np.ndarray, lasts: np.ndarray) -> Tensor:
        returns = returns_to_go(self._scaled(rewards), terminals, lasts, self._settings.discount)
        return self._ring.new_tensor(returns)

    def _scaled(self, rewards: Any) -> Any:
        return rewards * self._settings.reward_scale + self._settings.reward_shift

    def _put(self, rows: Tensor, transitions: Transitions) -> None:
        encoded = self._encode(transitions)
        if self._annotate:
            rows, unknown = rows.tensor_split([encoded.shape[1]], dim=1)
            unknown.copy_(self._unknown)
        rows.copy_(encoded, non_blocking=rows.is_cuda)

    def _encode(self, transitions: Transitions) -> Tensor:
        given: Any = transitions[:5]
        library: Any = np
        actor = self._actor
        if isinstance(transitions.rewards, Tensor):
            given = [column.to(self._ring.device) for column in given]
            actor, library = self._tensor_actor, torch
        observations, actions, rewards, following, terminals = given
        columns = (
            actor.normalized(observations),
            actor.action_scale.to_unit(actions),
            self._scaled(rewards)[:, None],
            actor.normalized(following),
            self._settings.discount * ~terminals[:, None],
        )
        joined = library.concatenate(columns, axis=1)
        return joined if library is torch else torch.from_numpy(joined)

"""The rewards of the episodes that are under way, one in each slot of the environment."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from advisor_rl.errors import EnvError

_READ_EVERY = 64
"""Steps of a tensor environment between two copies to the host."""


class Ended(NamedTuple):
    slot: int
    first: int
    """The step of its slot on which it began."""
    rewards: np.ndarray
    terminated: bool


class Ledger:
    def __init__(self, slots: int) -> None:
        self.began = np.zeros(slots, dtype=np.int64)
        self._rewards = np.empty((0, slots))  # since the earliest of `began`
        self._unread: list[tuple[Any, Any, Any]] = []

    def add(self, rewards: Any, terminated: Any, done: Any) -> list[Ended]:
        """One step of every slot. Episodes in tensors are found to have ended some steps late."""
        self._unread.append((rewards, terminated, done))
        due = len(self._unread) >= _READ_EVERY if isinstance(done, Tensor) else done.any()
        return self.read() if due else []

    def read(self) -> list[Ended]:
        if not self._unread:
            return []
        rewards, terminated, done = map(_stacked, zip(*self._unread, strict=True))
        if not np.isfinite(rewards).all():
            raise EnvError("The environment gave a NaN or infinite reward. Check its rewards.")
        known, self._unread = len(self._rewards), []
        self._rewards = np.concatenate([self._rewards, rewards])
        ends = zip(*done.nonzero(), strict=True)
        return self._end([(slot, known + t + 1, terminated[t, slot]) for t, slot in ends])

    def cut(self) -> list[Ended]:
        """End every episode where it stands, as a time limit would. `read` must come first."""
        steps = len(self._rewards)
        running = np.flatnonzero(self.began < self.began.min() + steps)
        return self._end([(slot, steps, False) for slot in running])

    def dump(self) -> dict[str, Any]:
        return {"began": self.began, "rewards": self._rewards}

    def restore(self, saved: dict[str, Any]) -> None:
        self.began, self._rewards = saved["began"].copy(), saved["rewards"]

    def _end(self, ends: list[tuple[Any, Any, Any]]) -> list[Ended]:
        base, ended = int(self.began.min()), []
        for slot, stop, terminated in ends:
            first = int(self.began[slot])
            rewards = self._rewards[first - base : stop, slot]
            ended.append(Ended(int(slot), first, rewards, bool(terminated)))
            self.began[slot] = base + stop
        self._rewards = self._rewards[self.began.min() - base :]
        return ended


def _stacked(steps: tuple[Any, ...]) -> np.ndarray:
    return torch.stack(steps).cpu().numpy() if isinstance(steps[0], Tensor) else np.array(steps)

"""Reading and checking the columns that hold one value a step: rewards, flags and numbers."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from advisor_rl.data.log import Block, Column, open_column, width
from advisor_rl.errors import InputError


class Scalars(NamedTuple):
    """Such columns of one block, by our names for them."""

    block: Block
    keys: Mapping[str, str]
    steps: int
    where: str
    grouped: bool
    """The block is one episode."""

    def blind(self) -> Scalars:
        """The same block with every column hidden, so that nothing more is read from the file."""
        return self._replace(keys={})

    def read(self, ours: str, *other_lengths: int, opened: Column | None = None) -> np.ndarray:
        key = self.keys[ours]
        column = open_column(self.block, key, self.where) if opened is None else opened
        shape = column.shape
        if width(column) != 1 or (shape or (1,))[0] not in (self.steps, *other_lengths):
            raise InputError(
                f"{self.where} has {self.steps:,} steps, but {key!r} has shape {shape}. Store one "
                f"value a step, episode after episode, or name another with --key {ours}=NAME."
            )
        if ours != "episode" and column.dtype.kind not in "biuf":
            raise InputError(
                f"{self.where}: {key!r} does not hold plain numbers. Save it as a NumPy array, "
                f"or name another with --key {ours}=NAME."
            )
        return (column[:] if shape else np.asarray(column)).reshape(-1)

    def flags(self, ours: str) -> np.ndarray | None:
        """An episode may also have one flag, for its end, or one for each observation."""
        if ours not in self.keys:
            return None
        values = self.read(ours, *((1, self.steps + 1) if self.grouped else ()))
        if values.dtype != bool and not ((values == 0) | (values == 1)).all():
            raise InputError(
                f"{self.where}: {self.keys[ours]!r} holds values other than 0 and 1. "
                f"Repair them, or name another column with --key {ours}=NAME."
            )
        if len(values) == self.steps:
            return values.astype(bool, copy=False)
        flags = np.zeros(self.steps, bool)
        flags[-1] = values.any()
        return flags

    def endings(self, until_terminal: bool = False) -> tuple[np.ndarray | None, np.ndarray | None]:
        """Terminals and timeouts. `until_terminal` reads no more once the last step is terminal."""
        terminals = self.flags("terminals")
        if until_terminal and terminals is not None and terminals[-1]:
            return terminals, None
        timeouts, dones = self.flags("timeouts"), self.flags("dones")
        # "Done" covers both kinds of ending, so either one gives the other.
        if dones is not None and terminals is None:
            return (dones if timeouts is None else dones & ~timeouts), timeouts
        if dones is not None and terminals is not None and timeouts is None:
            return terminals, dones & ~terminals
        return terminals, timeouts

    def rewards(self, opened: Column | None) -> tuple[np.ndarray, bool]:
        """One reward a step, and whether they came after a blank one for the reset."""
        values = self.read("rewards", self.steps + self.grouped, opened=opened)
        if len(values) == self.steps:
            return checked_rewards(values, self.where), False
        blank = (values == 0) | np.isnan(values)
        if blank[0] or blank[-1]:
            return checked_rewards(values[1:] if blank[0] else values[:-1], self.where), blank[0]
        raise InputError(
            f"{self.where} has {self.steps:,} actions but {len(values):,} rewards. "
            "Store one reward for each action."
        )


def checked_rewards(rewards: np.ndarray, where: str) -> np.ndarray:
    """Finite rewards, as float32 where they came as that and otherwise as float64."""
    if not np.isfinite(rewards).all():
        bad = np.flatnonzero(~np.isfinite(rewards))
        raise InputError(
            f"{where} has {len(bad):,} NaN or infinite reward(s), the first at step {bad[0]:,}. "
            "Repair them or remove their episodes."
        )
    return rewards if rewards.dtype == np.float32 else rewards.astype(np.float64, copy=False)

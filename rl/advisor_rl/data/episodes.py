"""The first pass over a log: rewards, flags and episode boundaries, without the observations."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from advisor_rl.data import splitting
from advisor_rl.data.log import Block, Log, open_column, width
from advisor_rl.data.names import FLAGS, Names
from advisor_rl.data.vectors import Selection, find_jumps, select
from advisor_rl.errors import InputError
from advisor_rl.files import check_unpacked_size

_BYTES_PER_STEP = 16
_SCALARS = ("rewards", "episode", "step", *FLAGS)


@dataclass(frozen=True)
class Episodes:
    """The fields of a `Dataset` that need no observations."""

    rewards: np.ndarray | None
    offsets: np.ndarray
    terminals: np.ndarray
    complete: np.ndarray
    successes: np.ndarray | None
    split: str
    notes: tuple[str, ...]
    block_steps: list[int]


class _Cut(NamedTuple):
    """One block. Rewards and terminals are by step, the other arrays by episode."""

    rewards: np.ndarray | None
    terminals: np.ndarray
    lengths: np.ndarray
    timed_out: np.ndarray
    open_ended: np.ndarray
    successes: np.ndarray
    split: str
    note: str


def scan(log: Log, names: Names) -> Episodes:
    """Cut a log into episodes."""
    keys = {ours: key for ours in _SCALARS if (key := names.key(ours))}
    counted = names.counted()
    states = None if log.grouped_by else select(names, log.blocks[0])
    cuts, block_steps, total = [], [], 0
    for index, block in enumerate(log.blocks):
        where = locate(log, names.name, index)
        steps = (open_column(block, counted, where).shape or (1,))[0]
        total += steps
        check_unpacked_size(names.name, total * _BYTES_PER_STEP)
        block_steps.append(steps)
        if steps:
            cuts.append(_cut(_Scalars(block, keys, steps, where), log.grouped_by, states))
    if not cuts:
        raise InputError(f"{names.name} holds no steps. Record some episodes first.")

    def joined(field: str) -> np.ndarray:
        arrays = [getattr(cut, field) for cut in cuts]
        return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)

    lengths, terminals, successes = joined("lengths"), joined("terminals"), joined("successes")
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    ended = np.logical_or.reduceat(terminals, offsets[:-1]) | successes | log.finished
    horizon = log.env.horizon if log.env else None
    timed_out, open_ended = joined("timed_out"), joined("open_ended")
    if log.grouped_by and len(lengths) > 1:
        open_ended &= (ended | timed_out).any()  # flags that are never set say nothing
    complete = splitting.find_complete(lengths, ended, timed_out, open_ended, horizon)
    if log.starts_midway:
        firsts = np.cumsum([0, *(len(cut.lengths) for cut in cuts[:-1])])
        complete[firsts] &= lengths[firsts] == splitting.shared_limit(lengths)
    notes = list(dict.fromkeys(cut.note for cut in cuts if cut.note))
    rewards = joined("rewards") if "rewards" in keys else None
    if rewards is not None and splitting.rewards_lag(rewards, offsets):
        rewards = np.append(rewards[1:], rewards[1])
        complete[-1] = False
        notes.append(
            "Rewards are stored one row late, on the first row of the next episode. They were "
            "moved back, which leaves the last episode without its final reward."
        )
    return Episodes(
        rewards,
        offsets,
        terminals,
        complete,
        successes if "success" in keys else None,
        cuts[0].split,
        tuple(notes),
        block_steps,
    )


def locate(log: Log, name: str, index: int) -> str:
    """A block's name in a message."""
    return f"{name} (episode {index})" if log.grouped_by else name


def checked_rewards(rewards: np.ndarray, where: str) -> np.ndarray:
    """Finite rewards, as float32 where they came as that and otherwise as float64."""
    if not np.isfinite(rewards).all():
        bad = np.flatnonzero(~np.isfinite(rewards))
        raise InputError(
            f"{where} has {len(bad):,} NaN or infinite reward(s), the first at step {bad[0]:,}. "
            "Repair them or remove their episodes."
        )
    return rewards if rewards.dtype == np.float32 else rewards.astype(np.float64, copy=False)


@dataclass(frozen=True)
class _Scalars:
    """Reads and checks the columns of a block that hold one value a step."""

    block: Block
    keys: dict[str, str]
    steps: int
    where: str

    def read(self, ours: str, *other_lengths: int) -> np.ndarray:
        key = self.keys[ours]
        column = open_column(self.block, key, self.where)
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

    def flags(self, ours: str, grouped: bool) -> np.ndarray | None:
        """An episode may also have one flag, for its end, or one for each observation."""
        if ours not in self.keys:
            return None
        values = self.read(ours, *((1, self.steps + 1) if grouped else ()))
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

    def rewards(self, grouped: bool) -> tuple[np.ndarray | None, str]:
        if "rewards" not in self.keys:
            return None, ""
        values, note = self.read("rewards", self.steps + grouped), ""
        if len(values) > self.steps:
            blank = (values == 0) | np.isnan(values)
            if blank[0]:
                values = values[1:]
                note = "Rewards are stored one row late, after a blank one, and were moved back."
            elif blank[-1]:
                values = values[:-1]
            else:
                values = self.read("rewards")
        return checked_rewards(values, self.where), note


def _cut(scalars: _Scalars, grouped_by: str | None, states: Selection | None) -> _Cut:
    grouped = grouped_by is not None
    rewards, note = scalars.rewards(grouped)
    terminals, timeouts, dones, success = (
        scalars.flags(ours, grouped) for ours in ("terminals", "timeouts", "dones", "success")
    )
    # "Done" covers both kinds of ending, so either one gives the other.
    if dones is not None and terminals is None:
        terminals = dones if timeouts is None else dones & ~timeouts
    elif dones is not None and terminals is not None and timeouts is None:
        timeouts = dones & ~terminals
    every_end_is_flagged = terminals is not None and timeouts is not None
    if terminals is None:
        terminals = np.zeros(scalars.steps, bool)

    if grouped_by is not None:
        lasts, split, tail = np.array([scalars.steps - 1]), grouped_by, False
    else:
        ends, split, tail = _find_ends(scalars, terminals, timeouts, states)
        lasts = np.append(np.flatnonzero(ends[:-1]), scalars.steps - 1)
    lengths = lasts + 1
    lengths[1:] -= lasts[:-1] + 1
    timed_out = np.zeros(len(lasts), bool) if timeouts is None else timeouts[lasts]
    open_ended = ~timed_out & every_end_is_flagged
    open_ended[-1] |= tail
    successes = np.zeros(len(lasts), bool)
    if success is not None:
        successes = np.logical_or.reduceat(success, lasts + 1 - lengths)
    return _Cut(rewards, terminals, lengths, timed_out, open_ended, successes, split, note)


def _find_ends(
    scalars: _Scalars, terminals: np.ndarray, timeouts: np.ndarray | None, states: Selection | None
) -> tuple[np.ndarray, str, bool]:
    """The last rows of a flat block's episodes, in words too, and whether its tail is cut off."""
    keys = scalars.keys
    ends = np.zeros(scalars.steps, bool)
    if "step" in keys:
        step = scalars.read("step")
        ends[:-1] = step[1:] < step[:-1]
    if "episode" in keys:
        episode = scalars.read("episode")
        flagged = ends | terminals | (timeouts is not None and timeouts)
        ends[:-1] |= episode[1:] != episode[:-1]
        firsts = episode[np.append(0, np.flatnonzero(ends) + 1)]
        if len(np.unique(firsts)) < len(firsts) and not flagged[ends].all():
            raise InputError(
                f"{scalars.where} returns to an earlier value of {keys['episode']!r}, so its "
                "episodes are mixed. Sort the rows by episode, and give each a number of its own."
            )
        return ends, f"by {keys['episode']}", False
    if (starts := scalars.flags("starts", False)) is not None:
        return np.append(starts[1:], False), f"at {keys['starts']}", False
    if ends.any() and not terminals.any() and timeouts is None:
        return ends, f"where {keys['step']} starts again", False
    jumps = None
    if states and states.following and (timeouts is None or not timeouts.any()):
        jumps = find_jumps(*states.open(scalars.block, scalars.steps, scalars.where))
    flagged, split = splitting.ends_from_flags(terminals, timeouts, jumps)
    return ends | flagged, split, not flagged[-1]

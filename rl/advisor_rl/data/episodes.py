"""The first pass over a log: rewards, flags and episode boundaries, without the observations."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from advisor_rl.data import splitting
from advisor_rl.data.log import Log, open_column
from advisor_rl.data.names import FLAGS, Names
from advisor_rl.data.scalars import Scalars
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
    """One block. Terminals are by step, the other arrays by episode."""

    terminals: np.ndarray
    lengths: np.ndarray
    timed_out: np.ndarray
    open_ended: np.ndarray
    """The episode did not time out, in a log that would have flagged its end."""
    successes: np.ndarray
    split: str


def scan(log: Log, names: Names, *, for_returns: bool = False) -> Episodes:
    """Cut a log into episodes.

    `for_returns` skips the flags that cannot change whether an episode is complete, which is
    most of the reading. Terminals and successes are then missing from such episodes.
    """
    keys = {ours: key for ours in _SCALARS if (key := names.key(ours))}
    grouped = log.grouped_by is not None
    counted = keys["rewards"] if for_returns and log.rewards_aligned else names.counted()
    blocks, block_steps, block_rewards, total = [], [], [], 0
    notes: list[str] = []
    for index, block in enumerate(log.blocks):
        where = locate(log, names.name, index)
        column = open_column(block, counted, where)
        steps = (column.shape or (1,))[0]
        total += steps
        check_unpacked_size(names.name, total * _BYTES_PER_STEP)
        block_steps.append(steps)
        if not steps:
            continue
        blocks.append(scalars := Scalars(block, keys, steps, where, grouped))
        if "rewards" in keys:
            values, late = scalars.rewards(column if counted == keys["rewards"] else None)
            block_rewards.append(values)
            if late and not notes:
                notes.append("Rewards are stored one row late, after a blank, and were moved back.")
    if not blocks:
        raise InputError(f"{names.name} holds no steps. Record some episodes first.")
    rewards = (
        np.concatenate(block_rewards) if len(block_rewards) > 1 else next(iter(block_rewards), None)
    )
    del block_rewards

    horizon = log.env.horizon if log.env else None
    if log.grouped_by is not None:
        limit = horizon or splitting.shared_limit(np.array(block_steps))
        cuts = [_whole(scalars, log.grouped_by, limit, for_returns) for scalars in blocks]
    else:
        states = select(names, log.blocks[0])
        cuts = [_cut(scalars, states) for scalars in blocks]

    def joined(field: str) -> np.ndarray:
        arrays = [getattr(cut, field) for cut in cuts]
        return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)

    lengths, terminals, successes = joined("lengths"), joined("terminals"), joined("successes")
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    ended = np.logical_or.reduceat(terminals, offsets[:-1]) | successes | log.finished
    timed_out, open_ended = joined("timed_out"), joined("open_ended")
    complete = splitting.find_complete(lengths, ended, timed_out, open_ended, horizon)
    if log.starts_midway:
        firsts = np.cumsum([0, *(len(cut.lengths) for cut in cuts[:-1])])
        complete[firsts] &= lengths[firsts] == splitting.shared_limit(lengths)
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


def _whole(scalars: Scalars, split: str, limit: int | None, for_returns: bool) -> _Cut:
    """A block that is one episode."""
    if for_returns and limit and scalars.steps >= limit:
        scalars = scalars.blind()
    terminals, timeouts = scalars.endings(for_returns)
    if for_returns and terminals is not None and terminals[-1]:
        scalars = scalars.blind()
    success = scalars.flags("success")
    timed_out = timeouts is not None and timeouts[-1]
    open_ended = terminals is not None and timeouts is not None and not timed_out
    flags = np.array([[timed_out], [open_ended], [success is not None and success.any()]])
    if terminals is None:
        terminals = np.zeros(scalars.steps, bool)
    return _Cut(terminals, np.array([scalars.steps]), flags[0], flags[1], flags[2], split)


def _cut(scalars: Scalars, states: Selection) -> _Cut:
    """A block of steps that runs on from one episode into the next."""
    terminals, timeouts = scalars.endings()
    every_end_is_flagged = terminals is not None and timeouts is not None
    if terminals is None:
        terminals = np.zeros(scalars.steps, bool)
    ends, split, tail = _find_ends(scalars, terminals, timeouts, states)
    lasts = np.append(np.flatnonzero(ends[:-1]), scalars.steps - 1)
    lengths = np.diff(lasts, prepend=-1)
    timed_out = np.zeros(len(lasts), bool) if timeouts is None else timeouts[lasts]
    open_ended = ~timed_out & every_end_is_flagged
    open_ended[-1] |= tail
    successes = np.zeros(len(lasts), bool)
    if (success := scalars.flags("success")) is not None:
        successes = np.logical_or.reduceat(success, lasts + 1 - lengths)
    return _Cut(terminals, lengths, timed_out, open_ended, successes, split)


def _find_ends(
    scalars: Scalars, terminals: np.ndarray, timeouts: np.ndarray | None, states: Selection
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
    if (starts := scalars.flags("starts")) is not None:
        return np.append(starts[1:], False), f"at {keys['starts']}", False
    if ends.any() and not terminals.any() and timeouts is None:
        return ends, f"where {keys['step']} starts again", False
    jumps = None
    if states.following and (timeouts is None or not timeouts.any()):
        jumps = find_jumps(*states.open(scalars.block, scalars.steps, scalars.where))
    flagged, split = splitting.ends_from_flags(terminals, timeouts, jumps)
    return ends | flagged, split, not flagged[-1]

"""Where episodes end, and which of them ran to their end. Arrays in, arrays out."""

import numpy as np


def ends_from_flags(
    terminals: np.ndarray, timeouts: np.ndarray | None, jumps: np.ndarray | None
) -> tuple[np.ndarray, str]:
    """(steps,) bool marking each episode's last row, and how they were found, in words."""
    if timeouts is not None and timeouts.any():
        if _terminals_are_held(terminals, timeouts):
            return timeouts.copy(), "at timeouts; terminals repeat inside episodes"
        return terminals | timeouts, "at terminals and timeouts"
    # Where most rows jump they are not consecutive steps, and a jump says nothing of a reset.
    if jumps is not None and 0 < 2 * np.count_nonzero(jumps & ~terminals) < len(jumps) - 1:
        return terminals | jumps, "at terminals and where the next observation is not the next row"
    return terminals.copy(), "at terminals"


def _terminals_are_held(terminals: np.ndarray, timeouts: np.ndarray) -> bool:
    """Whether the flag means "at the goal" and stays on, as in AntMaze, instead of "reset".

    A run of flags straight after a reset is left out, because it can be episodes of one step.
    """
    rows = np.flatnonzero(terminals)
    after_reset = (rows == 0) | timeouts[rows - 1]
    firsts = np.flatnonzero(after_reset | ~terminals[rows - 1])
    lengths = np.diff(firsts, append=len(rows))
    held = lengths[(lengths > 1) & ~after_reset[firsts]].sum()
    return bool(held and 2 * held >= lengths[~after_reset[firsts]].sum())


def shared_limit(lengths: np.ndarray) -> int | None:
    """The greatest length where several episodes have exactly it, as a time limit makes them."""
    longest = int(lengths.max())
    return longest if np.count_nonzero(lengths == longest) > 1 else None


def find_complete(
    lengths: np.ndarray,
    ended: np.ndarray,
    timed_out: np.ndarray,
    open_ended: np.ndarray,
    horizon: int | None,
) -> np.ndarray:
    """(episodes,) bool: the log follows the episode to its end.

    `ended` marks a terminal or a success, `timed_out` a timeout, and `open_ended` an episode that
    would carry one of those flags if it had finished.
    """
    limit = horizon or shared_limit(lengths)
    full = ended | (lengths >= limit if limit else False)
    unexplained = ~(full | timed_out)
    if len(lengths) > 1 and unexplained.all():  # flags that are never set say nothing
        return unexplained
    complete = full | ~open_ended
    # Collectors flag the episode that they interrupt as a timeout. Where most episodes stop early
    # they are cut by some rule instead, and dropping them would select the rest by outcome.
    if limit and 2 * np.count_nonzero(full) >= len(lengths):
        complete &= full | ~timed_out
    if unexplained[-1] and not unexplained[:-1].any() and lengths[-1] < lengths.max():
        complete[-1] = False
    return complete


def rewards_lag(rewards: np.ndarray, offsets: np.ndarray) -> bool:
    """Whether a sparse reward is stored one row late, on the first row of the next episode."""
    firsts = offsets[:-1]
    if len(firsts) < 2 or rewards[0] != 0 or np.diff(offsets)[:-1].min() < 2:
        return False
    usual = rewards[1]  # 0, or a cost for each step
    paid = np.count_nonzero(rewards[firsts[1:]] > usual)
    return bool(usual <= 0 < paid == np.count_nonzero(rewards[1:] != usual))

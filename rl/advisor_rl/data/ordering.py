"""Putting the rows of a step log in order, where parallel environments have interleaved them."""

from dataclasses import replace
from functools import cache
from itertools import pairwise

import numpy as np

from advisor_rl.data.log import Block, Column, Log, Rows, width
from advisor_rl.data.names import Names
from advisor_rl.errors import InputError


def in_order(log: Log, names: Names) -> Log:
    """The log with a block for each environment, and each episode's steps together and rising."""
    if log.grouped_by or len(log.blocks) > 1:
        return log
    block = log.blocks[0]
    shape = block.column(names.counted()).shape
    steps = shape[0] if shape else 0
    env, episode, step = (_labels(block, names.key(k), steps) for k in ("env", "episode", "step"))
    if env is None and (episode is None or step is None):
        return log
    env = np.zeros(steps, int) if env is None else _ranks(env)
    order = np.argsort(env, kind="stable")
    if episode is not None and step is not None:
        rows = np.stack([env, _ranks(episode), np.unique(step, return_inverse=True)[1]])
        by_step = np.lexsort(rows[::-1])
        repeated = ~np.diff(rows[:, by_step]).any(axis=0)
        if (doubled := by_step[1:][repeated & (np.diff(by_step) == 1)]).size:
            raise InputError(
                f"{names.name} has step {step[doubled[0]]} of episode {episode[doubled[0]]} twice "
                "in a row. Remove one, or tell environments apart with --key env=NAME."
            )
        # Numbers that come round again belong to another run, whose rows must stay apart.
        if not repeated.any():
            order = by_step
    if not env.any() and (np.diff(order) == 1).all():
        return log

    @cache
    def reordered(key: str) -> Column:
        column = block.column(key)
        return column[:][order] if column.shape[:1] == (steps,) else np.empty(0)

    def part(start: int, stop: int) -> Block:
        return Block(block.keys, lambda key: Rows(reordered(key), start, stop))

    bounds = [0, *np.cumsum(np.bincount(env)).tolist()]
    return replace(log, blocks=[part(start, stop) for start, stop in pairwise(bounds)])


def _labels(block: Block, key: str | None, steps: int) -> np.ndarray | None:
    column = block.column(key) if key else None
    if column is None or not steps or column.shape[:1] != (steps,) or width(column) != 1:
        return None
    return column[:].reshape(-1)


def _ranks(labels: np.ndarray) -> np.ndarray:
    """0 for the first label to appear, 1 for the second, and so on."""
    _, firsts, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[inverse]

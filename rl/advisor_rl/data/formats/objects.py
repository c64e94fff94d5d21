"""Python objects, in memory or from a pickle: flat arrays, lists of episodes, replay buffers."""

import re
from collections import deque
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from advisor_rl.data.log import Block, Column, Log, naturally_sorted
from advisor_rl.errors import InputError
from advisor_rl.files import check_unpacked_size
from advisor_rl.pickles import Record, load_inert

PICKLE_START = re.compile(rb"\x80[\x02-\x05]|\([dl]p\d|[\]}]q|c[\w.]+\n\w+\n")

MAX_NESTING = 16
"""How deeply the dictionaries of an episode may be nested."""


def read_pickle(path: Path) -> Log:
    check_unpacked_size(path, path.stat().st_size)
    with path.open("rb") as stream:
        contents = load_inert(stream, path)
        if stream.read(1) == b"\x80":
            raise InputError(
                f"{path} holds several pickles, one after another. "
                "Save the episodes as one list, with one call of pickle.dump."
            )
    return read(contents, str(path), "pickle")


def read(contents: Any, name: str, kind: str = "arrays") -> Log:
    fields = _fields(contents)
    if {"pos", "full", "observations", "dones"} <= set(fields):
        return _read_replay_buffer(fields, name)
    if "_mgr" in fields:
        raise InputError(f"{name} is a pickled data frame. Save it with to_parquet or to_csv.")
    only = next(iter(fields.values())) if len(fields) == 1 else contents
    if _is_list(only) and all(map(_fields, only)):
        contents, fields = only, {}
    if _is_list(contents) and len(contents) and all(map(_is_step, contents)):
        return Log(kind, [_block(contents, name)])
    episodes = list(contents) if _is_list(contents) else _ragged_episodes(fields)
    if episodes is not None:
        blocks = [_block(episode, name) for episode in episodes]
        return Log(kind, blocks, grouped_by="an item for each episode")
    return Log(kind, [_block(fields or contents, name)])


def _is_list(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype.hasobject and value.ndim > 0
    return isinstance(value, list | tuple | deque)


def _fields(value: Any) -> Mapping[Any, Any]:
    """The entries of a mapping, the columns of a data frame, or the attributes of an object."""
    if isinstance(value, Record):
        return value.entries or value.attributes
    if isinstance(value, Mapping):
        return value
    return dict(value) if hasattr(value, "columns") else getattr(value, "__dict__", {})


def _is_step(item: Any) -> bool:
    """An episode has a list of rewards, and a step has one."""
    entries = item.items() if isinstance(item, Mapping) else ()
    rewards = [value for key, value in entries if str(key).lower().startswith("rew")]
    return bool(rewards) and all(np.isscalar(r) or getattr(r, "shape", 0) == () for r in rewards)


def _ragged_episodes(fields: Mapping[Any, Any]) -> list[dict[Any, Any]] | None:
    """The episodes of {"rewards": [first episode's, second episode's, ...], ...}, or else None."""
    lists = {key: value for key, value in fields.items() if _is_list(value) and len(value)}
    rewards = next((v for key, v in lists.items() if str(key).lower().startswith("rew")), ())
    if not any(hasattr(item, "__len__") and np.size(item) > 1 for item in rewards):
        return None
    lists = {key: value for key, value in lists.items() if len(value) == len(rewards)}
    return [dict(zip(lists, items, strict=True)) for items in zip(*lists.values(), strict=True)]


def _block(contents: Any, name: str) -> Block:
    leaves = dict(_leaves(_fields(contents) or contents, "", name, 0))
    if "" in leaves:
        kind = contents.name if isinstance(contents, Record) else type(contents).__name__
        raise InputError(
            f"{name} holds a {kind[:80]} where named arrays are expected. Give a dictionary of "
            "observations, actions, rewards and terminals, or a list with one for each episode."
        )

    @cache
    def column(key: str) -> Column:
        try:
            array = np.asarray(leaves[key])
            if array.dtype.hasobject and array.ndim:
                array = np.asarray(array.tolist())
        except (ValueError, TypeError, RuntimeError) as error:
            raise InputError(
                f"{name}: {key!r} cannot be made one array. Give it as a NumPy array with rows "
                "of one shape."
            ) from error
        return array

    return Block(list(leaves), column)


def _leaves(value: Any, key: str, name: str, depth: int) -> Iterator[tuple[str, Any]]:
    """Arrays by their nested keys. A dictionary for each step becomes an array for each key."""
    if depth > MAX_NESTING:
        raise InputError(
            f"{name} is nested more than {MAX_NESTING} levels deep. Save its arrays alone."
        )
    if _is_list(value) and len(value) and all(isinstance(step, Mapping) for step in value):
        shared = [k for k in value[0] if all(k in step for step in value)]
        value = {k: [step[k] for step in value] for k in shared}
    if not isinstance(value, Mapping):
        yield key, value
        return
    # Inner keys are sorted, as Gymnasium orders the parts of a dictionary space.
    for child in naturally_sorted(value) if key else value:
        yield from _leaves(value[child], f"{key}/{child}" if key else str(child), name, depth + 1)


def _read_replay_buffer(buffer: Mapping[str, Any], name: str) -> Log:
    """Stable-Baselines3's ring of (capacity, environments, ...), as a block an environment."""
    capacity, envs = buffer["dones"].shape
    position, shared = int(buffer["pos"]), bool(buffer.get("optimize_memory_usage"))
    # Where next observations share the array, the newest has overwritten the oldest row's.
    rows = np.arange(position + shared, position + capacity) if buffer["full"] else range(position)
    order = np.asarray(rows, int) % capacity
    wanted = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")
    present = {key: buffer[key] for key in wanted if buffer.get(key) is not None}
    arrays = dict(_leaves(present, "", name, 0))
    space = _fields(buffer["action_space"])
    low, high = (np.ravel(space.get(bound, np.nan)) for bound in ("low", "high"))
    scaled = _holds_unit_actions(arrays["actions"][order], low, high)

    def block(env: int) -> Block:
        def column(key: str) -> Column:
            values = arrays[key][order, env]
            if key == "actions" and scaled:
                return low + (values + 1) / 2 * (high - low)
            return values

        return Block(list(arrays), column)

    return Log(
        "SB3 replay buffer", [block(env) for env in range(envs)], starts_midway=bool(buffer["full"])
    )


def _holds_unit_actions(actions: np.ndarray, low: np.ndarray, high: np.ndarray) -> bool:
    """The library's algorithms store actions in [-1, 1], but scripts that borrow its buffer do not.

    A script's actions go beyond ±1, or else stop just at a bound that lies inside ±1.
    """
    bounded = np.isfinite(low).all() and np.isfinite(high).all()
    if not (actions.size and bounded and np.abs(actions).max() <= 1.001):
        return False
    least, most, near = actions.min(axis=(0, 1)), actions.max(axis=(0, 1)), 0.01 * (high - low)
    within = (low - 1e-6 <= least) & (most <= high + 1e-6)
    stops = ((low > -1) & (least <= low + near)) | ((high < 1) & (most >= high - near))
    return not (within.all() and stops.any())

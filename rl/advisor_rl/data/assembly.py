"""The second pass over a log: observations and actions, copied once into their final place."""

from collections.abc import Sequence

import numpy as np

from advisor_rl.data import vectors
from advisor_rl.data.dataset import Dataset
from advisor_rl.data.episodes import locate, scan
from advisor_rl.data.log import Block, Log, width
from advisor_rl.data.names import Names, listing
from advisor_rl.errors import ReturnsOnlyError
from advisor_rl.files import check_unpacked_size


def assemble(log: Log, names: Names, observation_keys: Sequence[str] | None) -> Dataset:
    name = names.name
    if log.returns_only:
        raise ReturnsOnlyError(
            f"{name} holds episode returns but no steps. Compare it with "
            "`advisor diagnose --returns`, or give a dataset with observations and actions."
        )
    action_keys = list(names.parts("actions").values())
    if not action_keys:
        raise names.missing("actions")
    episodes = scan(log, names)
    offsets = episodes.offsets
    first = next(b for b, steps in zip(log.blocks, episodes.block_steps, strict=True) if steps)
    selection = _select_states(names, first, observation_keys)
    state_columns = [first.column(key) for key in selection.parts.values()]
    action_columns = [first.column(key) for key in action_keys]
    state_widths, action_widths = selection.widths, [width(column) for column in action_columns]
    state_type, action_type = map(vectors.float_type, (state_columns, action_columns))
    steps, count = int(offsets[-1]), len(offsets) - 1
    check_unpacked_size(
        name,
        (steps + count) * sum(state_widths) * np.dtype(state_type).itemsize
        + steps * sum(action_widths) * np.dtype(action_type).itemsize,
    )
    observations: np.ndarray = np.empty((steps, sum(state_widths)), state_type)
    actions: np.ndarray = np.empty((steps, sum(action_widths)), action_type)
    finals: np.ndarray = np.full((count, sum(state_widths)), np.nan, state_type)
    jumps = np.zeros(steps, bool)

    stop = 0
    for index, (block, length) in enumerate(zip(log.blocks, episodes.block_steps, strict=True)):
        if not length:
            continue
        start, stop, where = stop, stop + length, locate(log, name, index)
        low, high = np.searchsorted(offsets, (start, stop))
        acted = vectors.open_vector(block, action_keys, action_widths, [length], where)
        states, following = selection.open(block, length, where)
        vectors.copy_rows(acted, 0, actions[start:stop])
        vectors.copy_rows(states, 0, observations[start:stop])
        if all(column.shape[0] > length for column in states):
            vectors.copy_rows(states, length, finals[high - 1 : high])
        if following:
            vectors.pick_rows(following, offsets[low + 1 : high + 1] - 1 - start, finals[low:high])
            jumps[start:stop] = vectors.find_jumps(states, following)
    jumps[offsets[1:] - 1] = False

    integers = all(column.dtype.kind in "biu" for column in action_columns)
    if integers and actions.min() >= 0 and actions.any():
        raise ReturnsOnlyError(
            f"{name} has discrete actions, and SAC and TD3 need continuous ones. Its returns can "
            "still be compared with `advisor diagnose --returns`."
        )
    skipped = f"Left out of the observation, as images or text: {listing(selection.skipped)}."
    return Dataset(
        observations=observations,
        actions=actions,
        rewards=episodes.rewards,
        offsets=offsets,
        final_observations=finals,
        terminals=episodes.terminals,
        complete=episodes.complete,
        jumps=np.flatnonzero(jumps) if selection.following else _late_resets(observations, offsets),
        layout=selection.layout,
        name=name,
        format=log.format,
        split=episodes.split,
        successes=episodes.successes,
        env=log.env,
        evaluation_env=log.evaluation_env,
        reference_scores=log.reference_scores,
        notes=log.notes + episodes.notes + ((skipped,) if selection.skipped else ()),
    )


def _select_states(names: Names, block: Block, chosen: Sequence[str] | None) -> vectors.Selection:
    selection = vectors.select(names, block, chosen)
    if selection.skipped and (chosen or not selection.parts):
        raise ReturnsOnlyError(
            f"{names.name} has images or other non-numeric observations "
            f"({listing(selection.skipped)}), and only state vectors can be trained on. Choose "
            "states with --observation-keys, or compare returns with `advisor diagnose --returns`."
        )
    if not selection.parts:
        raise names.missing("observations")
    return selection


def _late_resets(observations: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """The rows that cross a reset because every flag comes one row late.

    With no logged next observations, it shows as a leap into each episode's last row, with
    ordinary steps before it and from there into the next episode.
    """
    lasts = (offsets[1:-1] - 1)[np.diff(offsets)[:-1] > 2]
    if not len(lasts):
        return lasts
    with np.errstate(invalid="ignore", over="ignore"):
        before, into, out_of = (
            np.median(np.abs(observations[rows + 1] - observations[rows]).sum(axis=1))
            for rows in (lasts - 2, lasts - 1, lasts)
        )
    return lasts - 1 if into > 3 * max(before, out_of) > 0 else lasts[:0]

"""Recognising a source of data by its content, and reading it."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from advisor_rl.data import notes
from advisor_rl.data.assembly import assemble
from advisor_rl.data.dataset import Dataset, sum_episodes
from advisor_rl.data.episodes import scan
from advisor_rl.data.formats import arrow, delimited, hdf5, minari, npz, objects
from advisor_rl.data.log import Log
from advisor_rl.data.names import Names
from advisor_rl.data.ordering import in_order
from advisor_rl.data.scalars import checked_rewards
from advisor_rl.data.vectors import describes_flat_vector
from advisor_rl.errors import InputError
from advisor_rl.files import ZIP_MAGIC, parsing, read_head, user_path

RewardFunction = Callable[[np.ndarray, np.ndarray, np.ndarray], Any]
"""Batched (observations, actions, next observations) to rewards."""

_REWARD_BATCH = 2**16


def load_dataset(
    source: Any,
    *,
    keys: Mapping[str, str] | None = None,
    observation_keys: Sequence[str] | None = None,
    reward: RewardFunction | None = None,
) -> Dataset:
    """Read logged steps. Nothing that a file names is imported or called.

    Args:
        source: a file or folder, the id of a local Minari dataset, a `Dataset`, a
            `minari.MinariDataset`, a mapping of flat arrays or a list of episode mappings.
        keys: the file's names for our columns, such as {"rewards": "r"}.
        observation_keys: the parts of the observation to keep, in order; or, where it is one
            array, the parts that it holds.
        reward: computes the rewards, in place of any that the data holds.
    """
    if isinstance(observation_keys, str):
        observation_keys = observation_keys.split(",")
    observation_keys = [key.strip() for key in observation_keys or ()]
    if isinstance(source, Dataset):
        dataset = source.selected(observation_keys) if observation_keys else source
        return _labelled(dataset, reward) if reward else dataset
    with _opened(source, keys or {}) as (log, names):
        if reward:
            names = names.without("rewards")
        joined = describes_flat_vector(names, observation_keys)
        dataset = assemble(log, names, None if joined else observation_keys)
    if joined:
        note = f"The observation is one array, taken to hold {', '.join(observation_keys)}."
        dataset = replace(dataset.selected(observation_keys), notes=(*dataset.notes, note))
    if reward:
        dataset = _labelled(dataset, reward)
    return replace(dataset, notes=(*dataset.notes, *notes.observe(dataset)))


def load_returns(source: Any, *, keys: Mapping[str, str] | None = None) -> np.ndarray:
    """The returns of the complete episodes. Images and discrete actions are no obstacle."""
    if isinstance(source, Dataset):
        name, returns = source.name, source.returns
    else:
        with _opened(source, keys or {}) as (log, names):
            if not names.key("rewards"):
                raise names.missing("rewards")
            name, episodes = names.name, scan(log, names, for_returns=True)
        assert episodes.rewards is not None
        returns = sum_episodes(episodes.rewards, episodes.offsets)[episodes.complete]
    if not len(returns):
        raise InputError(
            f"{name} has no complete episode. If it marks their ends under another name, "
            "give that with --key dones=NAME or --key episode=NAME."
        )
    return returns


@contextmanager
def _opened(source: Any, keys: Mapping[str, str]) -> Iterator[tuple[Log, Names]]:
    """A log whose files stay open, and whose parsers' errors are reported, within the block."""
    if isinstance(source, np.lib.npyio.NpzFile) and source.zip:
        source = source.zip.filename or source
    is_path = isinstance(source, str | os.PathLike)
    name = os.fspath(source) if is_path else "the dataset"
    with ExitStack() as files:
        files.enter_context(parsing(name, "a dataset"))
        if is_path:
            log = _read_path(name, keys, files)
        elif minari.is_dataset_object(source):
            name = source.spec.dataset_id
            log = minari.read(Path(source.spec.data_path), files, source.episode_indices)
        else:
            log = objects.read(source, name)
        if not log.blocks:
            raise InputError(f"{name} holds no episodes. Record some first.")
        names = Names(name, log.blocks[0].keys, keys)
        names.check()
        yield in_order(log, names), names


def _read_path(name: str, keys: Mapping[str, str], files: ExitStack) -> Log:
    path = user_path(name)
    try:
        folder, is_folder = minari.find(name), path.is_dir()
    except OSError as error:
        raise InputError(
            f"{path} cannot be read ({error.strerror}). Check the path and its permissions."
        ) from error
    if folder:
        return minari.read(folder, files)
    if is_folder:
        return arrow.read(path)
    head = read_head(path)
    if hdf5.MAGIC in (head[:8], head[512:520]):
        return hdf5.read(path, files)
    if head.startswith((ZIP_MAGIC, npz.NPY_MAGIC)):
        return npz.read(path, head, files)
    if head.startswith(arrow.MAGIC):
        return arrow.read(path)
    if objects.PICKLE_START.match(head):
        return objects.read_pickle(path)
    if b"\0" in head or head.startswith((b"{", b"[")):
        raise InputError(
            f"{path} is not a Minari, HDF5, NumPy, pickle, Parquet, Arrow or UTF-8 CSV dataset. "
            "Unpack it if it is compressed, or save it in one of these formats."
        )
    return delimited.read(path, keys)


def _labelled(dataset: Dataset, reward: RewardFunction) -> Dataset:
    """The dataset with computed rewards. An unlogged last observation is given as NaN."""
    rewards = np.empty(dataset.steps)
    for start in range(0, dataset.steps, _REWARD_BATCH):
        rows = np.arange(start, min(start + _REWARD_BATCH, dataset.steps))
        batch = dataset.observations[rows], dataset.actions[rows], dataset.next_observations(rows)
        try:
            values = np.asarray(reward(*batch), np.float64)
        except Exception as error:
            raise InputError(
                f"The --reward function failed ({type(error).__name__}: {error}). It must take "
                "batches of observations, actions and next observations."
            ) from error
        if values.shape not in ((len(rows),), (len(rows), 1)):
            raise InputError(
                f"The --reward function gave shape {values.shape} for {len(rows):,} steps. "
                "It must return one reward a step."
            )
        rewards[rows] = values.reshape(-1)
    unlogged = dataset.offsets[1:][np.isnan(dataset.final_observations).any(axis=1)] - 1
    if np.isnan(rewards[unlogged]).any():
        raise InputError(
            f"{dataset.name} does not log the observation after an episode's last step, so the "
            "--reward function got NaN for it. Use the current observation where the next is NaN."
        )
    return replace(
        dataset,
        rewards=checked_rewards(rewards, "The result of the --reward function"),
        notes=(*dataset.notes, "Rewards were computed by the given function."),
    )

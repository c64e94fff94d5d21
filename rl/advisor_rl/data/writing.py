"""Writing a dataset with Minari's own storage, so that Minari opens it."""

import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from advisor_rl.data.dataset import Dataset
from advisor_rl.errors import InputError
from advisor_rl.layout import WHOLE

if TYPE_CHECKING:
    from gymnasium import Space
    from gymnasium.envs.registration import EnvSpec


def write_minari(
    dataset: Dataset,
    folder: str | os.PathLike[str],
    *,
    env_spec: EnvSpec | None,
    observation_space: Space,
    action_space: Space,
) -> Path:
    """Write `dataset` to `folder`/data, whole or not at all, and return `folder`.

    `folder` must be new or empty. Open the result with `minari.MinariDataset(folder / "data")`.
    """
    import minari
    from minari.dataset.minari_storage import MinariStorage

    folder = Path(folder)
    if dataset.rewards is None or np.isnan(dataset.final_observations).any():
        raise InputError(
            f"{dataset.name} lacks rewards or the observation after an episode's last step, "
            "and Minari stores both. Record them too."
        )
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} already exists and is not empty. Choose a new --out folder.")
    stem = re.sub(r"[^-\w]", "-", folder.resolve().name)
    metadata: dict[str, Any] = {
        "dataset_id": stem if re.search(r".-v\d+$", stem) else f"{stem}-v0",
        "minari_version": minari.__version__,
    }
    if dataset.reference_scores:
        metadata["ref_min_score"], metadata["ref_max_score"] = dataset.reference_scores
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".writing-", dir=folder) as scratch:
            data = Path(scratch).resolve() / "data"
            storage = MinariStorage.new(
                data, observation_space, action_space, _storable(env_spec), "hdf5"
            )
            storage.update_metadata(metadata)
            storage.update_episodes(_episodes(dataset, observation_space, action_space))
            data.rename(folder / "data")
    except OSError as error:
        raise InputError(
            f"{folder} cannot be written ({error.strerror}). Choose another --out folder."
        ) from error
    return folder


def _storable(spec: EnvSpec | None) -> EnvSpec | None:
    """A spec that holds a function or a class has no JSON form."""
    try:
        return spec if spec and spec.to_json() else None
    except TypeError, ValueError:
        return None


def _episodes(dataset: Dataset, observation_space: Any, action_space: Any) -> Iterator[Any]:
    from minari.data_collector import EpisodeBuffer

    assert dataset.rewards is not None
    slices = dataset.layout.slices()
    for index, length in enumerate(dataset.lengths):
        rows = slice(*dataset.offsets[index : index + 2])
        states = np.vstack([dataset.observations[rows], dataset.final_observations[index]])
        truncations = np.zeros(length, bool)
        truncations[-1] = dataset.complete[index] and not dataset.terminals[rows][-1]
        infos = None
        if dataset.successes is not None:
            infos = {"success": np.append(np.zeros(length, bool), dataset.successes[index])}
        yield EpisodeBuffer(
            id=index,
            observations=_unflattened(states, slices, observation_space, WHOLE),
            actions=dataset.actions[rows]
            .reshape(-1, *action_space.shape)
            .astype(action_space.dtype),
            rewards=dataset.rewards[rows],
            terminations=dataset.terminals[rows],
            truncations=truncations,
            infos=infos,
        )


def _unflattened(states: np.ndarray, slices: dict[str, slice], space: Any, key: str) -> Any:
    prefix = f"{key}/" if key else ""
    children = getattr(space, "spaces", None)
    if isinstance(children, dict):
        return {k: _unflattened(states, slices, s, prefix + k) for k, s in children.items()}
    if children is not None:
        return tuple(
            _unflattened(states, slices, s, f"{prefix}{i}") for i, s in enumerate(children)
        )
    values = states[:, slices.get(key, slice(0))] if key else states
    if values.shape[1] != np.prod(space.shape):
        raise InputError(
            f"The dataset has no observation part {key or 'array'!r} of shape {space.shape}. "
            "Give the space of the environment that it was collected in."
        )
    return values.reshape(-1, *space.shape).astype(space.dtype)

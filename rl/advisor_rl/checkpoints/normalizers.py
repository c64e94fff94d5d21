"""Observation statistics that are kept outside a checkpoint."""

import codecs
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from advisor_rl.actor import Normalizer
from advisor_rl.checkpoints.torch_files import read_torch
from advisor_rl.data.dataset import Dataset
from advisor_rl.errors import InputError
from advisor_rl.files import ZIP_MAGIC, open_zip, parsing, read_head
from advisor_rl.layout import TIME_LEFT, Layout
from advisor_rl.pickles import Record

WRAPPER_CLIP = 10.0
"""Where the wrappers whose statistics go missing, VecNormalize and CleanRL's, clip their output."""

_DATASET_EPSILON = 1e-3  # what CORL and d3rlpy add to the standard deviation
_VARIANCE_EPSILON = 1e-8  # Stable-Baselines3's and Gymnasium's
_ROWS = 2**16
_CORL_EPISODE_STEPS = 1000


def attributes(value: Any) -> Mapping[str, Any]:
    """The fields of an object, whether it is live, an inert record or a plain dict."""
    if isinstance(value, Record):
        return value.attributes
    return value if isinstance(value, dict) else vars(value)


def dataset_normalizer(observations: np.ndarray) -> Normalizer:
    mean = observations.mean(0, dtype=np.float64)
    blocks = (observations[i : i + _ROWS] for i in range(0, len(observations), _ROWS))
    variance = sum(np.square(block - mean).sum(0) for block in blocks) / len(observations)
    return Normalizer(mean, np.sqrt(variance) + _DATASET_EPSILON)


def best_observations(dataset: Dataset, share: float, discount: float) -> np.ndarray:
    """The observations on which CORL's BC trains.

    D4RL hands it no step that timed out, and it cuts what is left at terminals and after 1,000
    steps, so its episodes drift against the true ones.
    """
    rows = np.delete(np.arange(dataset.steps), dataset.offsets[1:][~dataset.terminated] - 1)
    runs = np.split(rows, np.flatnonzero(dataset.terminals[rows]) + 1)
    size = _CORL_EPISODE_STEPS
    pieces = [run[i : i + size] for run in runs for i in range(0, len(run), size)]
    pieces = [p for p in pieces if len(p) == size or dataset.terminals[p[-1]]] or [rows]
    rewards = dataset.known_rewards()
    pieces.sort(key=lambda piece: -rewards[piece] @ discount ** np.arange(len(piece)))
    return dataset.observations[np.concatenate(pieces[: max(1, int(share * len(pieces)))])]


def read_statistics(path: Path) -> Mapping[str, Any]:
    """The fields of a pickled VecNormalize, or of an npz, JSON, torch or pickle file of moments."""
    head = read_head(path)
    with parsing(path, "observation statistics"):
        if head.startswith(ZIP_MAGIC):
            with open_zip(path) as archive, np.load(path, allow_pickle=False) as arrays:
                if all(name.endswith(".npy") for name in archive.namelist()):
                    return dict(arrays)
        if head.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{"):
            return json.loads(path.read_bytes())
        return attributes(read_torch(path.read_bytes(), path))


def normalizer_from(fields: Mapping[str, Any], layout: Layout | None) -> Normalizer | None:
    """Freeze what `read_statistics` found. Parts of a dict are joined in `layout`'s order."""
    if not fields.get("norm_obs", True):
        return None
    running = fields.get("obs_rms", fields)
    epsilon = fields.get("epsilon", _VARIANCE_EPSILON)
    clip = float(fields["clip_obs"]) if "clip_obs" in fields else None
    if running is fields or not isinstance(running, dict):
        return Normalizer(*_moments(running, epsilon), clip)
    if layout is None or not set(running) <= set(layout.keys):
        raise InputError(
            f"The statistics are for the keys {', '.join(running)}, which the checkpoint does "
            "not name. Give --normalizer the file that was saved with it."
        )
    mean, scale = np.zeros(layout.width), np.ones(layout.width)
    limit: Any = np.full(layout.width, np.inf)  # keys without statistics are not clipped either
    for key, part in running.items():
        part_mean, part_scale = _moments(part, epsilon)
        # A time feature was normalised as the last column of the part before it.
        columns = layout.slices()[key]
        timed = key == "observation" and TIME_LEFT in layout.keys
        columns = slice(columns.start, columns.stop + timed)
        mean[columns], scale[columns], limit[columns] = part_mean, part_scale, clip or np.inf
    return Normalizer(mean, scale, limit if np.isinf(limit).any() else clip)


def _moments(source: Any, epsilon: float) -> tuple[np.ndarray, np.ndarray]:
    named = attributes(source).items()
    fields = {re.sub(r"^(obs|observation|state)s?_", "", str(key)): value for key, value in named}
    if "mean" not in fields or not {"std", "var"} & set(fields):
        raise InputError(
            "The --normalizer file holds no observation statistics. "
            "Give a vecnormalize.pkl, or an npz or JSON file with `mean` and `std`."
        )
    mean = np.ravel(fields["mean"]).astype(float)
    if "std" in fields:
        return mean, np.ravel(fields["std"]).astype(float).reshape(mean.shape)
    return mean, np.sqrt(np.ravel(fields["var"]).astype(float).reshape(mean.shape) + epsilon)

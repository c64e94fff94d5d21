"""Describing a dataset or a checkpoint, with no environment."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from advisor import comparability
from advisor.inputs import checkpoint_from, dataset_from
from advisor.options import Options
from advisor.trials import holds_returns, read_returns
from advisor_rl.data import Dataset, load_returns
from advisor_rl.errors import InputError, ReturnsOnlyError

_CHECKPOINT_SUFFIXES = ".zip", ".pt", ".pth", ".pt2", ".d3", ".onnx", ".safetensors"
_BINS = 10


def inspect(source: str, options: Options, column: str | None = None) -> dict[str, Any]:
    """The content decides what it is. The name only decides which failure is reported."""
    if holds_returns(source):
        return _returns(source, read_returns(source, column=column))
    readers: list[Callable[[str, Options], dict[str, Any]]] = [_dataset, _checkpoint]
    if Path(source).suffix in _CHECKPOINT_SUFFIXES or Path(source, "settings.json").is_file():
        readers.reverse()
    try:
        return readers[0](source, options)
    except InputError as first:
        try:
            return readers[1](source, options)
        except InputError:
            raise first from None


def _dataset(source: str, options: Options) -> dict[str, Any]:
    try:
        return describe_dataset(dataset_from(source, options))
    except ReturnsOnlyError as error:
        finding = asdict(comparability.Finding("reading", str(error)))
        return _returns(source, load_returns(source, keys=options.keys)) | {"findings": [finding]}


def _returns(name: str, returns: np.ndarray) -> dict[str, Any]:
    described = {"kind": "returns", "name": name, "format": "returns only", "steps": None}
    return described | _statistics(returns) | {"findings": []}


def describe_dataset(dataset: Dataset) -> dict[str, Any]:
    returns = np.empty(0) if dataset.rewards is None else dataset.returns
    return {
        "kind": "dataset",
        "name": dataset.name,
        "format": dataset.format,
        **_statistics(returns),
        "episodes": int(dataset.complete.sum()),
        "partial_episodes": int((~dataset.complete).sum()),
        "split": dataset.split,
        "steps": dataset.steps,
        "shortest": int(dataset.lengths.min()),
        "longest": int(dataset.lengths.max()),
        "observation": str(dataset.layout),
        "actions": dataset.actions.shape[1],
        "env": dataset.env and dataset.env.id,
        "findings": [asdict(finding) for finding in comparability.dataset_findings(dataset)],
    }


def _statistics(returns: np.ndarray) -> dict[str, Any]:
    if not len(returns):
        return {"episodes": 0, "mean_return": None}
    distinct = len(np.unique(returns.astype(np.float32)))
    counts, edges = np.histogram(returns, bins=min(_BINS, distinct))
    return {
        "episodes": len(returns),
        "mean_return": float(returns.mean()),
        "sd_return": float(returns.std(ddof=1)) if len(returns) > 1 else 0.0,
        "histogram": {"edges": edges.tolist(), "counts": counts.tolist()},
    }


def _checkpoint(source: str, options: Options) -> dict[str, Any]:
    checkpoint = checkpoint_from(source, options)
    actor, critic, logged = checkpoint.actor, checkpoint.critic, checkpoint.training_returns
    return {
        "kind": "checkpoint",
        "name": checkpoint.name,
        "format": checkpoint.format,
        "actor": actor and asdict(actor.network.mlp),
        "critic": critic and asdict(critic.mlp),
        "settings": asdict(checkpoint.settings),
        "observation": checkpoint.layout and str(checkpoint.layout),
        "env": checkpoint.env and checkpoint.env.id,
        "training_return": float(logged.mean()) if logged is not None and len(logged) else None,
        "load": [asdict(fact) for fact in checkpoint.facts],
        "notes": list(checkpoint.notes),
    }

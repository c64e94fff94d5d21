"""Our own format: one safetensors file whose metadata describes its tensors."""

import json
import os
from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import torch

from advisor_rl.actor import ActionScale, Actor, Head, Normalizer
from advisor_rl.checkpoints.checkpoint import Checkpoint, Fact, Unknowns
from advisor_rl.data.dataset import EnvRecord
from advisor_rl.errors import InputError
from advisor_rl.layout import Layout
from advisor_rl.networks import Mlp, Moments, Network
from advisor_rl.settings import AgentSettings
from advisor_rl.writing import written_whole

VERSION = 1
METADATA_KEY = "advisor"  # the only one, since safetensors writes several in a random order

_TYPES = {
    kind.__name__: kind
    for kind in (
        *(Checkpoint, Fact, Unknowns, AgentSettings, EnvRecord, Layout),
        *(Actor, ActionScale, Head, Normalizer, Network, Mlp, Moments),
    )
}


def save_checkpoint(checkpoint: Checkpoint, path: str | os.PathLike[str]) -> None:
    """Write everything that training goes on from. Equal checkpoints give equal bytes."""
    if checkpoint.actor is None:
        raise InputError(
            f"{checkpoint.name} is a function, not a network, so it cannot be saved. "
            "Fine-tune it, which distils it into one."
        )
    arrays: dict[str, np.ndarray] = {}
    tree = encode(replace(checkpoint, name="", format="", alternatives=()), "", arrays)
    description = json.dumps({"version": VERSION, "checkpoint": tree}, sort_keys=True)
    with written_whole(Path(path), overwrite=True) as draft:
        draft.write_bytes(safetensors.numpy.save(arrays, {METADATA_KEY: description}))


def read(description: str, tensors: Mapping[str, torch.Tensor], path: Path) -> Checkpoint:
    document = json.loads(description)
    if document["version"] > VERSION:
        raise InputError(
            f"{path} has format version {document['version']}, and this advisor reads up to "
            f"version {VERSION}. Upgrade advisor."
        )
    return replace(decode(document["checkpoint"], tensors), format="advisor")


def encode(value: Any, name: str, arrays: dict[str, np.ndarray]) -> Any:
    """JSON in which each array is replaced by its name in `arrays`."""

    def children(items: Any) -> dict[str, Any]:
        return {k: encode(v, f"{name}.{k}".lstrip("."), arrays) for k, v in items}

    if isinstance(value, EnvRecord) and not _is_json(value.kwargs):
        return None  # without its arguments, the id would name another task
    if is_dataclass(value):
        items = ((field.name, getattr(value, field.name)) for field in fields(value))
        return {"$type": type(value).__name__, **children(items)}
    if isinstance(value, torch.Tensor):
        arrays[name] = np.ascontiguousarray(value.numpy(force=True))
        return {"$tensor": name}
    if isinstance(value, np.ndarray):
        arrays[name] = np.ascontiguousarray(value)
        return {"$array": name}
    if isinstance(value, Mapping):
        return children(value.items())
    if isinstance(value, tuple | list):
        return list(children(enumerate(value)).values())
    return value.item() if isinstance(value, np.generic) else value


def _is_json(kwargs: Mapping[str, Any]) -> bool:
    try:
        json.dumps(encode(kwargs, "", {}), sort_keys=True)
    except TypeError:
        return False
    return True


def decode(node: Any, tensors: Mapping[str, torch.Tensor], sequence: type = tuple) -> Any:
    """The inverse of `encode`. JSON's lists become `sequence`."""
    if isinstance(node, list):
        return sequence(decode(item, tensors, sequence) for item in node)
    if not isinstance(node, dict):
        return node
    if "$tensor" in node:
        return tensors[node["$tensor"]]
    if "$array" in node:
        return tensors[node["$array"]].numpy()
    sequence = list if node.get("$type") == "EnvRecord" else sequence  # as environments take them
    items = {
        key: decode(value, tensors, tuple if key == "wrappers" else sequence)
        for key, value in node.items()
        if key != "$type"
    }
    return _TYPES[node["$type"]](**items) if "$type" in node else items

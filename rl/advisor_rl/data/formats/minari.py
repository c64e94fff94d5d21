"""Minari datasets, read without Minari, which imports and calls what their metadata names."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from advisor_rl.data.dataset import EnvRecord
from advisor_rl.data.formats import arrow, hdf5
from advisor_rl.data.log import Block, Column, Log
from advisor_rl.errors import InputError
from advisor_rl.files import parsing, read_head, user_path

LOGGING_WRAPPERS = frozenset({
    "DataCollector", "HumanRendering", "Monitor", "OrderEnforcing", "PassiveEnvChecker",
    "RecordEpisodeStatistics", "RecordVideo", "RenderCollection",
})  # fmt: skip
"""Wrappers that change neither rewards, observations nor actions."""

_METADATA, _MAIN = "metadata.json", "main_data.hdf5"
_ID = re.compile(r"(?:[-\w]+/)*[-\w]+-v\d+")


def is_dataset_object(source: Any) -> bool:
    return any(kind.__name__ == "MinariDataset" for kind in type(source).__mro__)


def find(name: str) -> Path | None:
    """The data folder that a path or a dataset id stands for, if it is Minari's."""
    path = user_path(name)
    is_id = bool(_ID.fullmatch(name)) and not path.exists()
    if is_id:
        root = user_path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets"))
        path = root / name
    if path.name in (_METADATA, _MAIN) and path.exists():
        path = path.parent
    for folder in (path / "data", path):
        if (folder / _METADATA).is_file() and any((folder / n).exists() for n in (_MAIN, "0")):
            return folder
    if is_id:
        raise InputError(
            f"{name} is neither a path nor a Minari dataset in {root}. "
            f"If it is a public one, run: minari download {name}"
        )
    return None


def read(folder: Path, files: ExitStack, chosen: Iterable[int] | None = None) -> Log:
    """All the episodes in a data folder, or those that a filtered dataset has `chosen`."""
    read_head(folder / _METADATA)
    with parsing(folder / _METADATA, "Minari's metadata"):
        metadata = json.loads((folder / _METADATA).read_bytes())
        storage = metadata.get("data_format", "hdf5")
        env, evaluation_env = (_env(metadata.get(key)) for key in ("env_spec", "eval_env_spec"))
        scores = [metadata.get(key) for key in ("ref_min_score", "ref_max_score")]
        reference = None if None in scores else (float(scores[0]), float(scores[1]))
        order = list(_leaves(json.loads(metadata.get("observation_space", "{}")), "observations"))
        stated = int(metadata.get("total_episodes", 0))

    blocks = _hdf5_episodes(folder, files) if storage == "hdf5" else _arrow_episodes(folder)
    if len(blocks) < stated:
        raise InputError(
            f"{folder} is cut off: it holds {len(blocks):,} of its {stated:,} episodes. "
            "Download or copy it again."
        )
    notes = []
    if chosen is None and len(blocks) > stated:
        notes.append(f"The metadata counts {stated:,} episodes; all {len(blocks):,} were read.")
    picked = [blocks[int(index)] for index in (sorted(blocks) if chosen is None else chosen)]
    if picked:
        place = {key: index for index, key in enumerate(order)}
        keys = sorted(picked[0].keys, key=lambda key: place.get(key, len(place)))
        picked = [Block(keys, block.column) for block in picked]
    return Log(
        f"Minari {storage}",
        picked,
        grouped_by="as Minari stores them",
        rewards_aligned=True,
        env=env,
        evaluation_env=None if evaluation_env == env else evaluation_env,
        reference_scores=reference,
        notes=tuple(notes),
    )


def _hdf5_episodes(folder: Path, files: ExitStack) -> dict[int, Block]:
    file = hdf5.open_file(folder / _MAIN, files)
    names: list[bytes] = []
    file.id.links.iterate(names.append)
    groups = {int(m[1]): m[0].decode() for n in names if (m := re.fullmatch(rb"episode_(\d+)", n))}
    if not groups:
        return {}
    # Item i of a tuple is the array "_index_i".
    paths = {p.replace("/_index_", "/"): p for p in hdf5.list_arrays(file[groups[min(groups)]])}
    keys = list(paths)
    return {i: Block(keys, hdf5.opener(file, f"{group}/", paths)) for i, group in groups.items()}


def _arrow_episodes(folder: Path) -> dict[int, Block]:
    @lru_cache(maxsize=1)
    def episode(index: int) -> Block:
        shards = arrow.find_shards(folder / str(index))
        if not shards:
            raise InputError(f"{folder} is cut off: episode {index} is missing. Copy it again.")
        return arrow.joined([arrow.Table(shard) for shard in shards])

    def column(index: int, key: str) -> Column:
        values = episode(index).column(key)
        # The last row exists for its observation and its infos. The rest of it is padding.
        return values if key.startswith(("observations", "infos")) else values[:-1]

    indices = [int(path.name) for path in folder.iterdir() if path.name.isdecimal()]
    keys = [key for key in episode(min(indices)).keys if key != "episode_id"] if indices else []
    return {index: Block(keys, partial(column, index)) for index in indices}


def _leaves(space: dict[str, Any], key: str) -> Iterator[str]:
    """The keys of a serialised space in its own order, which is how Gymnasium flattens it."""
    children = space.get("subspaces")
    if children is None:
        yield key
        return
    for name, child in children.items() if isinstance(children, dict) else enumerate(children):
        yield from _leaves(child, f"{key}/{name}")


def _env(text: str | None) -> EnvRecord | None:
    if not text:
        return None
    spec = json.loads(text)
    wrappers = (str(wrapper["name"]) for wrapper in spec.get("additional_wrappers") or ())
    horizon = spec.get("max_episode_steps")
    return EnvRecord(
        id=str(spec["id"]),
        kwargs={k: v for k, v in (spec.get("kwargs") or {}).items() if k != "render_mode"},
        horizon=int(horizon) if horizon else None,
        wrappers=tuple(name for name in wrappers if name not in LOGGING_WRAPPERS),
    )

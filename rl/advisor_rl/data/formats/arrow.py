"""Arrow and Parquet tables with a row for each step: LeRobot datasets and step logs."""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from advisor_rl.data.log import Block, Column, Log, naturally_sorted
from advisor_rl.data.names import listing
from advisor_rl.errors import InputError, import_extra
from advisor_rl.files import check_unpacked_size, parsing, read_head

_PARQUET, _ARROW_FILE, _ARROW_STREAM = b"PAR1", b"ARROW1", b"\xff\xff\xff\xff"
MAGIC = (_PARQUET, _ARROW_FILE, _ARROW_STREAM)


def read(path: Path) -> Log:
    """One table, a folder of shards, or a LeRobot dataset."""
    info = path / "meta" / "info.json"
    shards = find_shards(path / "data" if info.is_file() else path) if path.is_dir() else [path]
    if not shards:
        raise InputError(
            f"{path} is a folder with no Minari, LeRobot, Parquet or Arrow data in it. "
            "Give the path of the dataset's own file or folder."
        )
    tables = _open_all(shards)
    block = joined(tables)
    kind = "LeRobot" if {"episode_index", "frame_index"} <= set(block.keys) else "step table"
    return Log(kind, [block], notes=tuple(_left_out(info, tables)) if info.is_file() else ())


def find_shards(folder: Path) -> list[Path]:
    """The tables in a folder and its chunks. Other subfolders may hold unrelated ones."""
    return naturally_sorted(
        path
        for path in (*folder.glob("[!.]*"), *folder.glob("chunk-*/[!.]*"))
        if path.suffix in (".parquet", ".arrow") and path.is_file()
    )


def joined(tables: Sequence[Table]) -> Block:
    """The rows of several tables, one after another."""

    @cache
    def column(key: str) -> Column:
        parts = [table.column(key) for table in tables]
        return parts[0] if len(parts) == 1 else np.concatenate([p for p in parts if len(p)])

    return Block(tables[0].keys, column)


def _open_all(shards: Sequence[Path]) -> list[Table]:
    """Refuses a dataset with a bad shard, since the rest would give a mean that looks whole."""
    tables, errors = [], []
    for shard in shards:
        try:
            tables.append(Table(shard))
        except InputError as error:
            errors.append(error)
    if errors and tables:
        raise InputError(
            f"{errors[0]} To use only the {len(tables):,} of {len(shards):,} files that can be "
            "read, move the rest out of the folder."
        ) from errors[0]
    if errors:
        raise errors[0]
    return tables


def _left_out(info_path: Path, tables: Sequence[Table]) -> Iterator[str]:
    with parsing(info_path, "LeRobot's metadata"):
        info = json.loads(info_path.read_bytes())
        videos = [key for key, f in info.get("features", {}).items() if f.get("dtype") == "video"]
        stated = int(info.get("total_frames", 0))
    if videos:
        yield f"Left out of the observation, as videos: {listing(videos)}."
    if (rows := sum(table.rows for table in tables)) < stated:
        yield f"The folder holds only {rows:,} of the {stated:,} steps that its metadata counts."


class Table:
    """One file. A column is decoded when it is asked for, so stored images never are."""

    def __init__(self, path: Path) -> None:
        pa = import_extra("pyarrow", "arrow", f"Reading {path.name}")
        self._path, self._types = path, pa.types
        self._fetch: Callable[[str], Any]
        head = read_head(path)
        with parsing(path, "a Parquet or Arrow table"):
            if head.startswith(_PARQUET):
                parquet = import_extra("pyarrow.parquet", "arrow", f"Reading {path.name}")
                # Reopened for each column: a dataset can have more shards than may be open.
                with parquet.ParquetFile(path) as file:
                    schema, metadata = file.schema_arrow, file.metadata
                groups = map(metadata.row_group, range(metadata.num_row_groups))
                cells = 8 * metadata.num_rows * metadata.num_columns
                check_unpacked_size(path, max(cells, sum(g.total_byte_size for g in groups)))

                def fetch(name: str) -> Any:
                    with parquet.ParquetFile(path, metadata=metadata, pre_buffer=False) as file:
                        return file.read([name], use_threads=False).column(name)

                self._fetch, self.rows = fetch, metadata.num_rows
            else:
                opener = pa.ipc.open_file if head.startswith(_ARROW_FILE) else pa.ipc.open_stream
                with pa.memory_map(str(path)) as source:
                    table = opener(source).read_all()
                schema, self._fetch, self.rows = table.schema, table.column, table.num_rows
        self._leaves = {"/".join(names): (names, kind) for names, kind in self._walk(schema, ())}
        self.keys = list(self._leaves)

    def column(self, key: str) -> np.ndarray:
        if key not in self._leaves:
            raise InputError(
                f"{self._path} has no column {key!r}, unlike the first file of its dataset. "
                "Move it out of the folder."
            )
        (name, *fields), kind = self._leaves[key]
        if self._types.is_struct(kind) or "binary" in str(kind):
            return np.full(self.rows, None)
        with parsing(self._path, "a Parquet or Arrow table"):
            values = self._fetch(name).combine_chunks()
            values.validate(full=True)
            for field in fields:
                values = values.field(field)
            shape = [len(values)]
            while hasattr(values := getattr(values, "storage", values), "value_lengths"):
                shape.append(self._list_size(values, key))
                values = values.flatten()
            return values.to_numpy(zero_copy_only=False).reshape(shape)

    def _list_size(self, lists: Any, key: str) -> int:
        if lists.null_count == 0 and self._types.is_fixed_size_list(lists.type):
            return lists.type.list_size
        sizes = lists.value_lengths().to_numpy(zero_copy_only=False)
        if not (sizes == sizes[:1]).all():
            raise InputError(
                f"{self._path}: the rows of {key!r} are missing or differ in length. "
                "Store one step a row."
            )
        return int(sizes[0]) if len(sizes) else 0

    def _walk(self, fields: Any, above: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
        for field in fields:
            # A struct with a path is how Hugging Face stores an image or a frame of a video.
            if self._types.is_struct(field.type) and field.type.get_field_index("path") < 0:
                yield from self._walk(field.type, (*above, field.name))
            else:
                yield (*above, field.name), field.type

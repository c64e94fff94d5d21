"""What it takes to repeat a result: versions, file hashes and the command."""

import hashlib
import json
import math
import numbers
import os
import platform
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, fields, is_dataclass
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from advisor.options import Options
from advisor_rl.data.formats import minari
from advisor_rl.errors import InputError
from advisor_rl.files import user_path

_PACKAGES = "o2o-advisor", "torch", "numpy", "scipy", "gymnasium", "gymnasium-robotics", "mujoco"
_DEFAULTS = {field.name: field.default for field in fields(Options)} | {"metric": "return"}
_CALLBACKS = "on_progress", "stop_when"


def versions() -> dict[str, str]:
    """Of Python, the platform and the installed packages that can change a result."""
    return dict(_versions())


@cache
def _versions() -> dict[str, str]:
    found = {"python": platform.python_version(), "platform": platform.platform()}
    for name in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def fingerprints(largest: float = math.inf, /, **sources: Any) -> dict[str, dict[str, Any]]:
    """The `path`, `size` and `sha256` of each source that is a file, a folder or a Minari id.

    A `checkpoint` that is a folder stands for its policy file. Any other folder's hash
    is that of `sha256sum`'s listing of its files, in the order of their paths.
    A source of more than `largest` bytes gets None for a hash.
    """
    found = {}
    for role, source in sources.items():
        if not isinstance(source, str | os.PathLike):
            continue
        with suppress(InputError, OSError, ValueError):  # "module:name", or a file that has gone
            name = os.fspath(source)
            path = _policy_file(name) if role == "checkpoint" else _data_path(name)
            files = _files_in(path) if path.is_dir() else [path]
            if files and all(file.is_file() for file in files):
                size = sum(file.stat().st_size for file in files)
                digest = _digest(path, files) if size <= largest else None
                found[role] = {"path": name, "size": size, "sha256": digest}
    return found


def _data_path(name: str) -> Path:
    return minari.find(name) or user_path(name)


def _policy_file(name: str) -> Path:
    """The file that `load_checkpoint` reads for this name. Asking it would import torch."""
    path = user_path(name)
    if (policy := path / "policy.safetensors").is_file():
        return policy
    if not path.exists() and (zipped := Path(f"{path}.zip")).is_file():
        return zipped
    return zips[0] if len(zips := list(path.glob("*.zip"))) == 1 else path


def _files_in(folder: Path) -> list[Path]:
    """Without hidden files, which file managers and version control add to one copy only."""
    inside = (file.relative_to(folder) for file in folder.rglob("*") if file.is_file())
    shown = (file for file in inside if not any(part.startswith(".") for part in file.parts))
    return [folder / file for file in sorted(shown, key=Path.as_posix)]


def _digest(path: Path, files: Sequence[Path]) -> str:
    if path.is_file():
        with path.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
    lines = (f"{_digest(file, ())}  {file.relative_to(path).as_posix()}\n" for file in files)
    return hashlib.sha256(os.fsencode("".join(lines))).hexdigest()


def command(words: Sequence[Any], options: Mapping[str, Any]) -> str:
    """The shell command for a library call, as `command(["finetune", path], {"steps": 1000})`.

    Defaults are left out. A Python object, which no shell can name, shows as `<its name>`.
    """
    typed = [_word(word) for word in words]
    for name, value in options.items():
        default = _DEFAULTS.get(name)
        unchanged = isinstance(value, str | int | float) and value == default
        if value is not None and not unchanged and name not in _CALLBACKS:
            typed += _option(name, value)
    return shlex.join(["advisor", *typed])


def _option(name: str, value: Any) -> Iterator[str]:
    flag = f"--{name.replace('_', '-')}"
    if name == "recipe" and value == "auto":
        yield "--auto"
    elif isinstance(value, bool):
        yield from [flag] if value else ["--no-compile"] if name == "compile" else []
    elif name == "env_kwargs":
        yield from (flag, json.dumps(dict(value), default=_as_json))
    elif name == "keys":
        for ours, theirs in value.items():
            yield from ("--key", f"{ours}={theirs}")
    elif name == "settings":
        for setting, each in value.items():
            for assignment in _assignments(setting, each):
                yield from ("--set", assignment)
    elif name == "score_range":
        yield from (flag, *map(_word, value))
    elif name in ("observation_keys", "hidden") and not isinstance(value, str):
        yield from (flag, ",".join(map(_word, value)))
    else:
        yield from (flag, _word(value))


def _assignments(name: str, value: Any) -> list[str]:
    """As `--set` takes them: one for a plain value, and a dotted one for each entry of a table."""
    if is_dataclass(value) and not isinstance(value, type):
        value = {part: leaf for part, leaf in asdict(value).items() if leaf is not None}
    if isinstance(value, Mapping):
        return [one for part, leaf in value.items() for one in _assignments(f"{name}.{part}", leaf)]
    return [f"{name}={json.dumps(value, default=_as_json)}"]


def _word(value: Any) -> str:
    if isinstance(value, str | numbers.Real | os.PathLike):
        return os.fspath(value) if isinstance(value, os.PathLike) else str(value)
    return f"<{getattr(value, '__name__', type(value).__name__)}>"


def _as_json(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else _word(value)

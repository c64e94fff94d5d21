"""The files and the code that a study file names: where they are, and what they hold."""

import ast
import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

from advisor import provenance
from advisor_rl.data.formats import minari
from advisor_rl.envs.registry import import_module
from advisor_rl.errors import InputError
from advisor_rl.files import read_head, user_path


@dataclass(frozen=True)
class Source:
    text: str
    """What the library is given: an absolute path, "path.py:name" or "module:name"."""
    digest: str
    """Of its content, so that a job keeps its identity when the files move."""
    files: tuple[Path, ...] = ()
    """The files and folders that a machine with another disk needs."""

    def under(self, root: Path | None) -> str:
        """`text` on a machine that holds a copy of `files` in the folder `root`."""
        return str(mirrored(Path(self.text), root)) if self.files else self.text


def mirrored(path: Path, root: Path | None) -> Path:
    return path if root is None else root / path.relative_to(path.anchor)


def data_source(name: str, base: Path) -> Source:
    """A path from `base`, or the id of a Minari dataset."""
    path = _located(name, base)
    path = (minari.find(str(path) if path.exists() else name) or path).absolute()
    return Source(str(path), _digest("data", path), (path,))


def policy_source(name: str, base: Path) -> Source:
    """A checkpoint with the files that are read beside it, or "module:name"."""
    path = _located(name, base)
    if not path.exists() and re.fullmatch(r".{2,}:\w+", name):
        return code_source(name, base)
    if not path.exists() and (zipped := Path(f"{path}.zip")).exists():
        path = zipped
    digest, beside = _digest("checkpoint", path), _companions(path)
    digests = [digest, *(_digest("data", file) for file in beside)]
    return Source(str(path), " ".join(digests), (path, *beside))


def code_source(name: str, base: Path) -> Source:
    """A module in `base` comes first. The digest ignores its comments and its layout."""
    module, _, attribute = name.rpartition(":")
    script = module if module.endswith(".py") else f"{module}.py"
    path = next(filter(Path.is_file, (_located(script, base), Path(script).absolute())), None)
    file = Path(getattr(import_module(str(path or module)), "__file__", None) or "")
    code = ast.unparse(ast.parse(file.read_bytes())) if file.suffix == ".py" else module
    digest = hashlib.sha256(f"{attribute}\n{code}".encode()).hexdigest()
    if path is None:
        return Source(name, digest)
    return Source(f"{path}:{attribute}", digest, tuple(sorted(path.parent.glob("*.py"))))


def _located(name: str, base: Path) -> Path:
    return (base / user_path(name)).resolve()


def _digest(role: str, path: Path) -> str:
    if found := provenance.fingerprints(**{role: path}):
        return found[role]["sha256"]
    if not path.is_dir():
        read_head(path)
    raise InputError(f"{path} holds no file that can be read. Check the path.")


def _companions(path: Path) -> list[Path]:
    """ONNX's external weights, and what Stable-Baselines3 keeps outside its zip."""
    if path.suffix == ".onnx":
        return sorted(file for file in path.parent.iterdir() if file.name == f"{path.name}.data")
    if path.suffix != ".zip" and not (path.is_dir() and any(path.glob("*.zip"))):
        return []
    folder = path if path.is_dir() else path.parent
    near = (folder.glob(depth + name) for depth in ("", "*/") for name in ("config.yml", "*.pkl"))
    files = sorted(file for found in near for file in found if file.is_file())
    return [file for file in files if file.suffix == ".yml" or _holds_statistics(file)]


def _holds_statistics(file: Path) -> bool:
    return file.stat().st_size > 0 and b"VecNormalize" in read_head(file)

"""TorchScript and torch.export archives. Both can run code, so both need the user's trust."""

import io
import re
import warnings
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.fx import GraphModule

from advisor_rl.checkpoints.callables import action_array
from advisor_rl.checkpoints.checkpoint import Checkpoint
from advisor_rl.checkpoints.formats import graphs
from advisor_rl.checkpoints.formats.native import METADATA_KEY
from advisor_rl.checkpoints.opaque import Opaque
from advisor_rl.checkpoints.options import LoadOptions
from advisor_rl.errors import InputError

_MARKS = {
    "torch.export": re.compile(r"([^/]*/)?(archive_format|serialized_exported_program\.json)"),
    "TorchScript": re.compile(r"[^/]*/constants\.pkl"),
}
_WRITES_STATE = re.compile(r"SetAttr|aten(::|\.)(copy|add|mul|index_put)_\b")


def read(archive: zipfile.ZipFile, path: Path, options: LoadOptions) -> Checkpoint | None:
    members = archive.namelist()
    kind = next((k for k, mark in _MARKS.items() if any(map(mark.fullmatch, members))), None)
    if kind is None:
        return None
    if not options.trust:
        raise InputError(
            f"{path} is a {kind} program, and loading it can run any code. "
            "Pass --trust if you trust its author, or use the checkpoint that it was made from."
        )
    content = path.read_bytes()

    def load() -> Any:
        with warnings.catch_warnings(action="ignore"):  # of TorchScript's deprecation
            if kind == "TorchScript":
                return _torchscript(content, path)
            return torch.export.load(io.BytesIO(content)).module()

    module = load()
    graph = module.inlined_graph if kind == "TorchScript" else module.graph
    program = _StatefulProgram if _WRITES_STATE.search(str(graph)) else _Program
    ours = [name for name in members if name.endswith(f"extra/{METADATA_KEY}")]
    description = archive.read(ours[0]).decode() if ours else None
    policy = Opaque.of(program(module, load, options.policy_output, path))
    return graphs.as_checkpoint(policy, kind, description)


def _torchscript(content: bytes, path: Path) -> Any:
    """Deployed robots still run these files, but torch keeps their reader only as a private one."""
    try:
        from torch.jit._serialization import load
    except ImportError as error:
        raise InputError(
            f"{path} is TorchScript, which torch {torch.__version__} no longer reads. "
            "Install torch 2.16, or use an ONNX export or the checkpoint that it was made from."
        ) from error
    return load(io.BytesIO(content), map_location="cpu").eval()


def _fixed_batch(module: Any) -> int:
    """Unless it is told otherwise, torch.export keeps the size of its example's batch."""
    nodes = module.graph.find_nodes(op="placeholder") if isinstance(module, GraphModule) else ()
    shape: Any = getattr(nodes[0].meta.get("val"), "shape", ()) if len(nodes) == 1 else ()
    return shape[0] if len(shape) == 2 and isinstance(shape[0], int) else 0


class _Program:
    def __init__(
        self, module: Any, load: Callable[[], Any], output: str | None, path: Path
    ) -> None:
        self._module, self._load, self._output, self._path = module, load, output, path
        self._dtype = next((weight.dtype for weight in module.parameters()), torch.float32)
        self._batch = _fixed_batch(module)

    def __call__(self, observations: Any) -> np.ndarray:
        if self._batch < 2:
            return self._run(observations)
        return graphs.in_batches(self._run, observations, self._batch)

    @torch.no_grad()
    def _run(self, observations: Any) -> np.ndarray:
        result = self._module(self._tensors(observations))
        if isinstance(result, tuple | list):
            result = {str(i): item for i, item in enumerate(result)}
        if isinstance(result, Mapping):
            names = list(result)
            result = result[names[graphs.chosen_output(names, self._output, self._path)]]
        return action_array(result)

    def _tensors(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._tensors(item) for key, item in value.items()}
        return torch.as_tensor(value, dtype=self._dtype, device="cpu")


class _StatefulProgram(_Program):
    def reset(self) -> None:
        """Use the program's own way to forget, or else load it afresh."""
        for name in ("reset_memory", "reset"):
            if hasattr(self._module, name):
                getattr(self._module, name)()
                return
        self._module = self._load()

"""ONNX graphs, run by ONNX Runtime on the CPU. They hold operators and no code."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from advisor_rl.checkpoints.checkpoint import KEY_ORDER, Checkpoint
from advisor_rl.checkpoints.facts import known
from advisor_rl.checkpoints.formats import graphs
from advisor_rl.checkpoints.formats.native import METADATA_KEY
from advisor_rl.checkpoints.opaque import Opaque
from advisor_rl.checkpoints.options import LoadOptions
from advisor_rl.errors import InputError, import_extra
from advisor_rl.files import check_unpacked_size
from advisor_rl.layout import Layout

_DTYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(float16)": np.float16}


def is_onnx(head: bytes) -> bool:
    """A model begins with field 1, its small version number, and goes on with another field."""
    return len(head) > 2 and head[0] == 0x08 and head[1] < 64 and head[2] in b'\x12\x1a"(2:B'


def open_session(model: bytes, folder: Path) -> Any:
    runtime = import_extra("onnxruntime", "onnx", "Running an ONNX file")
    settings = runtime.SessionOptions()
    settings.log_severity_level = 4
    settings.intra_op_num_threads = 1  # its pool spins between calls, starving the simulator
    key = "session.model_external_initializers_file_folder_path"
    settings.add_session_config_entry(key, str(folder))
    return runtime.InferenceSession(model, settings, providers=["CPUExecutionProvider"])


def read(path: Path, options: LoadOptions) -> Checkpoint:
    model = _load(path)
    session = open_session(model.SerializeToString(), path.parent)
    inputs = {node.name: node for node in session.get_inputs()}
    if not inputs or any(node.type not in _DTYPES for node in inputs.values()):
        raise InputError(
            f"{path} takes other inputs than arrays of floats. "
            "Wrap it in a function and give that as module:attribute."
        )
    outputs = [node.name for node in session.get_outputs()]
    # Recurrent exports hand their memory from h_out back to h_in.
    pairs = {name: name.removesuffix("_in") + "_out" for name in inputs if name.endswith("_in")}
    memory = {name: output for name, output in pairs.items() if output in outputs}
    outputs = [name for name in outputs if name not in memory.values()]
    action = outputs[graphs.chosen_output(outputs, options.policy_output, path)]
    parts = [_Input.of(node, path) for name, node in inputs.items() if name not in memory]
    layout = Layout.of((part.name, math.prod(part.shape)) for part in parts)
    graph = _Graph(session, parts, layout, action)
    if memory:
        graph = _RecurrentGraph(session, parts, layout, action)
        graph.remember({output: inputs[name] for name, output in memory.items()}, path)

    description = {entry.key: entry.value for entry in model.metadata_props}.get(METADATA_KEY)
    first = [node.op_type for node in model.graph.node if set(node.input) & set(layout.keys)]
    policy = Opaque.of(graph, layout.width)
    checkpoint = graphs.as_checkpoint(policy, "ONNX", description, normalises=set(first) == {"Sub"})
    if len(parts) == 1:
        return checkpoint
    order = known(KEY_ORDER, ", ".join(layout.keys), "the graph's inputs")
    return replace(checkpoint, layout=layout).stating(order)


def _load(path: Path) -> Any:
    onnx = import_extra("onnx", "onnx", "Reading an ONNX file")
    model = onnx.load(path, format="protobuf", load_external_data=False)
    try:  # it refuses absolute paths, `..` and links
        onnx.load_external_data_for_model(model, str(path.parent))
    except onnx.checker.ValidationError as error:
        raise InputError(
            f"{path} keeps its weights in a file that is missing or lies outside its folder. "
            "Put that file beside it, or export it as one file."
        ) from error
    return model


@dataclass(frozen=True)
class _Input:
    name: str
    dtype: type
    batch: tuple[int, ...]
    """Empty where there is no such axis; -1 where it has any length."""
    shape: tuple[int, ...]

    @classmethod
    def of(cls, node: Any, path: Path) -> _Input:
        sizes = tuple(size if isinstance(size, int) else -1 for size in node.shape)
        batch, shape = (sizes[:1], sizes[1:]) if len(sizes) > 1 else ((), sizes)
        if not shape or min(shape) < 1:
            raise InputError(f"{path} does not fix the width of {node.name}. Export it with one.")
        check_unpacked_size(path, 8 * abs(math.prod(sizes)))
        return cls(node.name, _DTYPES[node.type], batch, shape)


class _Graph:
    def __init__(self, session: Any, parts: list[_Input], layout: Layout, action: str) -> None:
        self._session, self._parts, self._columns = session, parts, layout.slices()
        self._action = action

    def __call__(self, observations: np.ndarray) -> np.ndarray:
        rows = np.atleast_2d(observations)
        size = max(math.prod(part.batch) for part in self._parts)
        size = size if size > 0 else len(rows)
        return graphs.in_batches(lambda batch: self._run(self._feed(batch)), rows, size)

    def _feed(self, batch: np.ndarray) -> dict[str, np.ndarray]:
        return {
            p.name: batch[:, self._columns[p.name]].reshape(p.batch + p.shape).astype(p.dtype)
            for p in self._parts
        }

    def _run(self, feed: dict[str, np.ndarray]) -> np.ndarray:
        return self._session.run([self._action], feed)[0]


class _RecurrentGraph(_Graph):
    def remember(self, inputs: dict[str, Any], path: Path) -> None:
        """`inputs` holds, for each output that is memory, the input that it goes back to."""
        self._outputs = list(inputs)
        self._blank: dict[str, np.ndarray] = {}
        for node in inputs.values():
            shape = [size if isinstance(size, int) else 1 for size in node.shape]
            check_unpacked_size(path, 8 * math.prod(shape))
            self._blank[node.name] = np.zeros(shape, _DTYPES[node.type])
        self.reset()

    def reset(self) -> None:
        self._memory = self._blank

    def _run(self, feed: dict[str, np.ndarray]) -> np.ndarray:
        action, *memory = self._session.run([self._action, *self._outputs], feed | self._memory)
        self._memory = dict(zip(self._blank, memory, strict=True))
        return action

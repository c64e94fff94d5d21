"""Handing a policy back as one graph from raw observations to the environment's actions."""

import json
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from advisor_rl.actor import Actor
from advisor_rl.checkpoints.checkpoint import NORMALISER, Checkpoint
from advisor_rl.checkpoints.formats.native import METADATA_KEY
from advisor_rl.checkpoints.formats.onnx import open_session
from advisor_rl.errors import InputError, import_extra
from advisor_rl.files import user_path
from advisor_rl.policy import Policy
from advisor_rl.writing import written_whole

TOLERANCE = 1e-4
"""The largest error allowed, as a share of the size of the actions."""

_BATCHES = (1, 255)


def export(checkpoint: Checkpoint, path: str | os.PathLike[str]) -> float:
    """Write .onnx or .pt2, check the file against the actor, and return the largest error."""
    path = user_path(path)
    write = {".onnx": _write_onnx, ".pt2": _write_program}.get(path.suffix.lower())
    if write is None:
        raise InputError(f"{path} names no export format. End it with .onnx or .pt2.")
    if write is _write_onnx:
        for module in ("onnx", "onnxscript", "onnxruntime"):
            import_extra(module, "onnx", "Exporting to ONNX")
    actor = _settled_actor(checkpoint)
    layout = checkpoint.layout.parts if checkpoint.layout else None
    assumed = [f.name for f in checkpoint.unproved if f.name not in checkpoint.unknowns.choices]
    description = json.dumps({"layout": layout, "assumed": assumed})
    with written_whole(path, overwrite=False) as draft, _quiet():
        exported = write(_Graph(actor).eval(), draft, description)
        batches = [_observations(actor, size) for size in _BATCHES]
        expected = np.concatenate([actor(batch) for batch in batches])
        error = float(np.abs(np.concatenate(list(map(exported, batches))) - expected).max())
        if not error <= TOLERANCE * max(np.abs(expected).max(), actor.action_scale.radius.max()):
            raise InputError(
                f"The exported policy differs from {checkpoint.name} by {error:.2g}, so {path} "
                "was not written. Try the other format, or other versions of torch and onnx."
            )
    return error


def _settled_actor(checkpoint: Checkpoint) -> Actor:
    unknowns = checkpoint.unknowns
    if checkpoint.actor is None:
        raise InputError(
            f"{checkpoint.name} is not a perceptron that advisor holds, so it cannot be exported. "
            "Fine-tune it and export the run."
        )
    if unknowns.missing:
        raise InputError(f"{unknowns.missing} Give them with --normalizer FILE.")
    for fact in checkpoint.unproved:
        # A zip with no sign of a normaliser is exported as its own library would run it.
        as_saved = fact.name == NORMALISER and unknowns.last_inputs is not None
        if fact.name in unknowns.choices and not as_saved:
            raise InputError(f"{checkpoint.name} does not record its {fact.name}. {fact.fix}")
    if unknowns.maybe_fused or any(len(values) == 1 for values in unknowns.choices.values()):
        raise InputError(
            f"{checkpoint.name} cannot be read without its environment and data. "
            "Give --env and --data, or export a run that was fine-tuned from it."
        )
    return checkpoint.actor


class _Graph(torch.nn.Module):
    """The actor in float32 throughout, which every runtime has."""

    def __init__(self, actor: Actor) -> None:
        super().__init__()
        self.actor = actor
        arrays = {"center": actor.action_scale.center, "radius": actor.action_scale.radius}
        if normalizer := actor.normalizer:
            # The mean is split in two, as its rounding error would be divided by a small scale.
            mean = normalizer.mean.astype(np.float32)
            arrays |= {"mean": mean, "mean_rest": normalizer.mean - mean, "scale": normalizer.scale}
            if normalizer.clip is not None:
                arrays["clip"] = np.broadcast_to(normalizer.clip, mean.shape)
        for name, array in arrays.items():
            self.register_buffer(name, torch.tensor(array, dtype=torch.float32))
        for name, weight in actor.network.weights.items():
            self.register_buffer(name.replace(".", "_"), weight.clone())

    def forward(self, observations: Tensor) -> Tensor:
        network, b, x = self.actor.network, dict(self.named_buffers()), observations
        if "mean" in b:
            x = (x - b["mean"] - b["mean_rest"]) / b["scale"]
        if "clip" in b:
            x = x.minimum(b["clip"]).maximum(-b["clip"])
        output = network.mlp({name: b[name.replace(".", "_")] for name in network.weights}, x)[0]
        return b["center"] + b["radius"] * self.actor.head.mode(output)


def _program(graph: _Graph) -> torch.export.ExportedProgram:
    example = torch.zeros(2, graph.actor.observation_width)
    return torch.export.export(graph, (example,), dynamic_shapes=({0: torch.export.Dim("batch")},))


def _write_program(graph: _Graph, path: Path, description: str) -> Policy:
    program = _program(graph)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it holds paths of this machine
    with path.open("wb") as stream:
        torch.export.save(program, stream, extra_files={METADATA_KEY: description})
    with path.open("rb") as stream:
        module = torch.export.load(stream).module()
    return lambda observations: module(torch.from_numpy(observations)).numpy()


def _write_onnx(graph: _Graph, path: Path, description: str) -> Policy:
    program = torch.onnx.export(
        _program(graph),
        input_names=["observations"],
        output_names=["actions"],
        dynamic_shapes=({0: "batch"},),
        verbose=False,
    )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # they hold paths of this machine
    program.model.metadata_props[METADATA_KEY] = description
    program.save(path, external_data=False)
    session = open_session(path.read_bytes(), path.parent)
    return lambda observations: session.run(None, {"observations": observations})[0]


def _observations(actor: Actor, count: int) -> np.ndarray:
    """Typical inputs, and some far enough out to be clipped."""
    rng = np.random.default_rng(count)
    x = rng.standard_normal((count, actor.observation_width)) * rng.choice([1, 10], (count, 1))
    if actor.normalizer is not None:
        x = actor.normalizer.mean + actor.normalizer.scale * x
    return x.astype(np.float32)


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporters warn of their own deprecations and of optional packages that they lack."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)

"""What ONNX graphs and torch programs share: they compute everything themselves."""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from advisor_rl.checkpoints.checkpoint import NORMALISER, SCALING, Checkpoint, Unknowns
from advisor_rl.checkpoints.facts import described, known
from advisor_rl.checkpoints.opaque import Opaque
from advisor_rl.errors import InputError
from advisor_rl.layout import Layout


def chosen_output(names: Sequence[str], wanted: str | None, path: Path) -> int:
    """The index of the action among a graph's outputs."""
    if wanted is None and len(names) == 1:
        return 0
    if wanted in names:
        return names.index(wanted)
    if str(wanted).isdecimal() and int(str(wanted)) < len(names):
        return int(str(wanted))
    cause = f"has {len(names)} outputs" if wanted is None else f"has no output {wanted!r}"
    raise InputError(f"{path} {cause}. Give --policy-output the action's: {', '.join(names)}.")


def in_batches(
    run: Callable[[np.ndarray], np.ndarray], observations: np.ndarray, size: int
) -> np.ndarray:
    """For a graph that takes exactly `size` rows. The last batch is filled by repeating rows."""
    rows = np.atleast_2d(observations)
    batches = np.resize(rows, (math.ceil(len(rows) / size), size, rows.shape[1]))
    return np.concatenate([run(batch).reshape(size, -1) for batch in batches])[: len(rows)]


def as_checkpoint(
    policy: Opaque, kind: str, description: str | None, *, normalises: bool = False
) -> Checkpoint:
    """Many exporters leave the normaliser and the action scaling out. Ours says that it did not."""
    ours = json.loads(description) if description else None
    choices = {NORMALISER: ("none", "dataset"), SCALING: ("raw", "bounds")}
    inside = [NORMALISER, SCALING] if ours else [NORMALISER] * normalises
    checkpoint = Checkpoint(
        policy,
        format=kind,
        layout=Layout.of(ours["layout"]) if ours and ours["layout"] else None,
        facts=tuple(known(name, "its own", "the file") for name in inside),
        unknowns=Unknowns({name: values for name, values in choices.items() if name not in inside}),
    )
    checkpoint = described(checkpoint, "the file")
    # What was only assumed when we exported it still is.
    doubts = (fact for fact in checkpoint.facts if ours and fact.name in ours["assumed"])
    source, fix = "assumed when it was exported", "Settle it on the original, and export again."
    return checkpoint.stating(*(replace(f, source=source, proved=False, fix=fix) for f in doubts))

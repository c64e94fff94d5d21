"""Loading what the user named. torch and Gymnasium are imported only where they are needed."""

from __future__ import annotations  # or `inspect.signature` fails on the names that need torch

import os
import re
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from advisor.options import Options
from advisor_rl.data import Dataset, load_dataset

if TYPE_CHECKING:
    from advisor_rl.checkpoints import Checkpoint


def load_checkpoint(source: Any, **options: Any) -> Checkpoint:
    """Read a policy from a file, a run folder, "module:name", a model or any callable.

    The options are the fields of `advisor_rl.checkpoints.LoadOptions`.
    """
    from advisor_rl import checkpoints

    return checkpoints.load_checkpoint(_imported(source), checkpoints.LoadOptions(**options))


def checkpoint_from(source: Any, options: Options) -> Checkpoint:
    from advisor_rl.checkpoints import LoadOptions

    return load_checkpoint(
        source, **{f.name: getattr(options, f.name) for f in fields(LoadOptions)}
    )


def dataset_from(source: Any, options: Options) -> Dataset:
    reward = _imported(options.reward, always=True)
    return load_dataset(
        source, keys=options.keys, observation_keys=options.observation_keys, reward=reward
    )


def _imported(source: Any, *, always: bool = False) -> Any:
    """The object behind "module:name", unless a file has that very name."""
    if not isinstance(source, str):
        return source
    if not always and (os.path.lexists(source) or not re.fullmatch(r".{2,}:\w+", source)):
        return source
    from advisor_rl.envs.registry import import_named

    return import_named(source)

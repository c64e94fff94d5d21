"""Loading what the user named. torch and Gymnasium are imported only where they are needed."""

import os
import re
from typing import TYPE_CHECKING, Any

from advisor.options import Options
from advisor_rl.data import Dataset, load_dataset

if TYPE_CHECKING:
    from advisor_rl.checkpoints import Checkpoint

_LOAD_OPTIONS = "activation", "action_scale", "normalizer", "policy_output", "trust"


def load_checkpoint(source: Any, **options: Any) -> "Checkpoint":
    """Read a policy from a file, a run folder, "module:name", a model or any callable.

    The options are `activation`, `action_scale`, `normalizer`, `policy_output` and `trust`.
    """
    from advisor_rl import checkpoints

    return checkpoints.load_checkpoint(_imported(source), checkpoints.LoadOptions(**options))


def checkpoint_from(source: Any, options: Options) -> "Checkpoint":
    return load_checkpoint(source, **{name: getattr(options, name) for name in _LOAD_OPTIONS})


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

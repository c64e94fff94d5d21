"""Handing a policy back for deployment."""

import os
from typing import Any

from advisor.inputs import checkpoint_from
from advisor.load_check import doubt, fixes
from advisor.options import Options
from advisor.setting import open_setting
from advisor_rl import checkpoints
from advisor_rl.errors import InputError


def export(
    checkpoint: Any, path: str | os.PathLike[str], data: Any = None, **options: Any
) -> float:
    """Write a .onnx or .pt2 file, and return its largest difference from the actor's actions.

    The environment and `data` are needed only for a file that leaves something open.
    """
    given = Options(**options)
    loaded = checkpoint_from(checkpoint, given)
    if given.env is not None or data is not None:
        with open_setting(loaded, data, given) as setting:
            loaded = setting.checkpoint
        if loaded.alternatives:
            raise InputError(f"{doubt(loaded)}, and a guess is not exported. {fixes(loaded)}")
    return checkpoints.export(loaded, path)

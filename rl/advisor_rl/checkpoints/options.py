"""What the user can say about a checkpoint that its file does not."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from advisor_rl.errors import InputError
from advisor_rl.networks import ACTIVATIONS

Scaling = Literal["bounds", "unit", "raw"]


@dataclass(frozen=True)
class LoadOptions:
    """Each value overrides whatever the file or the dataset suggests."""

    activation: str | None = None
    action_scale: Scaling | None = None
    """The output is stretched from ±1 to the bounds, left within ±1, or not squashed at all."""
    normalizer: str | os.PathLike[str] | None = None
    """"none", "dataset", or a file of statistics."""
    observation_keys: Sequence[str] | None = None
    """The parts of a dict observation, in the order in which the policy takes them."""
    policy_output: str | None = None
    """The name or index of the action among a graph's outputs."""
    trust: bool = False
    """Whether a file that is a program may be run."""

    def __post_init__(self) -> None:
        for option, value, known in (
            ("--activation", self.activation, tuple(ACTIVATIONS)),
            ("--action-scale", self.action_scale, get_args(Scaling)),
        ):
            if value is not None and value not in known:
                raise InputError(f"{option} is {value!r}. Give one of: {', '.join(known)}.")

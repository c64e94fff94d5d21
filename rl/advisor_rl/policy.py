"""What a policy is to the rest of the product. It needs no torch."""

from typing import Protocol, runtime_checkable

import numpy as np


class Policy(Protocol):
    """Raw flat observations (batch, width) to actions (batch, actions) in environment units."""

    def __call__(self, observations: np.ndarray, /) -> np.ndarray: ...


@runtime_checkable
class StatefulPolicy(Policy, Protocol):
    """A policy with a memory. It plays one episode at a time and is reset before each."""

    def reset(self) -> None: ...

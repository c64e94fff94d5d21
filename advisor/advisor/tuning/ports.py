"""Between a loop's own observations and actions, and the learner's rows."""

import math
from typing import Any

import numpy as np

from advisor.tuning.origin import Origin
from advisor_rl.data import Transitions
from advisor_rl.envs.observations import flatten
from advisor_rl.errors import EnvError

_LARGEST = 3.4e38
"""Rows are kept in float32, where a larger number is infinite."""


class SinglePort:
    """For one environment. It checks and copies all that it is given, as drivers reuse buffers."""

    def __init__(self, origin: Origin) -> None:
        self._layout, self._horizon = origin.layout, origin.horizon
        self._low, self._high = origin.low, origin.high

    def rows(self, observation: Any, age: int) -> np.ndarray:
        """A vector that is already flat is taken as it is."""
        layout = self._layout
        try:
            is_flat = isinstance(observation, np.ndarray) and observation.size == layout.width
            if not is_flat and (
                not isinstance(observation, list) or len(observation) != layout.width
            ):
                observation = flatten(observation, layout, 1 - age / self._horizon)
            rows = np.array(observation, dtype=float).reshape(1, layout.width)
        except (LookupError, TypeError, ValueError) as error:
            raise EnvError(
                f"The observation does not fit the policy's ({layout}). Make the two agree."
            ) from error
        return _finite("observation", rows)

    def action(self, rows: np.ndarray) -> np.ndarray:
        action = _finite("policy's action", rows).reshape(self._low.shape)
        return np.minimum(np.maximum(action, self._low), self._high).astype(self._low.dtype)

    def step(self, age: int, *given: Any) -> Transitions:
        observation, action, reward, following, terminated, truncated = given
        try:
            actions = np.array(action, dtype=float).reshape(1, self._low.size)
            reward = float(np.asarray(reward).item())
        except (TypeError, ValueError) as error:
            raise EnvError(
                f"observe takes an action of shape {self._low.shape} and one reward. Check the "
                "order of its arguments."
            ) from error
        if not abs(reward) < _LARGEST:
            raise _not_finite("reward")
        return Transitions(
            self.rows(observation, age),
            _finite("action", actions),
            np.array([reward]),
            self.rows(following, age + 1),
            np.array([bool(terminated)]),
            np.array([bool(terminated or truncated) or age + 1 >= self._horizon]),
        )


class TensorPort:
    """For a tensor environment, whose batches are flat already and must not be read back."""

    def rows(self, observation: Any, age: int) -> Any:
        return observation

    def action(self, rows: Any) -> Any:
        return rows

    def step(self, age: int, *given: Any) -> Transitions:
        return Transitions(*given)


def _finite(name: str, values: np.ndarray) -> np.ndarray:
    if not math.hypot(*values.ravel().tolist()) < _LARGEST:  # quicker than NumPy on a few numbers
        raise _not_finite(name)
    return values


def _not_finite(name: str) -> EnvError:
    return EnvError(f"The {name} holds NaN or infinity, and was not used. Check its source.")

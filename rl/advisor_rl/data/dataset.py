"""The one in-memory form of logged experience, whatever file it came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from advisor_rl.layout import Layout


@dataclass(frozen=True)
class EnvRecord:
    """What a file says about an environment. It is only data: nothing in it is ever imported."""

    id: str
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    horizon: int | None = None
    wrappers: tuple[str, ...] = ()
    """Names of recorded wrappers, other than those known only to log."""


class Transitions(NamedTuple):
    """Rows for a replay buffer, in the environment's units."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    next_observations: np.ndarray
    terminals: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Logged steps with raw rewards, cut into episodes."""

    observations: np.ndarray
    """(steps, width): the observation on which each action was taken."""
    actions: np.ndarray
    """(steps, actions), in the environment's units and unclipped."""
    rewards: np.ndarray | None
    """(steps,), or None where the file has none."""
    offsets: np.ndarray
    """(episodes + 1,): episode i is rows offsets[i] to offsets[i + 1]."""
    final_observations: np.ndarray
    """(episodes, width): the observation after each last step, NaN where it was not logged."""
    terminals: np.ndarray
    """(steps,) bool: the task ended here. Some files repeat it while the goal is held."""
    complete: np.ndarray
    """(episodes,) bool: False where the log stops before the episode did."""
    jumps: np.ndarray
    """Rows inside an episode whose logged next observation is not the following row."""
    layout: Layout
    name: str = "dataset"
    format: str = "arrays"
    split: str = "as given"
    """How the episode boundaries were found, in words."""
    successes: np.ndarray | None = None
    """(episodes,) bool, where the file records success."""
    env: EnvRecord | None = None
    """The environment in which the data was collected."""
    evaluation_env: EnvRecord | None = None
    """The environment that the file's reference scores belong to, where it is another one."""
    reference_scores: tuple[float, float] | None = None
    notes: tuple[str, ...] = ()
    """What the reader noticed and what it did about it, a sentence each."""

    @property
    def steps(self) -> int:
        return len(self.actions)

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    @property
    def terminated(self) -> np.ndarray:
        """(episodes,) bool: the episode ended in a terminal state, not at a time limit."""
        return self.terminals[self.offsets[1:] - 1]

    def episode_returns(self, lengths: np.ndarray | None = None) -> np.ndarray:
        """The undiscounted float64 return of every episode, or of its first `lengths` steps."""
        raise NotImplementedError

    @property
    def returns(self) -> np.ndarray:
        """The returns of the complete episodes."""
        return self.episode_returns()[self.complete]

    def arranged(self, layout: Layout, horizon: int) -> "Dataset":
        """The same data with its observation parts selected and ordered as in `layout`."""
        raise NotImplementedError

    def transitions(self, horizon: int | None = None) -> Transitions:
        """Every step that is safe to train on. An end at or past `horizon` is no terminal."""
        raise NotImplementedError

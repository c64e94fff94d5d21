"""The one in-memory form of logged experience, whatever file it came from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from advisor_rl.data.splitting import shared_limit
from advisor_rl.errors import InputError
from advisor_rl.layout import TIME_LEFT, Layout

_BATCH = 2**14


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
    lasts: np.ndarray | None = None
    """True where the following row does not continue this one. None for rows in no order."""

    def taking(self, rows: slice | np.ndarray) -> Transitions:
        """Some of the rows, which then count as being in no order."""
        return Transitions(*(column[rows] for column in self[:5]))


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
    joined_keys: tuple[str, ...] = ()
    """The parts that the user says one flat observation holds. Their widths come with a layout."""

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
        return sum_episodes(self.known_rewards(), self.offsets, lengths)

    @property
    def returns(self) -> np.ndarray:
        """The returns of the complete episodes."""
        return self.episode_returns()[self.complete]

    def arranged(self, layout: Layout, horizon: int) -> Dataset:
        """The same data with its observation parts selected and ordered as in `layout`."""
        if self.joined_keys:
            return self._named(layout).arranged(layout, horizon)
        if layout == self.layout:
            return self
        columns = self._columns_for(layout)
        observations, finals = self.observations, self.final_observations
        if columns != list(range(self.layout.width)):
            observations, finals = (a.take(columns, axis=1) for a in (observations, finals))
        if -1 in columns:
            clock = columns.index(-1)
            step = np.arange(self.steps) - np.repeat(self.offsets[:-1], self.lengths)
            observations[:, clock] = 1 - step / horizon
            finals[:, clock] = 1 - self.lengths / horizon
        return replace(self, observations=observations, final_observations=finals, layout=layout)

    def selected(self, keys: Sequence[str]) -> Dataset:
        """The same data with only these parts of the observation, in this order."""
        if not self.layout.named:
            return replace(self, joined_keys=tuple(keys))
        widths = dict(self.layout.parts)
        if unknown := [key for key in keys if key not in widths]:
            raise InputError(
                f"{self.name} has no observation part {unknown[0]!r}. "
                f"Give --observation-keys from: {self.layout}."
            )
        return self.arranged(Layout.of((key, widths[key]) for key in keys), horizon=1)

    def episodes_of(self, rows: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.offsets, rows, side="right") - 1

    def next_observations(self, rows: np.ndarray) -> np.ndarray:
        """The observation after each of `rows`, NaN where it was not logged."""
        episodes = self.episodes_of(rows)
        last = rows + 1 == self.offsets[episodes + 1]
        following = self.observations[rows + ~last]
        following[last] = self.final_observations[episodes[last]]
        return following

    def finite_rows(self) -> np.ndarray:
        """(steps,) bool: the observation and the action are free of NaN and infinity."""
        finite = np.empty(self.steps, bool)
        for start in range(0, self.steps, _BATCH):
            rows = slice(start, start + _BATCH)
            finite[rows] = np.isfinite(self.observations[rows]).all(axis=1)
            finite[rows] &= np.isfinite(self.actions[rows]).all(axis=1)
        return finite

    def transitions(self, horizon: int | None = None) -> Transitions:
        """Every step that is safe to train on. An end at or past `horizon` is no terminal.

        Without a `horizon` it is the recorded one, or else the length that the longest episodes
        share.
        """
        rewards, rows = self.known_rewards(), self.trainable_rows(horizon)
        if not len(rows):
            raise InputError(
                f"{self.name} has no step whose next observation is known. Store the steps in "
                "the order in which they were taken."
            )
        terminals = self._true_terminals(horizon)[rows]
        observations, following = self.observations[rows], self.next_observations(rows)
        # Nothing is bootstrapped from a terminal, but 0 x NaN would still spoil the target.
        unknown = np.flatnonzero(terminals)[~np.isfinite(following[terminals]).all(axis=1)]
        following[unknown] = observations[unknown]
        ends = terminals | (np.diff(rows, append=0) != 1)
        ends |= np.diff(self.episodes_of(rows), append=-1) != 0
        return Transitions(
            observations, self.actions[rows], rewards[rows], following, terminals, ends
        )

    def trainable_rows(self, horizon: int | None = None) -> np.ndarray:
        """Those that `transitions` keeps: finite, and terminal or with a known next observation."""
        usable = self.finite_rows()
        known = np.append(usable[1:], False)
        known[self.offsets[1:] - 1] = np.isfinite(self.final_observations).all(axis=1)
        usable &= known | self._true_terminals(horizon)
        usable[self.jumps] = False
        return np.flatnonzero(usable)

    def known_rewards(self) -> np.ndarray:
        """The rewards, for a use that cannot do without them."""
        if self.rewards is None:
            raise InputError(
                f"{self.name} has no rewards. Name their column with --key rewards=NAME, or "
                "compute them with --reward module:function."
            )
        return self.rewards

    def _true_terminals(self, horizon: int | None) -> np.ndarray:
        rewards, lasts = self.known_rewards(), self.offsets[1:] - 1
        terminals = self.terminals.copy()
        if horizon := horizon or (self.env and self.env.horizon) or shared_limit(self.lengths):
            timed_out = self.lengths >= horizon
            # Where only last steps ever pay, a paid one is the task's own end, however late.
            if np.count_nonzero(rewards) == np.count_nonzero(rewards[lasts]):
                timed_out &= rewards[lasts] == 0
            terminals[lasts[timed_out]] = False
        return terminals

    def _named(self, layout: Layout) -> Dataset:
        """The flat observation split into `joined_keys`, with the widths that `layout` has."""
        widths = dict(layout.parts)
        named = Layout.of((key, widths[key]) for key in self.joined_keys if key in widths)
        if named.keys != self.joined_keys or named.width != self.layout.width:
            raise InputError(
                f"The observations of {self.name} are {self.layout}, which cannot be split into "
                f"{', '.join(self.joined_keys)}: the policy takes {layout}. Give "
                "--observation-keys the parts in the order of the columns, or leave it out."
            )
        return replace(self, layout=named, joined_keys=())

    def _columns_for(self, layout: Layout) -> list[int]:
        """Our column for each of `layout`'s, with -1 for the time left, which is computed."""
        ours, theirs = self.layout.slices(), layout.slices()
        widths = dict(self.layout.parts)
        if self.layout.named and all(widths.get(k) == w or k == TIME_LEFT for k, w in layout.parts):
            spans = (ours.get(key, slice(-1, 0)) for key in layout.keys)
            return [column for span in spans for column in range(span.start, span.stop)]
        columns = list(range(self.layout.width))
        if TIME_LEFT in theirs and len(columns) == layout.width - 1:
            columns.insert(theirs[TIME_LEFT].start, -1)
        # Parts are taken in their stored order only where no names contradict it.
        shared_names = self.layout.named and (set(ours) & set(theirs)) - {TIME_LEFT}
        if len(columns) != layout.width or shared_names:
            raise InputError(
                f"The observations of {self.name} are {self.layout}, but {layout} is needed. Check "
                "that it comes from this environment, or choose its parts with --observation-keys."
            )
        return columns


def sum_episodes(
    rewards: np.ndarray, offsets: np.ndarray, lengths: np.ndarray | None = None
) -> np.ndarray:
    """Each episode's own sum in float64: a running sum would carry the error of all before it."""
    starts, stops = offsets[:-1], offsets[1:]
    if lengths is not None:
        stops = np.clip(starts + lengths, starts, stops)
    spans = zip(starts.tolist(), stops.tolist(), strict=True)
    sums = [np.add.reduce(rewards[a:b], dtype=np.float64) for a, b in spans]
    return np.array(sums)

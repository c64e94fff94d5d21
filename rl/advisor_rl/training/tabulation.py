"""Transitions as a table for a generative model, and its samples as valid transitions."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from advisor_rl.data import Transitions


@dataclass(frozen=True, eq=False)
class _Values:
    """What each column of an array holds: a range, or only its two ends."""

    low: np.ndarray
    high: np.ndarray
    two_valued: np.ndarray

    @classmethod
    def of(cls, array: np.ndarray) -> _Values:
        low, high = array.min(axis=0), array.max(axis=0)
        return cls(low, high, ((array == low) | (array == high)).all(axis=0))

    def nearest(self, array: np.ndarray) -> np.ndarray:
        ends = np.where(array > self.low / 2 + self.high / 2, self.high, self.low)
        return np.where(self.two_valued, ends, array.clip(self.low, self.high))


class Tabulation:
    """Rows (s, a, r, s' - s, terminal), as standardised `modelled` columns and 0/1 `given` ones.

    A step is small beside the spread of the states: the model's error in s' would drown it.
    Columns of one or two values are copied from real rows and given to the model. Left to draw a
    rare reward by itself, a small model pays it in the wrong states.
    """

    def __init__(self, rows: Transitions) -> None:
        fields = [np.asarray(x, np.float32).reshape(len(rows.rewards), -1) for x in rows[:5]]
        s, a, r, following, terminal = fields
        table = np.hstack([s, a, r, following - s, terminal])
        self._fields, self._columns = [_Values.of(x) for x in fields], _Values.of(table)
        self._outcomes = 2 * terminal[:, 0].astype(int)
        if self._fields[2].two_valued:
            self._outcomes += r[:, 0] == r.max()
        given = self._columns.two_valued
        self.given = torch.from_numpy(table[:, given] > self._columns.low[given]).float()
        self.modelled = torch.from_numpy(table.compress(~given, axis=1))
        self._mean = self.modelled.mean(dim=0)
        self._scale = self.modelled.sub_(self._mean).norm(dim=0) / len(table) ** 0.5
        self.modelled.div_(self._scale)

    def training_shares(self) -> np.ndarray:
        """How often to train on each row: every outcome gets an equal part, however rare.

        The outcome (terminal or not, and a two-valued reward) is given, so this biases no sample.
        """
        weights = 1 / np.bincount(self._outcomes)[self._outcomes]
        return weights / weights.sum()

    def decode(self, samples: Tensor, sources: np.ndarray) -> Transitions:
        """Join `samples` to the given columns of the rows `sources`, within the data's values."""
        low, high, given = self._columns.low, self._columns.high, self._columns.two_valued
        table = np.empty((len(samples), len(given)), np.float32)
        table[:, ~given] = (samples * self._scale + self._mean).numpy()
        table[:, given] = np.where(self.given[sources].numpy(), high[given], low[given])
        edges = np.cumsum([len(field.low) for field in self._fields])[:-1]
        s, a, r, change, terminal = np.hsplit(table, edges)
        fields = s, a, r, self._fields[0].nearest(s) + change, terminal
        s, a, r, following, terminal = map(_Values.nearest, self._fields, fields, strict=True)
        return Transitions(s, a, r[:, 0], following, terminal[:, 0].astype(bool))

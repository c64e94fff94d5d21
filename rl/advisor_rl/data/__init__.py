"""Logged experience: one `Dataset`, read from the files that users already have."""

from advisor_rl.data.dataset import Dataset, EnvRecord, Transitions
from advisor_rl.data.loading import load_dataset, load_returns
from advisor_rl.data.writing import write_minari

__all__ = ["Dataset", "EnvRecord", "Transitions", "load_dataset", "load_returns", "write_minari"]

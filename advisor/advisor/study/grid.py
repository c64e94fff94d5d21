"""Reading a study file. Nothing that it names is opened yet."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from advisor.metrics import Metric
from advisor.recipes import read_toml
from advisor.study import schema
from advisor.study.schema import checked, require
from advisor_rl.errors import AdvisorError, InputError

MAX_RUNS = 100_000

Entry = dict[str, Any]

_DEFAULTS = {"seeds": list(range(5)), "metrics": [Metric.Q_FUNCTION, Metric.BC], "pretrainers": []}
_EVALUATIONS, _EPISODES = 10, 10


@dataclass(frozen=True)
class TaskGrid:
    """One task's part of the grid, with the study's own entries filled in."""

    name: str
    file: Path
    options: Entry
    datasets: dict[str, Entry]
    checkpoints: dict[str, Entry]
    pretrainers: dict[str, Entry]

    @property
    def runs(self) -> int:
        starts = len(self.checkpoints) + len(self.pretrainers)
        axes = self.datasets, self.options["recipes"], self.options["seeds"]
        return starts * math.prod(map(len, axes))


def read_grid(file: Path) -> list[TaskGrid]:
    table = read_toml(file)
    with place(file):
        shared = checked(table, schema.STUDY)
        if not (tasks := shared.pop("tasks", None)):
            raise InputError("There is no task. Add a table [tasks.NAME].")
    grid = [_task(name, file, shared, own) for name, own in tasks.items()]
    with place(file):
        if (runs := sum(task.runs for task in grid)) > MAX_RUNS:
            raise InputError(f"The grid has {runs:,} runs. Split it into parts of {MAX_RUNS:,}.")
        known = {name for task in grid for name in (*task.options["recipes"], *task.pretrainers)}
        named = (name for task in grid for name in task.options.get("revisions", ()))
        if unknown := [name for name in named if name not in known]:
            raise InputError(
                f"revisions names {unknown[0]}, which is no recipe or pretrainer here."
            )
    return grid


@contextmanager
def place(file: Path, *keys: str) -> Iterator[None]:
    """Say where in the study file a mistake is."""
    where = f"{file}, [{'.'.join(keys)}]" if keys else file
    try:
        yield
    except AdvisorError as error:
        raise InputError(f"In {where}: {error}") from error
    except OSError as error:
        raise InputError(f"In {where}: {error.strerror}. Check the path.") from error


def _task(name: str, file: Path, shared: Entry, own: Entry) -> TaskGrid:
    with place(file, "tasks", name):
        options = _merged(_DEFAULTS | shared, checked(own, schema.TASK))
        require(options, schema.TASK, "recipes", "steps")
        datasets, checkpoints = options.pop("datasets", {}), options.pop("checkpoints", {})
        if not datasets:
            raise InputError('There is no dataset. Add one, as in datasets.demos = "demos.npz".')
        if not (checkpoints or options["pretrainers"]):
            raise InputError("There is no policy to start from. Give pretrainers or checkpoints.")
        if clash := [start for start in checkpoints if start in options["pretrainers"]]:
            raise InputError(f"{clash[0]} is both a checkpoint and a pretrainer. Rename the first.")
        if "dense_reward" not in options and any(key.startswith("dense_") for key in options):
            raise InputError("dense_margin and dense_score_range need dense_reward. Add it.")
    options.setdefault("eval_every", max(options["steps"] // _EVALUATIONS, 1))
    options.setdefault("eval_episodes", _EPISODES)
    for key, entry in checkpoints.items():
        with place(file, "tasks", name, "checkpoints", key):
            checkpoints[key] = checked(_as_table(entry), schema.CHECKPOINT, "path")
    for key, entry in datasets.items():
        with place(file, "tasks", name, "datasets", key):
            datasets[key] = _dataset(_as_table(entry), datasets, options)
    with place(file, *(("tasks", name) if "pretrain" in own else ()), "pretrain"):
        layers = shared.get("pretrain", {}), own.get("pretrain", {})
        pretrainings = {method: _pretraining(method, *layers) for method in schema.PRETRAINERS}
        for method in options["pretrainers"]:
            require(pretrainings[method], schema.PRETRAINING, "steps")
    pretrainers = {method: pretrainings[method] for method in options["pretrainers"]}
    return TaskGrid(name, file, options, datasets, checkpoints, pretrainers)


def _merged(general: Entry, particular: Entry) -> Entry:
    """Tables of settings are joined, and any other value is replaced."""
    joined = (key for key in ("settings", "env_kwargs", "revisions") if key in general)
    return general | particular | {key: general[key] | particular.get(key, {}) for key in joined}


def _as_table(entry: str | Entry) -> Entry:
    return {"path": entry} if isinstance(entry, str) else entry


def _dataset(entry: Entry, others: Mapping[str, Any], options: Entry) -> Entry:
    if len(entry.keys() & {"path", "policy", "mix"}) != 1:
        raise InputError("A dataset needs exactly one of path, policy and mix.")
    if "path" in entry:
        return checked(entry, schema.LOGGED)
    if "policy" in entry:
        entry = checked(entry, schema.ROLLED_OUT, "episodes")
        if "env" not in options:
            raise InputError("Rollouts need an environment. Give the task an env.")
        if entry["policy"] == "random" and entry.keys() - {"policy", "episodes", "seed"}:
            raise InputError("The random policy takes only episodes and seed. Remove the rest.")
        return entry
    entry = checked(entry, schema.MIXED)
    for part in entry["mix"]:
        if part not in others or "mix" in _as_table(others[part]):
            raise InputError(f"mix names {part}. Name datasets of this task that are no mixtures.")
    return entry


def _pretraining(method: str, *layers: Entry) -> Entry:
    """In each layer, a method's own table goes over the common entries."""
    kinds, found = schema.CLONING if method == "bc" else schema.PRETRAINING, Entry()
    methods = dict.fromkeys(schema.PRETRAINERS, schema.SHARED["pretrain"])
    for layer in layers:
        common = checked(layer, schema.PRETRAINING | methods)
        found = _merged(found, schema.taken(common, kinds))
        found = _merged(found, checked(common.get(method, {}), kinds))
    return found

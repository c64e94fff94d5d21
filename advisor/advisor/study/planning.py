"""From a study file to its jobs. Whatever it names is opened here, so mistakes cost no work."""

import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from advisor.metrics import Metric
from advisor.progress import OnProgress, Progress
from advisor.recipes import find_recipe
from advisor.study import checking, schema
from advisor.study.grid import Entry, TaskGrid, place, read_grid
from advisor.study.jobs import Job
from advisor.study.schema import taken
from advisor.study.sources import code_source, data_source, policy_source
from advisor.study.table import AUTO, Kind, Names
from advisor_rl.files import user_path
from advisor_rl.recipe import Recipe

_SCALE = {"margin", "score_range"}


def plan_jobs(file: Path, on_progress: OnProgress) -> list[Job]:
    """Setting by setting, so that a study that stops early has whole settings to report."""
    grid, jobs = read_grid(file), list[Job]()
    for done, task in enumerate(grid):
        on_progress(Progress("Checking the study", done, len(grid), task.name))
        jobs += _Planner(task).jobs()
    return jobs


class _Planner:
    def __init__(self, task: TaskGrid) -> None:
        self._task, self._base, self._options = task, task.file.parent, dict(task.options)
        self._hints = taken(task.options, schema.MACHINE)
        self._device = {key: value for key, value in self._hints.items() if key == "device"}
        with self._place():
            for key in ("env", "dense_reward"):
                if ":" in self._options.get(key, ""):
                    self._options[key] = code_source(self._options[key], self._base)
            self._env = taken(self._options, schema.ENVIRONMENT)
            self._inspector = checking.Inspector(self._env | self._device)
            self._inspector.dense_reward(self._options.get("dense_reward"))
            self._recipes = {name: self._recipe(name) for name in self._options["recipes"]}
            training = taken(self._options, schema.TRAINING)
            self._anchored = {
                name: checking.trained_recipe(recipe, training).anchored
                for name, recipe in self._recipes.items()
            }
        for method, options in task.pretrainers.items():
            with self._place("pretrain", method):
                checking.check_pretraining(options)

    def jobs(self) -> Iterator[Job]:
        datasets = self._datasets()
        checkpoints = {}
        for name, entry in self._task.checkpoints.items():
            with self._place("checkpoints", name):
                source = policy_source(entry["path"], self._base)
                checkpoints[name] = {"checkpoint": source} | self._reading(entry)
        listed: set[Job] = set()
        for dataset, data in datasets.items():
            with self._place("datasets", dataset):
                opened = self._inspector.data(data)
            starts = {m: self._pretrained(dataset, m, data) for m in self._task.pretrainers}
            for start, policy in (checkpoints | starts).items():
                critic = start != "bc"
                if start in checkpoints:
                    with self._place("checkpoints", start):
                        critic = self._inspector.checkpoint(policy, opened).critic is not None
                names = Names(Kind.DIAGNOSIS, self._task.name, dataset, start)
                inputs = policy | data | self._env
                for job in (*self._diagnoses(names, inputs, critic), *self._runs(names, inputs)):
                    yield from _after_its_needs(job, listed)

    def _place(self, *keys: str) -> Any:
        return place(self._task.file, "tasks", self._task.name, *keys)

    def _job(self, names: Names, options: Entry, hints: Entry, recipe: Any = None) -> Job:
        own = names.start if names.kind is Kind.PRETRAINING else names.recipe
        revisions = self._options.get("revision", 0), self._options.get("revisions", {}).get(own, 0)
        return Job(names, options, hints, (revisions, recipe), not self._inspector.simulator)

    def _recipe(self, name: str) -> str | Recipe:
        """A file is read now, so that its content defines the runs and need not travel."""
        path = self._base / user_path(name)
        return find_recipe(path, self._options["steps"]) if path.suffix else name

    def _reading(self, entry: Entry) -> Entry:
        reading = taken(entry, schema.READING)
        if reading.get("normalizer", "none") not in ("none", "dataset"):
            reading["normalizer"] = data_source(reading["normalizer"], self._base)
        return reading

    def _datasets(self) -> dict[str, Entry]:
        """For each, the arguments that bring it to a job."""
        found: dict[str, Entry] = {}
        for name, entry in self._task.datasets.items():
            with self._place("datasets", name):
                if "policy" in entry:
                    found[name] = {"data": self._rollouts(name, entry)}
                elif "path" in entry:
                    found[name] = {"data": data_source(entry["path"], self._base)}
                    found[name] |= {"keys": entry["keys"]} if "keys" in entry else {}
                    if "reward" in entry:
                        found[name]["reward"] = code_source(entry["reward"], self._base)
        return {
            name: found.get(name)
            or {"data": [found[part] | {"episodes": n} for part, n in entry["mix"].items()]}
            for name, entry in self._task.datasets.items()
        }

    def _rollouts(self, name: str, entry: Entry) -> Job:
        # Datasets that shared a seed would share their start states and their noise.
        options: Entry = {"seed": zlib.crc32(name.encode())} | entry | self._reading(entry)
        policy = options.pop("policy")
        options["checkpoint"] = None if policy == "random" else policy_source(policy, self._base)
        self._inspector.rollouts(options)
        names = Names(Kind.DATASET, self._task.name, name)
        return self._job(names, options | self._env, self._device)

    def _pretrained(self, dataset: str, method: str, data: Entry) -> Entry:
        names = Names(Kind.PRETRAINING, self._task.name, dataset, method)
        options = {"method": method} | self._task.pretrainers[method] | data | self._env
        options |= {key: self._options[key] for key in ("precision",) if key in self._options}
        return {"checkpoint": self._job(names, options, self._hints)}

    def _diagnoses(self, names: Names, inputs: Entry, critic: bool) -> Iterator[Job]:
        options, test = self._options, taken(self._options, schema.TEST)
        tests = {Metric.RETURN: test}
        if Metric.Q_FUNCTION in options["metrics"] and critic:
            tests[Metric.Q_FUNCTION] = {key: test[key] for key in test.keys() - {"episodes"}}
        if Metric.BC in options["metrics"] and self._inspector.simulator:
            tests[Metric.BC] = test
        if "dense_reward" in options:
            dense = {key: options[f"dense_{key}"] for key in _SCALE if f"dense_{key}" in options}
            dense |= {key: test[key] for key in test.keys() - _SCALE}
            tests[Metric.DENSE_PROXY] = dense | {"dense_reward": options["dense_reward"]}
        for metric, own in tests.items():
            named = names._replace(metric=metric.value)
            yield self._job(named, inputs | own | {"metric": metric.value}, self._device)

    def _runs(self, names: Names, inputs: Entry) -> Iterator[Job]:
        options = self._options
        common, test = inputs | taken(options, schema.TRAINING), taken(options, schema.TEST)
        for seed in options["seeds"]:
            for name, recipe in self._recipes.items():
                named = names._replace(kind=Kind.RUN, recipe=name, seed=seed)
                given = common | {"recipe": recipe, "seed": seed}
                if name == AUTO:  # it runs as for a user, and so pays for its own diagnosis
                    yield self._job(named, given | test, self._hints)
                    continue
                # Such a run needs no verdict, so π0 plays only the curve's first point.
                hints = self._hints | {"episodes": options["eval_episodes"]}
                scale = {key: test[key] for key in test.keys() & _SCALE}
                (given if self._anchored[name] else hints).update(scale)  # it paces an anchor
                yield self._job(named, given, hints, find_recipe(recipe, options["steps"]))


def _after_its_needs(job: Job, listed: set[Job]) -> Iterator[Job]:
    if job not in listed:
        listed.add(job)
        for need in job.needs:
            yield from _after_its_needs(need, listed)
        yield job

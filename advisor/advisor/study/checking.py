"""Trying a task's environment, files and settings as its jobs will use them, without an episode."""

from pathlib import Path
from typing import Any

from advisor.options import Options
from advisor.recipes import pretraining_settings
from advisor.setting import open_data_task, open_recorded_task, open_setting
from advisor.study import schema
from advisor.study.datasets import mixture, require_episodes
from advisor.study.grid import Entry
from advisor.study.jobs import Job, located
from advisor.study.sources import Source
from advisor.tuning.plan import Training
from advisor.tuning.preparing import refuse_images
from advisor_rl.checkpoints import Checkpoint
from advisor_rl.data import Dataset
from advisor_rl.envs.registry import import_named
from advisor_rl.errors import InputError
from advisor_rl.recipe import Recipe


def trained_recipe(recipe: str | Recipe, options: Entry) -> Recipe:
    """With the study's settings. `auto` is checked as the fuller of its two recipes."""
    steps = options["steps"]
    resolved = Training(recipe=recipe, **options).resolved("anchored-replay", steps)
    if (idle := resolved.warmup_steps + (resolved.reset.at if resolved.reset else 0)) >= steps:
        raise InputError(
            f"The recipe {resolved.name} needs more than {idle:,} steps for its warm-up and any "
            f"reset, and a run has {steps:,}. Raise steps."
        )
    return resolved


def check_pretraining(options: Entry) -> None:
    pretraining_settings(options.get("settings", {}), "settings", options.get("critics"))


class Inspector:
    """Opens one task with each of its files."""

    def __init__(self, env: Entry) -> None:
        self._env, self.simulator = env, True
        if "env" in env:
            with open_recorded_task(None, None, self._options({})) as task:
                self.simulator = task.simulator

    def dense_reward(self, source: Source | None) -> None:
        if source and not callable(import_named(source.text)):
            raise InputError(f"dense_reward names {source.text}, which is no function.")

    def rollouts(self, entry: Entry) -> None:
        if not self.simulator and (entry["checkpoint"] is None or entry.get("noise")):
            raise InputError(
                "Random actions are not tried on what may be a robot. If the environment is a "
                "simulator, give the task simulator = true."
            )
        if entry["checkpoint"] is not None:
            actor = self.checkpoint(entry, None).actor
            if entry.get("stochastic") and not (actor and actor.head.stochastic):
                raise InputError("The policy has no action distribution. Use noise instead.")

    def data(self, entry: Entry) -> Dataset | None:
        """As much of it as exists before any job has run."""
        parts = entry["data"] if isinstance(entry["data"], list) else [entry]
        for part in parts:
            if isinstance(job := part["data"], Job):
                require_episodes(job.names.dataset, job.options["episodes"], part.get("episodes"))
        given = [located(part, Path()) for part in parts if isinstance(part["data"], Source)]
        if not given:
            return None
        options = self._options({})
        dataset = mixture(given, options)
        dataset.known_rewards()
        with open_data_task(dataset, options) as (_, task):
            refuse_images(task)
            self.simulator &= task.simulator
        return dataset

    def checkpoint(self, entry: Entry, dataset: Dataset | None) -> Checkpoint:
        options = self._options(schema.taken(entry, schema.READING))
        with open_setting(entry["checkpoint"].text, dataset, options) as setting:
            return setting.checkpoint

    def _options(self, more: dict[str, Any]) -> Options:
        return Options(**located(self._env | more, Path()))

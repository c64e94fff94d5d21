"""Which of the dataset's rows a run gets, and whether it may learn from them."""

from dataclasses import replace
from functools import partial

import numpy as np

from advisor.diagnosis import Diagnosis
from advisor.options import Options
from advisor.progress import report_count
from advisor.setting import Setting
from advisor_rl.data import Transitions
from advisor_rl.devices import pick_device
from advisor_rl.errors import InputError
from advisor_rl.recipe import Recipe
from advisor_rl.rollouts import Stream, episode_seeds
from advisor_rl.training.generation import generate

_ANALYSED_ROWS = 1024
_FITTED_ROWS = 250_000

_OTHER_TASK = {"reward", "physics", "layout", "settings", "version"}
"""Kinds of findings that a wide gap between the returns can outweigh, but that mislead critics."""


def trainable_rows(
    setting: Setting, recipe: Recipe, diagnosis: Diagnosis | None
) -> Transitions | None:
    """A recipe that replays none also takes data that cannot be trained on."""
    dataset, task, replays = setting.dataset, setting.task, recipe.replay != "none"
    if dataset is None:
        return None
    # Zeros in place of rewards would teach the critics that much of every batch pays nothing.
    unlabelled = dataset.rewards is not None and not dataset.rewards.any()
    if replays and unlabelled and (diagnosis is None or diagnosis.dataset.mean != 0):
        raise InputError(
            f"Every reward in {dataset.name} is zero, and the recipe would train on them. Compute "
            "them with --reward module:function, or pass --data-return 0 if they are true."
        )
    try:
        rows = dataset.transitions(task.horizon)
    except InputError:
        if replays:
            raise
        return None
    return rows._replace(actions=rows.actions.clip(task.low, task.high))


def with_safe_fit(
    recipe: Recipe, rows: Transitions | None, check: Diagnosis | None, notes: list[str]
) -> Recipe:
    """Without replay, critics are fitted on `rows` only if `check` found them true to the task."""
    if not recipe.data_fit_updates or recipe.replay != "none":
        return recipe
    if rows is not None:
        if _true_to_the_task(check):
            return recipe
        cause = "may be from another task" if check else "has not been checked against rollouts"
        notes.append(f"The critics are fitted without the data, since it {cause}.")
    return replace(recipe, data_fit_updates=0)


def surveyed_rows(
    rows: Transitions | None, recipe: Recipe, check: Diagnosis | None, *, played: bool
) -> Transitions | None:
    """Doubtful rewards decide no setting, unless they are replayed or there are no others."""
    return rows if recipe.replay != "none" or not played or _true_to_the_task(check) else None


def _true_to_the_task(check: Diagnosis | None) -> bool:
    return check is not None and not any(each.kind in _OTHER_TASK for each in check.findings)


def stored_rows(
    rows: Transitions, recipe: Recipe, options: Options, *, rehearsal: bool
) -> Transitions:
    """Without replay, a run keeps only what its critics' fit or its analysis needs."""
    (seed,) = episode_seeds(options.seed, Stream.AGENT, 1, start=2)
    if recipe.replay == "none":
        rng, held = np.random.default_rng(seed), len(rows.rewards)
        if not recipe.data_fit_updates:
            return rows.taking(rng.integers(held, size=_ANALYSED_ROWS))
        if held > _FITTED_ROWS and not recipe.regularize:  # the offline term needs whole episodes
            return rows.taking(rng.choice(held, _FITTED_ROWS, replace=False))
    if recipe.replay != "generated" or rehearsal:
        return rows
    counting = partial(report_count, options.on_progress)
    return generate(rows, seed=seed, device=pick_device(options.device), on_progress=counting)

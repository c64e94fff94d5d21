"""Fine-tuning: diagnose, pick the recipe, and run it."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from advisor import provenance
from advisor.diagnosing import Examination
from advisor.diagnosis import Diagnosis
from advisor.folders import RunFolder, require_unused
from advisor.load_check import choose_reading
from advisor.metrics import require_return
from advisor.options import Options
from advisor.runs import Run
from advisor.score_ranges import NoScoreRangeError
from advisor.setting import open_setting
from advisor.tuning.driving import drive
from advisor.tuning.plan import Training
from advisor.tuning.preparing import Preparation, refuse_images, require_data
from advisor_rl.errors import InputError, NoVerdictError

BUDGETED_EPISODES = 10
"""A diagnosis under a budget plays a fixed sample, as a sequential one may take 100 episodes."""


def finetune(
    checkpoint: Any,
    data: Any = None,
    env: Any = None,
    *,
    out: str | os.PathLike[str],
    **options: Any,
) -> Run:
    """Fine-tune a policy online, and keep the results in the new folder `out`.

    Args:
        checkpoint, data, env: as for `diagnose`.
        **options: `steps` or `budget`, `recipe`, the other fields of
            `advisor.tuning.plan.Training`, and `diagnose`'s options.

    Raises:
        NoVerdictError: the recipe is "auto" and there is no verdict to base it on.
    """
    folder = RunFolder(Path(out), time.perf_counter())
    training = Training.take(options)
    require_unused(folder.path)
    with prepared(checkpoint, data, env, training, options) as preparation:
        asked = {"data": data, "env": env, **options, **training.asked(), "out": out}
        record = {
            "files": provenance.fingerprints(checkpoint=checkpoint, data=data),
            "command": provenance.command(["finetune", checkpoint], asked),
        }
        with preparation.begun(folder, record) as course:
            return drive(course, preparation.setting.task, preparation.setting.options)


@contextmanager
def prepared(
    checkpoint: Any,
    data: Any,
    env: Any,
    training: Training,
    options: dict[str, Any],
    *,
    rehearsal: bool = False,
) -> Iterator[Preparation]:
    """Diagnose, and set up the recipe."""
    metric, dense_reward = options.pop("metric", "return"), options.pop("dense_reward", None)
    require_return(metric, dense_reward, "Fine-tuning")
    require_data(training, data)
    given = Options(env=env, **options)
    if training.budget is not None and given.episodes is None:
        given = replace(given, episodes=BUDGETED_EPISODES)
    with torch.inference_mode(False), open_setting(checkpoint, data, given) as setting:
        refuse_images(setting.task)
        training.steps_for(setting.task, given.episodes or 0)
        if training.budget is not None and setting.checkpoint.actor is None:
            raise InputError(
                f"{setting.checkpoint.name} must be distilled first, in a number of steps that no "
                "budget can foresee. Pass --steps in place of --budget."
            )
        examination = Examination(choose_reading(setting))
        diagnosis, notes = _diagnosis(examination, required=training.auto)
        # A dry run has no curve to begin, so it moves a robot only for a distillation.
        idle = rehearsal and not setting.task.simulator and setting.checkpoint.actor is not None
        if not examination.episodes and not idle:
            examination.play(training.episodes_for(setting.task))
        played = examination.episodes
        yield Preparation(
            examination.setting, training, diagnosis, played, notes, rehearsal=rehearsal
        )


def _diagnosis(examination: Examination, *, required: bool) -> tuple[Diagnosis | None, list[str]]:
    """A missing verdict stops `auto`, but not a recipe that the user chose."""
    setting = examination.setting
    if setting.dataset is None and setting.options.data_return is None:
        return None, []
    try:
        return examination.diagnose(), []
    except (NoVerdictError, NoScoreRangeError) as error:
        if required:
            raise
        return None, [f"There is no diagnosis. {error}"]

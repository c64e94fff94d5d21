"""Starting and resuming a run whose loop is the caller's own. Nothing here steps an environment."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium as gym
import torch

from advisor import provenance
from advisor.diagnosis import Diagnosis
from advisor.folders import RunFolder, require_unused
from advisor.load_check import doubt, fixes
from advisor.options import Options
from advisor.progress import OnProgress, silent
from advisor.runs import Point
from advisor.setting import Setting, open_setting
from advisor.tuning.plan import Training
from advisor.tuning.preparing import Preparation, refuse_images, require_data, restored
from advisor.tuning.tuner import Tuner
from advisor_rl.errors import InputError


class _Spaces(gym.Env):
    """A robot of which only the spaces are known."""

    def __init__(self, observation_space: gym.Space, action_space: gym.Space) -> None:
        self.observation_space, self.action_space = observation_space, action_space


@contextmanager
def open_tuner(
    checkpoint: Any,
    data: Any = None,
    env: Any = None,
    *,
    out: str | os.PathLike[str],
    observation_space: gym.Space | None = None,
    action_space: gym.Space | None = None,
    diagnosis: Diagnosis | None = None,
    **options: Any,
) -> Iterator[Tuner]:
    """A `Tuner` for your own control loop, whose run is kept in the new folder `out`.

    Args:
        checkpoint, data: as for `finetune`. The policy must be a network that advisor can read.
        env: gives the spaces and the horizon. It is never reset or stepped.
        observation_space, action_space: in place of `env`, together with `horizon`.
        diagnosis: for the "auto" recipe, as from `diagnose_returns`.
        **options: `budget` or `steps`, and `finetune`'s other options.
    """
    folder, training = RunFolder(Path(out)), Training.take(options)
    if observation_space is not None or action_space is not None:
        if env is not None or observation_space is None or action_space is None:
            raise InputError("Give either env, or both observation_space and action_space.")
        env = _Spaces(observation_space, action_space)
    if training.auto:
        training = replace(training, recipe=_recommended(diagnosis))
    require_data(training, data)
    require_unused(folder.path)
    with ExitStack() as stack:
        given = Options(env=env, **{"simulator": False, **options})
        with torch.inference_mode(False), open_setting(checkpoint, data, given) as setting:
            _require_usable(setting)
            preparation = Preparation(setting, training, diagnosis, (), ())
            files = provenance.fingerprints(checkpoint=checkpoint, data=data)
            course = stack.enter_context(preparation.begun(folder, {"files": files}))
        del setting, preparation  # with them goes the dataset, whose rows the learner has
        yield stack.enter_context(Tuner(course).guarded(_how_to_resume(folder)))


@contextmanager
def reopen_tuner(
    folder: str | os.PathLike[str],
    *,
    device: str | None = None,
    on_progress: OnProgress = silent,
    stop_when: Callable[[Point], bool] | None = None,
) -> Iterator[Tuner]:
    """The `Tuner` of an unfinished run, as it was last saved. It begins with a new episode."""
    with RunFolder(Path(folder)).reopened() as files:
        if files.read("summary") is not None:
            raise InputError(f"The run in {folder} has finished. advisor.resume gives its result.")
        with files.restoring():
            saved = files.load()
            if "origin" not in saved or saved["origin"]["slots"] > 1:
                raise InputError(f"{folder} is no run of a single environment. Use advisor.resume.")
            device = device or (files.read("settings") or {})["device"]
        with torch.inference_mode(False):
            options = Options(device=device, on_progress=on_progress)
            course = restored(saved, files, options, stop_when, None)
            if course.standing.trail:
                course.cut()
        del saved
        with Tuner(course).guarded(_how_to_resume(files)) as tuner:
            yield tuner


def _recommended(diagnosis: Diagnosis | None) -> str:
    if diagnosis is None:
        raise InputError(
            "A tuner plays no episode by itself, so it cannot diagnose. Pass a recipe, or "
            "diagnosis=advisor.diagnose_returns(trials, data)."
        )
    return diagnosis.recommendation.recipe


def _require_usable(setting: Setting) -> None:
    checkpoint = setting.checkpoint
    refuse_images(setting.task)
    if setting.task.tensor_device is not None:
        raise InputError("A tuner is for one environment. Give a tensor environment to finetune.")
    if checkpoint.alternatives:
        raise InputError(f"{doubt(checkpoint)}, and a tuner tries no guesses. {fixes(checkpoint)}")
    if checkpoint.actor is None:
        raise InputError(
            f"{checkpoint.name} is not a network that advisor can train. Clone it with "
            "advisor.pretrain('bc', ...) on its episodes, or use finetune, which distils it."
        )


def _how_to_resume(folder: RunFolder) -> str:
    return f"To go on, use advisor.reopen_tuner({str(folder.path)!r})."

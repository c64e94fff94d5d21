"""Going on with a run that was stopped."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from advisor.folders import RunFolder
from advisor.offline_run import OfflineRun, Pretrained
from advisor.options import Options
from advisor.progress import OnProgress, Progress, silent
from advisor.runs import Point, Run
from advisor.setting import open_recorded_task
from advisor.tuning.driving import drive
from advisor.tuning.origin import not_stored
from advisor.tuning.preparing import restored
from advisor_rl.checkpoints import load_checkpoint
from advisor_rl.data.dataset import EnvRecord
from advisor_rl.envs import Task
from advisor_rl.errors import InputError
from advisor_rl.layout import TIME_LEFT, Layout

_INHERITED = "seed", "parallel_envs", "route", "episodes"


def resume(
    folder: str | os.PathLike[str],
    env: Any = None,
    *,
    env_kwargs: Mapping[str, Any] | None = None,
    device: str | None = None,
    on_progress: OnProgress = silent,
    stop_when: Callable[[Point], bool] | None = None,
) -> Run | Pretrained:
    """Finish a fine-tuning or pretraining run from its last save. A finished one gives its result.

    It needs neither the checkpoint nor the dataset.

    Args:
        env: the same environment as before, unless that was a registered id. A folder may come
            from anybody, so no module that it names is imported.
        env_kwargs, device: by default the run's own.
        on_progress, stop_when: as for `finetune`.
    """
    on_progress(Progress("Loading"))
    with torch.inference_mode(False), RunFolder(Path(folder)).reopened() as files:
        settings = files.read("settings") or {}
        with files.restoring():
            if (summary := files.read("summary")) is not None:
                return _finished(files, settings, summary)
            saved, before = files.load(), settings["options"]
            was = saved["origin"] if "origin" in saved else saved["task"]
            inherited = {name: before[name] for name in _INHERITED if name in before}
            if env_kwargs is None and _is_named(env):
                env_kwargs = before["env_kwargs"]
                if was and was["record"] and env == before["env"]:
                    # An id's arguments may have been adjusted to the dataset.
                    env_kwargs = {**(env_kwargs or {}), **was["record"].kwargs}
            device = device or before["device"]
        options = Options(
            env=env, env_kwargs=env_kwargs, device=device, on_progress=on_progress, **inherited
        )
        if "origin" not in saved:
            if was is None or (env is None and was["record"] is None):
                return OfflineRun.restored(saved, files, None, options).finish()
            with _same_task(was, settings, options) as task:
                return OfflineRun.restored(saved, files, task, options).finish()
        with _same_task(was, settings, options) as task:
            course = restored(saved, files, options, stop_when, task.tensor_device)
            del saved
            return drive(course, task, options)


def _is_named(env: Any) -> bool:
    return isinstance(env, str) or callable(env)


def _finished(
    files: RunFolder, settings: Mapping[str, Any], summary: Mapping[str, Any]
) -> Run | Pretrained:
    summary = {**summary, "notes": [*summary["notes"], *files.finish()]}
    if "method" in summary:
        return Pretrained.from_dict(summary, files.path, load_checkpoint(files.path))
    stored = (files.path / "policy.safetensors").exists()
    policy = load_checkpoint(files.path) if stored else not_stored(settings["checkpoint"])
    return Run.from_dict(summary, files.path, policy)


@contextmanager
def _same_task(
    was: Mapping[str, Any], settings: Mapping[str, Any], options: Options
) -> Iterator[Task]:
    record: EnvRecord | None = was["record"]
    layout: Layout = was["layout"]
    if options.env is None and record is None:
        raise InputError(
            f"The run's environment, {settings['env']}, is not a registered id with plain "
            "arguments. Pass it again with --env module:factory, or as env= in Python. A loop of "
            "your own goes on with advisor.reopen_tuner."
        )
    options = replace(options, horizon=was["horizon"], simulator=was["simulator"])
    with open_recorded_task(record, None, options) as task:
        offered = dict(task.layout.parts) | {TIME_LEFT: 1}
        slots = 1 if task.tensor_device is None else len(task.own_batch())
        if not (
            all(offered.get(key) == width for key, width in layout.parts)
            and slots == was.get("slots", slots)
            and np.array_equal([task.low, task.high], [was["low"].ravel(), was["high"].ravel()])
            and (record is None or task.record is None or record.id == task.record.id)
        ):
            raise InputError(
                f"{task.name} differs from the run's environment, {settings['env']}, in its "
                "id, observations, actions or slots. Pass the same one."
            )
        yield replace(task, layout=layout)

"""The environment that a file names, and how it differs from the one that is rolled out."""

import inspect
import json
import re
from annotationlib import Format
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import gymnasium as gym

from advisor.comparability.findings import GIVE_RETURN, Finding
from advisor_rl.data.dataset import Dataset, EnvRecord
from advisor_rl.envs import Task
from advisor_rl.errors import InputError

NO_LIMIT = 100_000
"""A recorded time limit this long only says that the collector wanted none."""

_DISPLAY = re.compile(r"render|camera|visual|^(width|height|max_geom|disable_env_checker)$")
_LOCATION = re.compile(
    r"(^|_)(file(name)?|path|dir|folder|xml|url|host|port|ip|address|module|entry_point)s?($|_)"
)
_WORD = re.compile(r"[\w -]*")
_HARMLESS_WRAPPERS = ("ClipAction", "FlattenObservation", "DtypeObservation")
_GOAL_RULES = ("reset_target", "maze_map")
"""Settings that no single replayed step can test."""


def recorded_horizon(dataset: Dataset) -> int | None:
    return _time_limit(dataset.env) if dataset.env else None


def environment_of(dataset: Dataset) -> EnvRecord | None:
    """The environment to roll out in when the user names none, made safe to build.

    It is the one in which the data was collected, as J(π_D) belongs to no other. The evaluation
    environment stands in only where that one is not recorded or has episodes with no end.
    """
    record = dataset.env
    if record is None or (record.horizon or 0) >= NO_LIMIT:
        record = dataset.evaluation_env or record
    if record is None:
        return None
    if not re.fullmatch(r"([\w-]+/)?[\w.-]+", record.id):
        raise InputError(
            f"{dataset.name} names the environment {record.id!r}, which would import code. "
            "If you trust it, pass it with --env."
        )
    if wrappers := _wrappers(record):
        raise InputError(
            f"{dataset.name} was collected through {', '.join(wrappers)}, which may alter rewards, "
            "observations or actions. Build that environment yourself: --env module:factory."
        )
    kwargs = _settings(record.kwargs)
    for key, value in kwargs.items():
        if _LOCATION.search(key.lower()) or not _is_plain(value):
            raise InputError(
                f"{dataset.name} sets {_shown({key: value})} for {record.id}, which may load a "
                f"file or code. If you trust it, pass --env {record.id} with --env-kwargs."
            )
    return replace(record, kwargs=kwargs, horizon=_time_limit(record), wrappers=())


def two_environments(dataset: Dataset) -> list[Finding]:
    collected, evaluated = dataset.env, dataset.evaluation_env
    if collected is None or evaluated is None:
        return []
    ours, theirs = (
        {"id": r.id, "horizon": r.horizon, **_settings(r.kwargs)} for r in (collected, evaluated)
    )
    keys = [key for key in ours | theirs if ours.get(key) != theirs.get(key)]
    if not keys:
        return []
    first, second = (_shown({k: s.get(k, "default") for k in keys}) for s in (ours, theirs))
    message = (
        f"{dataset.name} was collected with {first}, but names {second} for evaluation. Its return "
        "belongs to the first environment and its reference scores to the second."
    )
    return [Finding("environment", message)]


def differences(record: EnvRecord, task: Task) -> dict[str, tuple[Any, Any]]:
    """The recorded and the task's value of each setting in which they differ."""
    inner = None if task.tensor_device else task.pool.shared(1)[0].unwrapped
    if inner is None or inner.spec is None:
        return {}
    # Its annotations may name types that are imported only for a type checker.
    parameters = inspect.signature(type(inner), annotation_format=Format.STRING).parameters.values()
    defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
    registered = gym.registry[record.id].kwargs if record.id in gym.registry else {}
    recorded, built = _settings({**registered, **record.kwargs}), _settings(inner.spec.kwargs)
    theirs, ours = _settings(defaults) | recorded, _settings(defaults) | built
    return {
        key: (theirs[key], ours[key])
        for key in recorded | built
        if key in theirs and key in ours and theirs[key] != ours[key]
    }


def same_task(record: EnvRecord, task: Task) -> bool:
    """Whether the task is the recorded one, in this or another version."""
    return (
        (task.spec is None or _family(record.id) == _family(task.spec.id))
        and (record.horizon or task.horizon) == task.horizon
        and not differences(record, task)
    )


def other_environment(dataset: Dataset, task: Task, replayed: set[str]) -> list[Finding]:
    """Recorded differences. They block unless replay has measured their effect.

    `replayed` holds "rewards" if they were compared step by step, and "physics" if that agrees.
    """
    record = dataset.env
    if record is None:
        return []
    findings = []
    if task.spec and task.spec.id != record.id:
        message = f"{dataset.name} was collected in {record.id}; the rollouts use {task.spec.id}."
        findings.append(Finding("version", message))
    if changed := differences(record, task):
        theirs, ours = ({key: pair[side] for key, pair in changed.items()} for side in (0, 1))
        message = f"{dataset.name} was collected with {_shown(theirs)}, not {_shown(ours)}."
        option = json.dumps(theirs) if len(json.dumps(theirs)) < 160 else "..."
        fix = f"Leave out --env or pass --env-kwargs '{option}', or {GIVE_RETURN}."
        measured = "physics" in replayed and not set(changed) & set(_GOAL_RULES)
        measured |= "rewards" in replayed and all("reward" in key for key in changed)
        findings.append((Finding if measured else Finding.unbounded)("settings", message, fix))
    applied = {wrapper.name for wrapper in task.spec.additional_wrappers} if task.spec else None
    missing = [name for name in _wrappers(record) if applied is not None and name not in applied]
    if missing:
        message = (
            f"{dataset.name} was collected through {', '.join(missing)}; the rollouts are not."
        )
        fix = f"Build the same environment with --env module:factory, or {GIVE_RETURN}."
        measured = "rewards" in replayed or not any("Reward" in name for name in missing)
        findings.append((Finding if measured else Finding.unbounded)("wrappers", message, fix))
    return findings


def _time_limit(record: EnvRecord) -> int | None:
    return record.horizon if record.horizon and record.horizon < NO_LIMIT else None


def _family(env_id: str) -> str:
    """Both "Hopper-v5" and D4RL's "hopper-medium-v2" give "hopper"."""
    return env_id.rpartition("/")[2].partition("-")[0].lower()


def _wrappers(record: EnvRecord) -> list[str]:
    return [name for name in record.wrappers if name not in _HARMLESS_WRAPPERS]


def _settings(kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments that shape the task, as JSON would store them."""
    kept = {k: v for k, v in kwargs.items() if not _DISPLAY.search(k) and k != "max_episode_steps"}
    text = json.dumps(kept, default=lambda v: v.tolist() if hasattr(v, "tolist") else repr(v))
    return json.loads(text)


def _is_plain(value: Any) -> bool:
    """Numbers, and words that cannot spell a path, an address or a module."""
    if isinstance(value, dict):
        return all(not _LOCATION.search(k) and _is_plain(v) for k, v in value.items())
    if isinstance(value, list):
        return all(map(_is_plain, value))
    return not isinstance(value, str) or bool(_WORD.fullmatch(value))


def _shown(settings: Mapping[str, Any]) -> str:
    texts = {key: repr(value) for key, value in settings.items()}
    return ", ".join(f"{k}={t if len(t) <= 40 else t[:37] + '...'}" for k, t in texts.items())

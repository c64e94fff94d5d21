"""Reading what a report shows: run folders in any state, and diagnoses."""

import json
import math
import os
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from advisor.diagnosis import Diagnosis
from advisor_rl.errors import InputError
from advisor_rl.files import parsing, read_head, user_path

MAX_JSON_BYTES = 64 * 2**20

_MARKS = "reset", "rollback"
_NOT_PLOTTED = "step", "seconds"


@dataclass(frozen=True, kw_only=True)
class Log:
    """What metrics.jsonl holds."""

    evaluations: list[dict[str, Any]] = field(default_factory=list)
    series: dict[str, np.ndarray] = field(default_factory=dict)
    """Each metric's steps and finite values, with shape (2, points)."""
    marks: list[tuple[str, int]] = field(default_factory=list)
    step: int = 0
    seconds: float | None = None
    unreadable: int = 0
    """Lines that are not JSON, apart from a last one that is unfinished."""


@dataclass(frozen=True, kw_only=True)
class Source:
    name: str
    folder: Path | None = None
    """None for a diagnosis alone."""
    diagnosis: Diagnosis | None = None
    load: list[dict[str, Any]] = field(default_factory=list)
    """The diagnosis's facts about the checkpoint, kept as plain data so as not to load torch."""
    settings: dict[str, Any] = field(default_factory=dict)
    summary: dict[str, Any] = field(default_factory=dict)
    """Empty until the run has finished."""
    log: Log = field(default_factory=Log)
    versions: dict[str, str] = field(default_factory=dict)
    files: dict[str, dict[str, Any]] = field(default_factory=dict)
    command: str | None = None


def read_source(source: Any) -> Source:
    if isinstance(source, Diagnosis):
        source = source.to_dict()
    if isinstance(source, Mapping):
        return _diagnosis_alone("Diagnosis", source)
    place = getattr(source, "folder", source)
    if not isinstance(place, str | os.PathLike):
        raise InputError(
            f"A report cannot be made of a {type(source).__name__}. "
            "Give a run's folder, a diagnosis, or the output of `advisor diagnose --json`."
        )
    path = user_path(place)
    if not os.path.isdir(path):  # noqa: PTH112 (it does not raise on a name that is too long)
        return _diagnosis_alone(str(place), _read_json(path, "the output of diagnose --json"))
    with parsing(path, "a run's folder"):
        return _run(str(place), path)


def _diagnosis_alone(name: str, content: Any) -> Source:
    if not isinstance(content, Mapping) or "regime" not in content:
        raise InputError(
            f"{name} is not a diagnosis. Give a run's folder, or the output of "
            "`advisor diagnose --json`."
        )
    with parsing(name, "a diagnosis"):
        diagnosis, load = _split(content)
    return Source(
        name=name,
        diagnosis=diagnosis,
        load=load,
        versions=diagnosis.versions,
        files=diagnosis.files,
        command=diagnosis.command,
    )


def _run(name: str, folder: Path) -> Source:
    def stored(stem: str) -> dict[str, Any]:
        file = folder / f"{stem}.json"
        return dict(_read_json(file, "JSON")) if file.exists() else {}

    settings = stored("settings")
    if "format_version" not in settings:
        raise InputError(
            f"{folder} holds no run. Give the --out folder of `advisor finetune` or "
            "`advisor pretrain`."
        )
    diagnosis, load = _split(found) if (found := stored("diagnosis")) else (None, [])
    return Source(
        name=name,
        folder=folder,
        diagnosis=diagnosis,
        load=load,
        settings=settings,
        summary=stored("summary"),
        log=_read_log(file) if (file := folder / "metrics.jsonl").is_file() else Log(),
        versions=stored("versions"),
        files=settings.get("files") or {},
        command=settings.get("command"),
    )


def _split(content: Mapping[str, Any]) -> tuple[Diagnosis, list[dict[str, Any]]]:
    return Diagnosis.from_dict({**content, "load": ()}), list(content.get("load", ()))


def _read_json(path: Path, kind: str) -> Any:
    read_head(path)
    if path.stat().st_size > MAX_JSON_BYTES:
        raise InputError(f"{path} is too large to be {kind}. Check the path.")
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is not {kind}: it is cut off, or holds something besides one JSON object. "
            "Check the path, or save it again."
        ) from error


def _read_log(path: Path) -> Log:
    evaluations, marks, step, seconds, unreadable = [], [], 0, None, 0
    series: dict[str, list[float]] = defaultdict(list)
    with path.open(encoding="utf-8-sig", errors="replace") as lines:
        for line in lines:
            try:
                entry = json.loads(line)
            except ValueError:
                unreadable += line.endswith("\n") and not line.isspace()
                continue
            event = entry.get("event")
            if event == "evaluation":
                evaluations.append(entry)
            elif event in _MARKS:
                marks.append((event, int(entry["step"])))
            elif event in ("update", "episode"):
                for key, value in entry.items():
                    plotted = isinstance(value, int | float) and key not in _NOT_PLOTTED
                    if plotted and math.isfinite(value):
                        series[key] += entry["step"], value
            else:
                continue
            step, seconds = max(step, entry["step"]), entry.get("seconds", seconds)
    arrays = {key: np.array(values, float).reshape(-1, 2).T for key, values in series.items()}
    return Log(
        evaluations=evaluations,
        series=arrays,
        marks=marks,
        step=step,
        seconds=seconds,
        unreadable=unreadable,
    )

"""Doing one job, wherever that is. A job whose folder is finished only reads it again."""

import hashlib
import os
import shutil
import time
from pathlib import Path
from typing import Any

import safetensors

import advisor
from advisor.diagnosis import Diagnosis
from advisor.options import Options
from advisor.study.datasets import mixture, write_rollouts
from advisor.study.jobs import Job
from advisor.study.sources import mirrored
from advisor.study.table import AUTO, Kind, Row, Status
from advisor_rl.errors import AdvisorError, NoVerdictError


class WorkerLostError(AdvisorError):
    """The process that had a job ended before it answered."""


def perform(job: Job, home: Path, root: Path | None = None) -> Row:
    """`home` holds the jobs' folders, and `root` any copy of the study's disk."""
    began, folder = time.perf_counter(), mirrored(home, root) / job.folder
    do = {
        Kind.DATASET: _dataset,
        Kind.PRETRAINING: _pretraining,
        Kind.DIAGNOSIS: _diagnosis,
        Kind.RUN: _run,
    }[job.names.kind]
    try:
        values = do(folder, job.arguments(home, root))
        values.setdefault("seconds", time.perf_counter() - began)
        status = Status.DONE
    except Exception as error:  # whatever went wrong, the other jobs go on
        kind = "" if isinstance(error, AdvisorError) else f"{type(error).__name__}: "
        status, values = Status.FAILED, {"cause": f"{kind}{error}"}
    # The table travels, so a cause names the study's folders from the study's own.
    cause = values.pop("cause", "").replace(f"{folder.parents[1]}{os.sep}", "")
    return Row(job.key, job.names, status, cause=cause, **values)


def _dataset(folder: Path, arguments: dict[str, Any]) -> dict[str, Any]:
    if not (folder / "data").exists():
        shutil.rmtree(folder, ignore_errors=True)
        write_rollouts(folder, **arguments)
    dataset = advisor.load_dataset(folder)
    return {
        "data_return": float(dataset.returns.mean()),
        "episodes": len(dataset.lengths),
        "steps": dataset.steps,
        "digest": _digest(dataset.actions.tobytes() + dataset.known_rewards().tobytes()),
    }


def _pretraining(folder: Path, arguments: dict[str, Any]) -> dict[str, Any]:
    result = _resumed(folder, arguments) or advisor.pretrain(out=folder, **_with_data(arguments))
    file = (folder / "policy.safetensors").read_bytes()
    tensors = b"".join(each["data"] for _, each in sorted(safetensors.deserialize(file)))
    return {
        "policy_return": result.final_return,
        "steps": result.steps,
        "seconds": result.seconds,
        "digest": f"{_digest(tensors)} {_digest(file)}",
    }


def _diagnosis(folder: Path, arguments: dict[str, Any]) -> dict[str, Any]:
    try:
        diagnosis = advisor.diagnose(**_with_data(arguments))
    except NoVerdictError as error:  # an answer, which another try would only repeat
        return {"cause": str(error)}
    return _verdict(diagnosis) | {
        "policy_return": diagnosis.policy.mean,
        "data_return": diagnosis.dataset.mean,
        "margin": diagnosis.margin,
        "low": diagnosis.score_range.low,
        "high": diagnosis.score_range.high,
    }


def _run(folder: Path, arguments: dict[str, Any]) -> dict[str, Any]:
    run = _resumed(folder, arguments) or advisor.finetune(out=folder, **_with_data(arguments))
    own = run.diagnosis if arguments["recipe"] == AUTO else None
    return (_verdict(own) if own else {}) | {
        "policy_return": run.initial_return,
        "final_return": run.final_return,
        "delivered_return": run.delivered_return,
        "steps": run.steps,
        "evaluation_steps": run.evaluation_steps,
        "seconds": run.seconds,
        "curve": tuple((point.step, point.mean) for point in run.curve),
    }


def _verdict(diagnosis: Diagnosis) -> dict[str, Any]:
    return {
        "regime": diagnosis.regime,
        "conclusive": diagnosis.conclusive,
        "advised": diagnosis.recommendation.recipe,
        "episodes": diagnosis.policy.episodes,
    }


def _resumed(folder: Path, arguments: dict[str, Any]) -> Any:
    if not (folder / "settings.json").exists():
        return None
    same = {"env_kwargs": arguments.get("env_kwargs"), "device": arguments.get("device", "auto")}
    return advisor.resume(folder, arguments.get("env"), **same)


def _with_data(arguments: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(parts := arguments["data"], list):
        return arguments
    shared: dict[str, Any] = {key: arguments.get(key) for key in ("observation_keys", "horizon")}
    return arguments | {"data": mixture(parts, Options(**shared))}


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]

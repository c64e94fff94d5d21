"""The folder of a run: its lock, its records, and the state from which it can go on."""

import json
import os
import shlex
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from advisor import provenance
from advisor.report import write_report
from advisor_rl.checkpoints import Checkpoint, save_checkpoint
from advisor_rl.errors import AdvisorError, InputError, import_extra
from advisor_rl.files import parsing, user_path
from advisor_rl.training.saves import Saves
from advisor_rl.training.table import Table
from advisor_rl.writing import written_whole

FORMAT_VERSION = 1

SAVE_EVERY = 30.0
"""Seconds."""

NO_REPORT = "There is no report."

_LOCK, _STATE, _DRAFT = ".lock", "resume-state", ".draft-"


def require_unused(folder: Path) -> None:
    """Refuse an output folder before any work is done, unless it is new or empty.

    What a run left when it was killed before its first save does not count.
    """
    try:
        if (folder / "settings.json").exists():
            finished = (folder / "summary.json").exists()
            fix = "" if finished else f", or run: advisor resume {shlex.quote(str(folder))}"
            raise InputError(f"{folder} already holds a run. Give --out a new folder{fix}.")
        ours = (_LOCK, _STATE, _DRAFT) if os.path.lexists(folder / _LOCK) else ()
        if folder.exists() and (
            not folder.is_dir() or not all(p.name.startswith(ours) for p in folder.iterdir())
        ):
            raise InputError(f"{folder} exists and is not an empty folder. Give --out a new one.")
        parent = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    except OSError as error:
        raise _unwritable(folder, error.strerror) from error
    if not parent.is_dir() or not os.access(parent, os.W_OK | os.X_OK):
        raise _unwritable(folder, f"{parent} is not a folder that you may write to")


def check_recording(save_every: float, tensorboard: bool) -> None:
    if not save_every >= 0:
        raise InputError(f"--save-every is {save_every}. Give a number of seconds.")
    if tensorboard:
        _board_writer()


def _board_writer() -> Any:
    return import_extra("torch.utils.tensorboard", "tensorboard", "--tensorboard").SummaryWriter


class RunFolder:
    """Every file but the metrics is replaced in one step, so none is ever half written."""

    def __init__(self, path: Path, began: float | None = None) -> None:
        """`began` is the `time.perf_counter` from which the run's seconds count."""
        path = user_path(path)
        self.path, self._saves = path, Saves(path / _STATE)
        self._metrics = path / "metrics.jsonl"
        self._began = self._saved_at = time.perf_counter() if began is None else began
        self._board: Any = None

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._began

    @property
    def unsaved_seconds(self) -> float:
        return time.perf_counter() - self._saved_at

    @contextmanager
    def created(self) -> Iterator[RunFolder]:
        """Hold a new folder. It is a run once it has a save and `begin` was called."""
        require_unused(self.path)
        with self._locked():
            require_unused(self.path)
            self._saves.remove()
            yield self

    @contextmanager
    def reopened(self) -> Iterator[RunFolder]:
        if not (self.path / "settings.json").is_file():
            raise InputError(
                f"The run in {self.path} was stopped before its first save. Start it again."
                if (self.path / _LOCK).exists()
                else f"{self.path} is not a run's folder: it has no settings.json. Check the path."
            )
        with self.restoring():
            if (self.read("settings") or {})["format_version"] > FORMAT_VERSION:
                raise InputError(f"{self.path} was written by a later advisor. Upgrade advisor.")
        with self._locked():
            yield self

    def restoring(self) -> AbstractContextManager[None]:
        """A block in which an entry that is missing or does not fit means damage."""
        return parsing(self.path, "a run")

    def begin(self, settings: Mapping[str, Any]) -> None:
        self.write("settings", {"format_version": FORMAT_VERSION, **settings})
        self.write("versions", provenance.versions())

    def mirror_to_tensorboard(self, step: int) -> None:
        """What an earlier attempt logged after `step` is hidden."""
        self._board = _board_writer()(
            self.path / "tensorboard", purge_step=step + 1 if step else None
        )

    def read(self, name: str) -> dict[str, Any] | None:
        if not (path := self.path / f"{name}.json").exists():
            return None
        with parsing(path, "JSON"):
            return dict(json.loads(path.read_bytes()))

    def write(self, name: str, content: Mapping[str, Any]) -> None:
        with written_whole(self.path / f"{name}.json", overwrite=True) as draft:
            draft.write_text(json.dumps(content, indent=2, default=repr) + "\n", encoding="utf-8")

    def log(self, event: str, step: int, **values: float) -> None:
        line = {"event": event, "step": step, **values, "seconds": round(self.seconds, 3)}
        try:
            with self._metrics.open("a", encoding="utf-8") as file:
                file.write(json.dumps(line) + "\n")
        except OSError as error:
            raise InputError(
                f"{self._metrics} cannot be written ({error.strerror}). Check the free space."
            ) from error
        if self._board is not None:
            for name, value in values.items():
                self._board.add_scalar(f"{event}/{name}", value, step)

    def keep(self, name: str, checkpoint: Checkpoint) -> None:
        save_checkpoint(checkpoint, self.path / f"{name}.safetensors")

    def save(self, state: dict[str, Any], table: Table, settled: int) -> None:
        logged = self._metrics.stat().st_size if self._metrics.exists() else 0
        self._saves.save(state | {"logged": logged, "seconds": self.seconds}, table, settled)
        self._saved_at = time.perf_counter()

    def load(self) -> dict[str, Any]:
        """The last save, whose rows follow with `rewind`."""
        if not self._saves.exists():
            raise InputError(
                f"{self.path} holds no state to go on from. Start a new run from the policy that "
                "it saved last."
            )
        return self._saves.load()

    def rewind(self, state: dict[str, Any], table: Table) -> None:
        """Put the rows back, and forget what was written after the save."""
        if self._metrics.is_symlink():  # it would be cut short, wherever it leads
            raise InputError(f"{self._metrics} is a link. Put a copy of the file in its place.")
        self._saves.fill(table)
        self._began -= state["seconds"]
        if self._metrics.exists():  # a power cut can leave less than was logged, and half a line
            logged = self._metrics.read_bytes().rfind(b"\n", 0, state["logged"]) + 1
            os.truncate(self._metrics, logged)
        for draft in self.path.glob(f"{_DRAFT}*"):
            shutil.rmtree(draft, ignore_errors=True)
        if self.read("versions") is None:
            self.write("versions", provenance.versions())

    def finish(self, summary: Mapping[str, Any] | None = None) -> tuple[str, ...]:
        """With a summary the run counts as finished. Gives a note if it has no report."""
        if summary is not None:
            self.write("summary", summary)
        self._saves.remove()
        try:
            if summary is not None or not (self.path / "report.html").exists():
                write_report(self.path)
        except (AdvisorError, OSError) as error:
            return (f"{NO_REPORT} {error}",)
        return ()

    def how_to_resume(self, env: object = None) -> str:
        """`env` is the user's "module:factory", which no file may import unasked."""
        named = ["--env", env] if isinstance(env, str) and ":" in env else []
        return f"To go on, run: {shlex.join(['advisor', 'resume', str(self.path), *named])}"

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """The system frees the lock when its process ends, however it ends."""
        lock = FileLock(self.path / _LOCK, timeout=1)
        try:
            lock.acquire()
        except Timeout:
            raise InputError(
                f"Another process is writing the run in {self.path}. Stop it, or let it finish."
            ) from None
        except OSError as error:
            raise _unwritable(self.path, error.strerror) from error
        try:
            yield
        finally:
            if self._board is not None:
                self._board.close()
            lock.release()


def _unwritable(folder: Path, cause: str | None) -> InputError:
    return InputError(f"{folder} cannot be written ({cause}). Give --out another folder.")

"""A study's folder: its lock, its tables, and the folders of its jobs."""

import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from advisor import provenance
from advisor.study.jobs import Job
from advisor.study.table import (
    FORMAT_VERSION,
    RESULTS,
    Row,
    Status,
    line_of,
    read_table,
    table_text,
)
from advisor_rl.errors import InputError
from advisor_rl.files import parsing
from advisor_rl.writing import written_whole

_LOCK, _RECORD, _RETIRED = ".study-lock", "study.json", "retired.csv"


class StudyFolder:
    """The table says which jobs are done, so a study can go on from that file alone."""

    def __init__(self, path: Path, jobs: Sequence[Job]) -> None:
        """It writes nothing yet."""
        self.path, self.home = path, path / "jobs"
        self._record = _read_record(path)
        tables = [path / name for name in (_RETIRED, RESULTS) if (path / name).exists()]
        known = {row.job: row for table in tables for row in read_table(table)}
        self.rows: dict[Job, Row] = {}
        self._stale: list[Job] = []
        unlisted = {job for job in jobs if job.key not in known}
        for job in jobs:
            row = known.pop(job.key, None)
            # An unfinished run has saved what it rests on, too.
            lost = not unlisted.isdisjoint(job.needs)
            if row and (
                lost or (row.status is Status.DONE and not all(map(self.is_done, job.needs)))
            ):
                self._stale.append(job)  # what it rested on is made anew, and may differ
                row = None
            self.rows[job] = row or Row(job.key, job.names, Status.WAITING)
        self._retired = [row for row in known.values() if row.status is Status.DONE]
        self._lines = {job: line_of(row) for job, row in self.rows.items()}

    @classmethod
    @contextmanager
    def held(cls, path: Path, jobs: Sequence[Job]) -> Iterator[StudyFolder]:
        """The system frees the lock when its process ends, however it ends."""
        _read_record(path)
        lock = FileLock(path / _LOCK, timeout=1)
        try:
            lock.acquire()
        except Timeout:
            raise InputError(
                f"Another process is running the study in {path}. Stop it, or let it finish."
            ) from None
        except OSError as error:
            raise InputError(
                f"{path} cannot be written ({error.strerror}). Give --out another folder."
            ) from error
        try:
            folder = cls(path, jobs)
            folder._open()
            yield folder
        finally:
            lock.release()

    def is_done(self, job: Job) -> bool:
        return self.rows[job].status is Status.DONE

    def record(self, rows: dict[Job, Row]) -> None:
        self.rows |= rows
        self._lines |= {job: line_of(row) for job, row in rows.items()}
        self._write(RESULTS, table_text(self._lines.values()))

    def _open(self) -> None:
        versions = self._record.get("versions", [])
        if provenance.versions() not in versions:
            versions.append(provenance.versions())
        record = {"format_version": FORMAT_VERSION, "versions": versions}
        self._write(_RECORD, json.dumps(record, indent=2) + "\n")
        for job in self._stale:
            shutil.rmtree(self.home / job.folder, ignore_errors=True)
        # Rows move both ways, and a stop between two writes must lose none.
        retired = [line_of(row) for row in self._retired]
        if retired or (self.path / _RETIRED).exists():
            done = [line for job, line in self._lines.items() if self.is_done(job)]
            self._write(_RETIRED, table_text(retired + done))
            self.record({})
            self._write(_RETIRED, table_text(retired))
        else:
            self.record({})

    def _write(self, name: str, text: str) -> None:
        with written_whole(self.path / name, overwrite=True) as draft:
            draft.write_text(text, encoding="utf-8", newline="")


def _read_record(path: Path) -> dict:
    """Refuse a folder that is neither new, empty nor a study's."""
    if (path / _RECORD).exists():
        with parsing(path / _RECORD, "a study's record"):
            record = json.loads((path / _RECORD).read_bytes())
            if record["format_version"] > FORMAT_VERSION:
                raise InputError(f"{path} was written by a later advisor. Upgrade advisor.")
            return {"versions": list(record["versions"])}
    if (path / RESULTS).exists():
        read_table(path / RESULTS)
    elif path.exists() and not (path.is_dir() and all(p.name[0] == "." for p in path.iterdir())):
        raise InputError(f"{path} is neither empty nor a study's folder. Give --out a new one.")
    return {}

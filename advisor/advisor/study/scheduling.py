"""Giving jobs to workers in the grid's order, each once what it needs is at hand."""

from collections import Counter
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from typing import Protocol

from advisor.progress import OnProgress, Progress
from advisor.study.folder import StudyFolder
from advisor.study.jobs import Job
from advisor.study.table import RESULTS, Row, Status
from advisor.study.work import WorkerLostError

ATTEMPTS = 3
"""For a job whose workers die. One that raises an error waits for the next invocation."""


class Workers(Protocol):
    @property
    def slots(self) -> int: ...

    def submit(self, job: Job) -> Future[Row]: ...


def outstanding(folder: StudyFolder) -> list[Job]:
    """The unfinished jobs, with the finished ones whose folders they need.

    Those are read again, or made again where they are gone, and checked against their rows.
    """
    wanted = {job for job in folder.rows if not folder.is_done(job)}
    for job in reversed(folder.rows):
        if job in wanted:
            wanted.update(job.needs)
    return [job for job in folder.rows if job in wanted]


class Schedule:
    def __init__(self, folder: StudyFolder, workers: Workers, on_progress: OnProgress) -> None:
        self._folder, self._workers, self._report = folder, workers, on_progress
        self._queue = outstanding(folder)
        self._running: dict[Future[Row], Job] = {}
        self._ready: set[Job] = set()
        self._losses: Counter[Job] = Counter()

    def run(self) -> None:
        while self._queue or self._running:
            while len(self._running) < self._workers.slots and (job := self._next()):
                self._queue.remove(job)
                self._show("Study", str(job.names))
                self._running[self._workers.submit(job)] = job
            for future in wait(self._running, return_when=FIRST_COMPLETED).done:
                self._take(self._running.pop(future), future)

    def _next(self) -> Job | None:
        taken = any(job.exclusive for job in self._running.values())
        free = (job for job in self._queue if not (taken and job.exclusive))
        return next((job for job in free if self._ready.issuperset(job.needs)), None)

    def _take(self, job: Job, future: Future[Row]) -> None:
        try:
            row = future.result()
        except WorkerLostError as error:
            self._losses[job] += 1
            # After a crash, a robot needs somebody to look at it.
            if self._losses[job] < ATTEMPTS and not job.exclusive:
                self._show("Trying again", f"{job.names}: {error}", lasting=True)
                self._queue.insert(0, job)
                return
            row = Row(job.key, job.names, Status.FAILED, cause=str(error))
        known = self._folder.is_done(job)
        if known and row.status is Status.DONE and not row.made_the_same(self._folder.rows[job]):
            cause = (
                "It differs from the one that earlier jobs used, as it can on another kind of "
                f"processor. Restore jobs/{job.folder}, or delete its row from {RESULTS} to "
                "repeat all that rests on it."
            )
            row = replace(row, status=Status.FAILED, cause=cause)
        rows = {} if known else {job: row}
        if row.status is Status.DONE:
            self._ready.add(job)
            if known:  # an older table thus comes to know a policy by its tensors
                rows[job] = replace(self._folder.rows[job], digest=row.digest)
        else:
            rows |= self._blocked(job, f"{job.names} failed. {row.cause}")
        self._folder.record(rows)
        if row.status is not Status.DONE:
            self._show("Failed", f"{job.names}: {row.cause}", lasting=True)
        elif not known:
            done, total = self._counts()
            self._show(f"Done {done:,}/{total:,}", f"{job.names}, {row.seconds:,.0f} s", True)

    def _blocked(self, failed: Job, cause: str) -> dict[Job, Row]:
        """Take whatever rests on `failed` out of the queue."""
        lost = {failed}
        for job in self._queue:
            if not lost.isdisjoint(job.needs):
                lost.add(job)
        self._queue = [job for job in self._queue if job not in lost]
        unfinished = (job for job in lost - {failed} if not self._folder.is_done(job))
        return {job: Row(job.key, job.names, Status.BLOCKED, cause=cause) for job in unfinished}

    def _counts(self) -> tuple[int, int]:
        return sum(map(self._folder.is_done, self._folder.rows)), len(self._folder.rows)

    def _show(self, stage: str, detail: str, lasting: bool = False) -> None:
        self._report(Progress(stage, *self._counts(), detail, lasting))

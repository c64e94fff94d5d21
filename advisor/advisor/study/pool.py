"""Workers on this machine.

Each is a new interpreter that imports only advisor, so the caller needs no `__main__` guard. One
that dies takes no other job with it, which `ProcessPoolExecutor` cannot promise.
"""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import cast

from advisor.study.jobs import Job
from advisor.study.table import Row
from advisor.study.work import WorkerLostError, perform

ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TORCHINDUCTOR_COMPILE_THREADS"),
    "1",
)
_SAVING_SECONDS = 30
_LAST_WORDS = 300


class InProcess:
    """The caller's own thread, where a debugger can follow."""

    slots = 1

    def __init__(self, home: Path) -> None:
        self._home = home

    def submit(self, job: Job) -> Future[Row]:
        future: Future[Row] = Future()
        future.set_result(perform(job, self._home))
        return future


class Pool:
    def __init__(self, home: Path, slots: int) -> None:
        self.slots, self._home = slots, home
        self._threads = ThreadPoolExecutor(slots)
        self._all: list[_Process] = []
        self._idle: list[_Process] = []

    def submit(self, job: Job) -> Future[Row]:
        if self._idle:
            process = self._idle.pop()
        else:
            self._all.append(process := _Process())
        return self._threads.submit(self._run, process, job)

    def close(self) -> None:
        """A job that is under way saves its state first."""
        for process in self._all:
            process.dismiss()
        for process in self._all:
            process.join()
        self._threads.shutdown()
        for process in self._all:
            process.release()

    def _run(self, process: _Process, job: Job) -> Row:
        try:
            row = process.ask(job, self._home)
        except WorkerLostError:
            process.release()  # or a study with many crashes would run out of open files
            raise
        self._idle.append(process)
        return row


@contextmanager
def local_workers(home: Path, count: int) -> Iterator[InProcess | Pool]:
    if not count:
        yield InProcess(home)
        return
    pool = Pool(home, count)
    try:
        yield pool
    finally:
        pool.close()


class _Process:
    def __init__(self) -> None:
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 (`release` closes it)
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-m", "advisor.study.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._output,
            env=os.environ | ONE_THREAD | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # Ctrl-C reaches the study alone, which stops each worker once
        )
        assert self._child.stdin and self._child.stdout
        self._jobs, self._rows = self._child.stdin, self._child.stdout

    def ask(self, job: Job, home: Path) -> Row:
        try:
            self._jobs.write(pickle.dumps((job, home)))
            self._jobs.flush()
            return cast(Row, pickle.load(self._rows))
        except OSError, ValueError, EOFError, pickle.UnpicklingError:
            self.dismiss()
            raise WorkerLostError(self._last_words()) from None

    def dismiss(self) -> None:
        with suppress(OSError):
            self._jobs.close()

    def join(self) -> int:
        try:
            return self._child.wait(_SAVING_SECONDS)
        except subprocess.TimeoutExpired:
            self._child.kill()
            return self._child.wait()

    def release(self) -> None:
        self._rows.close()
        self._output.close()

    def _last_words(self) -> str:
        status = self.join()
        how = (
            f"by a signal ({signal.strsignal(-status)})" if status < 0 else f"with status {status}"
        )
        self._output.seek(max(self._output.seek(0, os.SEEK_END) - _LAST_WORDS, 0))
        words = self._output.read().decode(errors="replace").strip()
        return f"Its worker ended {how}." + (f" Its last output: {words}" if words else "")

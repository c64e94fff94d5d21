"""Workers on a Ray cluster. A job's files travel there and its folder back: no disk is shared."""

import io
import logging
import shutil
import socket
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from advisor.study.jobs import Job
from advisor.study.sources import Source, mirrored
from advisor.study.table import Row
from advisor.study.work import WorkerLostError, perform
from advisor.study.worker import keep_to_one_core
from advisor_rl.errors import InputError, import_extra

_MOST_AT_ONCE = 1_024
_CONNECTING_SECONDS = 10


class Cluster:
    def __init__(self, ray: Any, home: Path, limit: int | None) -> None:
        self._ray, self._home, self._limit = ray, home, limit
        # A process for each job, as a module of the user's is imported from that job's own copy.
        self._remote = ray.remote(num_cpus=1, max_calls=1, max_retries=0)(_perform_remotely)
        self._threads = ThreadPoolExecutor(_MOST_AT_ONCE)
        self._stored: dict[Job | Source, Any] = {}
        self._running: set[Any] = set()

    @property
    def slots(self) -> int:
        """By default one more than the cluster can run, which is what makes it scale up."""
        cores = int(self._ray.cluster_resources().get("CPU", 0))
        return min(self._limit or cores + 1, _MOST_AT_ONCE)

    def submit(self, job: Job) -> Future[Row]:
        for each in job.inputs:
            if each not in self._stored:
                paths = [self._home / each.folder] if isinstance(each, Job) else each.files
                self._stored[each] = self._ray.put(_packed(paths))
        parcels = _packed([self._home / job.folder]), *(self._stored[each] for each in job.inputs)
        remote = self._remote.options(num_gpus=int("cuda" in job.hints.get("device", "")))
        self._running.add(answer := remote.remote(job, self._home, *parcels))
        return self._threads.submit(self._receive, job, answer)

    def close(self) -> None:
        for answer in list(self._running):
            self._ray.cancel(answer, force=True)
        self._threads.shutdown()

    def _receive(self, job: Job, answer: Any) -> Row:
        try:
            row, parcel = self._ray.get(answer)
        except self._ray.exceptions.RayError as error:
            lines = str(getattr(error, "cause", None) or error).strip().splitlines()
            cause = f"{type(error).__name__}: {lines[0] if lines else ''}"
            raise WorkerLostError(f"Ray lost the job ({cause:.300}).") from None
        finally:
            self._running.discard(answer)
        self._home.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._home, prefix=".draft-") as drafts:
            new, folder = Path(drafts, "new"), self._home / job.folder
            _unpack(parcel, new)
            if new.exists():
                if folder.exists():
                    shutil.move(folder, Path(drafts, "old"))
                new.rename(folder)
        return row


@contextmanager
def ray_workers(address: str, home: Path, limit: int | None) -> Iterator[Cluster]:
    """A connection that the caller has made is used, and left open."""
    ray = import_extra("ray", "ray", "--ray")
    with ExitStack() as stack:
        if not ray.is_initialized():
            try:
                _require_listener(address)
                ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
            except (OSError, ValueError, RuntimeError) as error:
                raise InputError(
                    f"No Ray cluster answers at {address} ({error}). Give its head's HOST:PORT."
                ) from error
            stack.callback(ray.shutdown)
        cluster = Cluster(ray, home, limit)
        stack.callback(cluster.close)
        yield cluster


def _require_listener(address: str) -> None:
    """Ray itself would keep trying for minutes, and would start a cluster for some words."""
    if address != "auto":
        parts = urlsplit(address if "://" in address else f"//{address}")
        if not (parts.hostname and parts.port):
            raise ValueError("it names no port")
        socket.create_connection((parts.hostname, parts.port), _CONNECTING_SECONDS).close()


def _perform_remotely(job: Job, home: Path, *parcels: bytes) -> tuple[Row, bytes]:
    keep_to_one_core()
    with tempfile.TemporaryDirectory(prefix="advisor-") as scratch:
        root = Path(scratch)
        for parcel in parcels:
            _unpack(parcel, root)
        row, folder = perform(job, home, root), mirrored(home, root) / job.folder
        return row, _packed([folder], folder)


def _packed(paths: Iterable[Path], base: Path | None = None) -> bytes:
    """Files and folders, named from `base` or else from the top of their disk."""
    parcel = io.BytesIO()
    with zipfile.ZipFile(parcel, "w", strict_timestamps=False) as archive:
        for file in sorted({file for path in paths for file in (path, *path.rglob("*"))}):
            if file.is_file():
                archive.write(file, file.relative_to(base or file.anchor))
    return parcel.getvalue()


def _unpack(parcel: bytes, folder: Path) -> None:
    with zipfile.ZipFile(io.BytesIO(parcel)) as archive:
        archive.extractall(folder)

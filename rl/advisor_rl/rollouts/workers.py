"""Forked processes that each hold an object and call its methods when asked.

A fork needs no `__main__` guard and no pickled factory, and sees the user's modules as they are
now, changed settings included.
"""

import gc
import math
import multiprocessing
import os
import pickle
import signal
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from advisor_rl.errors import AdvisorError, EnvError

Opener = Callable[[], AbstractContextManager[Any]]

_MOST_CORES = 64
_CLOSING_SECONDS = 2.0
_FIX = "Pass --parallel-envs 1 to play every episode in the main process."


def usable_cores() -> int:
    """How many processes may run at once. Only Linux forks safely, and a daemon may not fork."""
    if sys.platform != "linux" or multiprocessing.current_process().daemon:
        return 1
    cores = min(len(os.sched_getaffinity(0)), _MOST_CORES)
    with suppress(OSError, ValueError):  # a container's quota, where there is one
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, math.ceil(quota / period))
    return cores


class Workers:
    """They start when first needed, and end on `close`, on any error, or with their parent."""

    def __init__(self) -> None:
        self._processes: list[Any] = []
        self._pipes: list[Connection] = []
        self._unusable = False

    def __len__(self) -> int:
        return len(self._pipes)

    def start(self, count: int, opener: Opener, patience: float) -> bool:
        """Whether there are now `count` workers, each holding what `opener` gave it.

        Some libraries fail or hang after a fork. If one does, no worker is ever tried again.
        """
        running = len(self)
        if not self._unusable:
            try:
                with self._killed_on_error():
                    for _ in range(running, count):
                        self._fork(opener)
                    for pipe in self._pipes[running:]:
                        if not pipe.poll(patience):
                            raise TimeoutError
                        _receive(pipe)
            except OSError, AdvisorError:
                self._unusable = True
        return not self._unusable

    @contextmanager
    def calling(self, method: str, arguments: Sequence[tuple]) -> Iterator[list[Any]]:
        """Call the first workers while the body runs. On exit the list holds their answers."""
        pipes, answers = self._pipes[: len(arguments)], list[Any]()
        with self._killed_on_error():
            for pipe, each in zip(pipes, arguments, strict=True):
                _send(pipe, (method, each))
            yield answers
            answers.extend(map(_receive, pipes))

    def close(self) -> None:
        try:
            for pipe in self._pipes:
                _send(pipe, None)
            for process in self._processes:
                process.join(_CLOSING_SECONDS)
        finally:
            self._kill()

    def _fork(self, opener: Opener) -> None:
        context = multiprocessing.get_context("fork")
        ours, theirs = context.Pipe()
        self._pipes.append(ours)
        process = context.Process(target=_serve, args=(opener, theirs, self._pipes), daemon=True)
        # The worker inherits the mask, so Ctrl-C reaches only this process, which then ends it.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            with theirs, warnings.catch_warnings(action="ignore"):  # of forking beside threads
                process.start()
                self._processes.append(process)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    @contextmanager
    def _killed_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self._kill()
            raise

    def _kill(self) -> None:
        for process in self._processes:
            process.kill()
            process.join()
        for pipe in self._pipes:
            pipe.close()
        self._processes, self._pipes = [], []


def _serve(opener: Opener, pipe: Connection, parents_ends: Sequence[Connection]) -> None:
    gc.freeze()  # collecting would copy the parent's pages, and finalise what the parent owns
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    for end in parents_ends:  # or the parent's death would not end the pipe
        end.close()
    try:
        with opener() as held:
            _send(pipe, None)
            while request := pickle.loads(pipe.recv_bytes()):
                method, arguments = request
                _send(pipe, getattr(held, method)(*arguments))
    except AdvisorError as error:
        _send(pipe, error)
    except BaseException as error:
        _send(pipe, EnvError(f"A rollout worker failed ({type(error).__name__}: {error}). {_FIX}"))


def _send(pipe: Connection, message: Any) -> None:
    """With plain pickle, since the pipe's own would move tensors into shared memory."""
    with suppress(OSError):  # that the other end has gone shows on receiving
        pipe.send_bytes(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))


def _receive(pipe: Connection) -> Any:
    try:
        answer = pickle.loads(pipe.recv_bytes())
    except (EOFError, ConnectionError) as error:
        raise EnvError(
            f"A rollout worker died: the environment crashed or memory ran out. {_FIX}"
        ) from error
    if isinstance(answer, AdvisorError):
        raise answer
    return answer

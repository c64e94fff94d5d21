"""The program of a local worker: jobs come on standard input, and rows go to standard output."""

import multiprocessing
import os
import pickle
import queue
import signal
import threading
from typing import Any, BinaryIO


def keep_to_one_core() -> None:
    """A daemon's rollouts are not spread over processes, nor grouped by the number of cores."""
    multiprocessing.current_process().daemon = True


def main() -> None:
    jobs, rows = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # environments print
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    keep_to_one_core()
    from advisor.study.work import perform

    inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(jobs, inbox), daemon=True).start()
    while True:
        rows.write(pickle.dumps(perform(*inbox.get())))
        rows.flush()


def _listen(jobs: BinaryIO, inbox: queue.SimpleQueue[Any]) -> None:
    """The pipe closes when the study ends, however it ends. On SIGTERM a run saves and stops."""
    try:
        while True:
            inbox.put(pickle.load(jobs))
    finally:
        os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    main()

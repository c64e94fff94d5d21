"""Ctrl-C and SIGTERM as exceptions that never land in the middle of an update or a save."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_DEFAULTS: dict[int, Any] = {
    signal.SIGINT: signal.default_int_handler,
    signal.SIGTERM: signal.SIG_DFL,
}


class Interrupts:
    """Inside `with interrupts:`, a signal waits for the block to end. A second one does not."""

    def __init__(self) -> None:
        self._main = threading.main_thread().ident
        self._depth = 0
        self._waiting: BaseException | None = None

    @contextmanager
    def handled(self) -> Iterator[None]:
        """A program that has its own handler keeps it. SIGTERM becomes `SystemExit(143)`."""
        ours = [number for number, usual in _DEFAULTS.items() if signal.getsignal(number) == usual]
        if threading.get_ident() != self._main:
            ours = []
        try:
            for number in ours:
                signal.signal(number, self._receive)
            yield
        finally:
            for number in ours:
                signal.signal(number, _DEFAULTS[number])

    def __enter__(self) -> None:
        if threading.get_ident() == self._main:
            self._depth += 1

    def __exit__(self, *error: Any) -> None:
        if threading.get_ident() == self._main:
            self._depth -= 1
            if not self._depth and self._waiting is not None:
                waiting, self._waiting = self._waiting, None
                raise waiting

    def _receive(self, number: int, frame: Any) -> None:
        stop = KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number)
        if self._depth and self._waiting is None:
            self._waiting = stop
            return
        self._waiting = None
        raise stop

"""Timing processes that take turns, so that a machine whose speed drifts slows them alike.

A side is a process group that logs as a run folder's metrics.jsonl does. Its clock runs only
while it does, and each line is stamped with that clock when it appears.
"""

import json
import os
import signal
import statistics
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from benchmarks.speed.commands import read_json

TURN = 0.5
POLL = 0.005

EVALUATE_EVERY = 5_000
"""What a run of 100,000 steps has by default."""


@dataclass(frozen=True)
class Job:
    command: tuple
    """It is given `--out FOLDER` as well."""
    timed_from: int = 1
    """The step by which it has warmed up and compiled."""
    last_step: int | None = None
    evaluates: bool = False
    environment: dict = field(default_factory=dict)


class Line(NamedTuple):
    clock: float
    event: str
    step: int


class Side:
    def __init__(self, job, folder):
        self.job, self.out, self._errors = job, folder / "out", folder / "errors"
        self.clock, self.lines = 0.0, []
        """The lines start at the first timed step."""
        self.process, self._read, self._polled = None, 0, 0.0

    def resume(self):
        self._polled = time.perf_counter()
        if self.process:
            self.signal(signal.SIGCONT)
            return
        with self._errors.open("w") as errors:
            self.process = subprocess.Popen(
                [str(word) for word in (*self.job.command, "--out", self.out)],
                env=os.environ | self.job.environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                process_group=0,
            )

    def signal(self, number):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def poll(self):
        now = time.perf_counter()
        self.clock, self._polled = self.clock + now - self._polled, now
        if self.process.poll():
            raise RuntimeError(f"{self.process.args} failed:\n{self._errors.read_text()[-2000:]}")
        with suppress(FileNotFoundError), (self.out / "metrics.jsonl").open("rb") as log:
            log.seek(self._read)
            for text in (text for text in log if text.endswith(b"\n")):
                self._read += len(text)
                entry = json.loads(text)
                line = Line(self.clock, entry["event"], entry["step"])
                if self.lines or (line.event == "update" and line.step >= self.job.timed_from):
                    self.lines.append(line)

    def close(self):
        if self.process:
            self.signal(signal.SIGKILL)
            self.process.wait()

    @property
    def exited(self):
        return self.process is not None and self.process.returncode is not None

    @property
    def settings(self):
        return read_json(self.out / "settings.json")

    @property
    def startup(self):
        return self.lines[0].clock

    @property
    def evaluations(self):
        """Each one's seconds. It follows the line of the same step's update."""
        return [b.clock - a.clock for a, b in pairwise(self.lines) if b.event == "evaluation"]

    @property
    def training(self):
        """Steps and seconds, from the first timed step to the last logged, less evaluations."""
        steps = seconds = spent = 0
        for a, b in pairwise(self.lines):
            spent += 0 if b.event == "evaluation" else b.clock - a.clock
            if b.event == "update":
                steps, seconds = b.step - self.lines[0].step, spent
        return steps, seconds

    @property
    def rate(self):
        """Steps per second, with an evaluation for every `EVALUATE_EVERY` of them."""
        steps, seconds = self.training
        evaluation = statistics.mean(self.evaluations) if self.job.evaluates else 0
        return 1 / (seconds / steps + evaluation / EVALUATE_EVERY)

    def has_shown(self, seconds):
        return self.training[1] > seconds and (self.evaluations or not self.job.evaluates)

    @property
    def has_finished(self):
        """Whether it has logged all that can be timed."""
        last = "evaluation" if self.job.evaluates else "update", self.job.last_step
        return self.exited or any(line[1:] == last for line in self.lines[-3:])


@contextmanager
def opened(jobs):
    """A side for each named job. None has begun, and none outlives the block."""
    with ExitStack() as stack:
        for number in signal.SIGTERM, signal.SIGHUP:  # they then unwind, as Ctrl-C does
            stack.callback(signal.signal, number, signal.signal(number, signal.default_int_handler))
        sides = {}
        for name, job in jobs.items():
            sides[name] = Side(job, Path(stack.enter_context(tempfile.TemporaryDirectory())))
            stack.callback(sides[name].close)
        yield sides


def run_until(sides, enough, poll=POLL):
    """Run these sides at once, and stop each when `enough(side)`."""
    running = [side for side in sides if not side.exited]
    for side in running:
        side.resume()
    while running:
        time.sleep(poll)
        for side in list(running):
            side.poll()
            if side.exited or enough(side):
                side.signal(signal.SIGSTOP)
                running.remove(side)


def take_turn(side):
    end = side.clock + TURN
    run_until([side], lambda side: side.clock >= end)


@contextmanager
def race(jobs, seconds, *, start_together=False):
    """The sides, once each has started up and all have trained in turns for `seconds` or more."""
    with opened(jobs) as named:
        sides = list(named.values())
        for group in [sides] if start_together else [[side] for side in sides]:
            run_until(group, lambda side: side.lines)
        while not all(side.has_finished or side.has_shown(seconds) for side in sides):
            for side in sides:
                if not side.has_finished:
                    take_turn(side)
        yield named

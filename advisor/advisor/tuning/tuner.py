"""The object that a control loop talks to, be it a robot's or our own."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np
import torch

from advisor.interrupts import Interrupts
from advisor.runs import Run
from advisor.tuning.course import Course
from advisor.tuning.curve import Trial
from advisor.tuning.ports import SinglePort, TensorPort
from advisor_rl.checkpoints import Checkpoint
from advisor_rl.data import Transitions
from advisor_rl.errors import AdvisorError, InputError
from advisor_rl.rollouts import Episode, Stream, episode_seeds, returns_of, steps_of

_OVERDUE = 1.5
"""A save waits this many of its intervals for an episode to end."""

_OVER = "The episode is over. End it when observe returns True, and ask episodes() for the next."
_LEFT = "This tuner is closed. Use its result, or go on with advisor.reopen_tuner."


class Turn(NamedTuple):
    """One episode for the loop to play."""

    seed: int
    """For `reset`, where the environment takes one."""
    evaluation: bool
    """Whether it scores a policy. `act` then does not explore, and nothing is learned."""


class Tuner:
    """Fine-tuning inside your own loop. `advisor.open_tuner` makes one.

    One thread acts, observes and goes through `episodes`. Any thread may update.
    """

    def __init__(
        self,
        course: Course,
        *,
        play: Callable[[Trial], list[Episode]] | None = None,
        interleave: bool = False,
        tensors: bool = False,
    ) -> None:
        """With `play` it evaluates by itself: between episodes, or with `interleave` when due."""
        self._course, self._play, self._interleave = course, play, interleave
        self._learner, self._standing, self._origin = course.learner, course.standing, course.origin
        self._port = TensorPort() if tensors else SinglePort(course.origin)
        recipe = self._learner.recipe
        self._random_steps = recipe.warmup_steps if recipe.restarts else 0
        self._inbox: deque[Transitions] = deque()
        self._lock, self.interrupts = threading.RLock(), Interrupts()
        self._observed, self._age = self._learner.replay.added, len(self._standing.trail)
        self._trial: Trial | None = None
        self._total = 0.0
        self._halted = course.trained  # whether the next step must wait for a new turn
        self._closed = False  # whether the run is over, or its folder is no longer held
        self._failure: BaseException | None = None
        self.result: Run | None = None
        """Set when `episodes` has run out."""

    @property
    def steps(self) -> int:
        """Those of the environment so far, with the evaluations'."""
        return self._observed + self._course.curve.steps_spent + self._age * bool(self._trial)

    @property
    def policy(self) -> Checkpoint:
        """A copy of the policy as it is now."""
        with self._lock:
            return self._origin.described(self._learner.checkpoint())

    def act(self, observation: Any) -> Any:
        """The action to take, within its bounds. It never waits for an update."""
        self._require_running()
        rows = self._port.rows(observation, self._age)
        if self._trial is not None:
            return self._port.action(self._trial.policy(rows))
        uniform = self._observed < self._random_steps
        return self._port.action(self._learner.act(rows, uniform=uniform))

    def observe(
        self,
        observation: Any,
        action: Any,
        reward: Any,
        next_observation: Any,
        terminated: Any,
        truncated: Any = False,
    ) -> bool:
        """Record a step, with the action that was really taken. True means: end the episode.

        It never waits for an update. A time limit or an operator's stop is `truncated`.
        """
        self._require_running()
        given = observation, action, reward, next_observation, terminated, truncated
        step = self._port.step(self._age, *given)
        single = isinstance(step.lasts, np.ndarray)
        ended = bool(step.lasts[0]) if single else self._standing.evaluation_due  # type: ignore[index]
        with self.interrupts:
            self._age += 1
            if self._trial is not None:
                self._total += float(step.rewards[0])
                self._halted = ended  # `episodes` scores it, as that waits for the lock and disk
                return ended
            self._inbox.append(step)
            self._observed += self._origin.slots
            if ended and single:
                self._age = 0
            self._halted = bool(self._standing.stopped) or self._observed >= self._course.allowance
        return ended or self._halted

    def update(self, seconds: float | None = None) -> int:
        """Learn from all that has been observed, or for about so long. Gives the updates made."""
        deadline, made = math.inf if seconds is None else time.perf_counter() + seconds, 0
        with self._lock, torch.inference_mode(False):
            if self._closed:
                return 0
            while self._step():
                made += 1
                self._save_after(_OVERDUE)
                if time.perf_counter() >= deadline:
                    return made
            if self._interleave and self._standing.evaluation_due and not self._course.trained:
                self._next_trial()
            self._save_after(_OVERDUE)
        return made

    def episodes(self, *, continuing: bool = False) -> Iterator[Turn]:
        """Each episode that the run needs, until it has delivered its `result`.

        Between two of them it catches up on updates, and saves. With `continuing`, the first is
        the one that was under way when the run was saved.
        """
        course = self._course
        while self.result is None:
            with self._lock, torch.inference_mode(False):
                self._raise_failure()
                if self._closed:
                    raise InputError(_LEFT)
                self.update()
                if not continuing or course.trained:
                    self._abandon_episode()
                    self._trial = self._next_trial()
                if course.curve.delivered_return is not None:
                    with self.interrupts:
                        self.result = course.finish()
                        self._closed = self._halted = True
                    return
                self._save_after(1)
            continuing, self._halted, trial = False, False, self._trial
            stream = trial.stream if trial else Stream.TRAINING
            number = len(self._standing.played) if trial else self._standing.episodes
            yield Turn(episode_seeds(self._origin.seed, stream, 1, number)[0], trial is not None)

    @contextmanager
    def updating(self) -> Iterator[None]:
        """Update in a thread meanwhile. If that fails, the next `act` raises the cause."""
        leaving = threading.Event()

        def keep_updating() -> None:
            try:
                while not leaving.is_set():
                    if not self.update(seconds=0.05):
                        leaving.wait(0.002)
            except BaseException as error:
                self._failure = error

        thread = threading.Thread(target=keep_updating, name="advisor-updates", daemon=True)
        thread.start()
        try:
            yield
        finally:
            leaving.set()
            thread.join()
        self._raise_failure()

    def stop(self) -> None:
        """End training early. `episodes` then goes on to choose the policy to deliver."""
        if not self._course.trained:
            self._standing.stopped = "caller"

    @contextmanager
    def guarded(self, how_to_resume: str) -> Iterator[Tuner]:
        """However the block ends, a run that is unfinished is left ready to go on."""
        with self.interrupts.handled():
            try:
                yield self
            except BaseException as error:
                with suppress(AdvisorError, OSError):  # the last save then stands
                    self._suspend()
                if self.result is None:
                    error.add_note(how_to_resume)
                raise
            self._suspend()

    def _suspend(self) -> None:
        course = self._course
        with self._lock, self.interrupts:
            whole, self._closed, self._halted = self._halted, True, True
            if self.result is None and not course.torn and course.folder.read("summary") is None:
                self._drain()
                if whole:
                    self._end_evaluation()
                elif self._trial is not None:  # half an episode scores nothing, but was paid for
                    course.curve.steps_spent += self._age
                    self._trial, self._age = None, 0
                course.save()
                course.folder.keep("last", self.policy)

    def _step(self) -> bool:
        with self.interrupts:
            self._drain()
            return self._course.work()

    def _drain(self) -> None:
        while self._inbox:
            self._course.take(self._inbox.popleft())

    def _save_after(self, intervals: float) -> None:
        if self._course.folder.unsaved_seconds >= intervals * self._origin.plan.save_every:
            with self.interrupts:
                self._drain()
                self._course.save()

    def _next_trial(self) -> Trial | None:
        """The trial that the loop must play, after those that `play` can."""
        while (trial := self._course.trial()) and self._play:
            played = self._play(trial)
            with self.interrupts:
                self._course.record(trial, returns_of(played).tolist(), steps_of(played))
        return trial

    def _end_evaluation(self) -> None:
        trial, total, steps = self._trial, self._total, self._age
        self._trial, self._total, self._age = None, 0.0, 0
        if trial is not None and steps:
            self._course.record(trial, [total], steps)

    def _abandon_episode(self) -> None:
        """The loop has left an episode that had not ended, or a resumed run cannot retrace one."""
        with self.interrupts:
            if self._trial is not None:
                self._end_evaluation()
            elif self._age or isinstance(self._port, TensorPort):
                self._course.cut()
                self._age = 0

    def _require_running(self) -> None:
        self._raise_failure()
        if self._halted:
            raise InputError(_LEFT if self._closed else _OVER)

    def _raise_failure(self) -> None:
        if self._failure is not None:
            raise self._failure

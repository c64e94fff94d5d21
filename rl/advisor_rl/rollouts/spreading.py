"""Using every core for episodes on the host.

Which episodes share a call of the policy decides how its actions round, so the groups are fixed
beforehand. Timing decides only where a group is played, which changes no result.

There are two ways to share the work. *Dealing* sends the policy to the workers, and each plays
whole groups. In *lockstep* the policy stays here, and each worker steps some slots of every group.
"""

import math
import sys
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from advisor_rl.envs import Batch, Step, Task, registry
from advisor_rl.envs.direct import MujocoBatch
from advisor_rl.envs.trial import Trial, trace, trial_of
from advisor_rl.errors import EnvError
from advisor_rl.layout import Layout
from advisor_rl.policy import Policy
from advisor_rl.rollouts import host
from advisor_rl.rollouts.episodes import Episode
from advisor_rl.rollouts.workers import Workers, usable_cores

Groups = Sequence[Sequence[int]]

# Seconds, to the nearest factor of two.
_POLICY_CALL = 1.5e-4
_EXCHANGE = 2.5e-4
"""For one step's actions to reach a worker and its answer to come back."""
_FORK = 0.03
_USUAL_LENGTH = 1_000


def play(
    policy: Policy, task: Task, groups: Groups, route: str, *, portable: bool, may_deal: bool
) -> Iterator[Episode]:
    """The episodes of `groups`, in order. `portable` is for a policy that is our network."""
    station, size = _Station(task), len(groups[0])
    workers = task.pool.once("workers", partial(_workers_for, task))
    count, dealing = _plan(task, groups, route, len(workers), may_deal=may_deal)
    with ExitStack() as stack:
        if portable or count > 1:
            stack.enter_context(_one_thread())
        # A worker keeps alive every page that this process goes on to change or to free.
        if count > 1 and _build_seconds(task) < _FORK:
            stack.callback(workers.close)
        if count > 1 and not _start(workers, count - 1, task, size if dealing else 1, route):
            count = 1
        if count > 1 and not dealing:
            envs = _Lockstep(station, workers, count, size, route)
            for seeds in groups:
                yield from host.play(policy, envs, seeds, route)
            return
        ours, *theirs = (groups[share] for share in _shares(len(groups), count))
        jobs = [(task.horizon, task.layout, route, policy, share) for share in theirs]
        with workers.calling("play", jobs) as answers:
            station.open(task.horizon, task.layout, route, size)
            for seeds in ours:
                yield from host.play(policy, station.envs, seeds, route)
        for episodes in answers:
            yield from episodes


def _plan(
    task: Task, groups: Groups, route: str, running: int, *, may_deal: bool
) -> tuple[int, bool]:
    """The number of processes that is quickest by estimate, and whether they get whole groups."""
    cores, size = usable_cores(), len(groups[0])
    copies = route == "mujoco" or task.pool.copyable
    if cores == 1 or not copies or (size == 1 and not may_deal) or not (trial := trial_of(task)):
        return 1, False
    length = min(task.horizon, _USUAL_LENGTH)
    step = trial.step_seconds / (2 if route == "mujoco" else 1)
    build = _build_seconds(task)

    def seconds(count: int, dealing: bool) -> float:
        slots = size if dealing else math.ceil(size / count)
        rounds = math.ceil(len(groups) / count) if dealing else len(groups)
        exchanges = 0 if dealing or count == 1 else _EXCHANGE * (1 + count / 8)
        starting = max(count - 1 - running, 0)
        setup = _FORK * starting + (build * (slots + 1) if starting else 0)
        return setup + rounds * length * (slots * step + _POLICY_CALL + exchanges)

    plans = [(count, False) for count in range(1, min(cores, size) + 1)]
    # Dealing multiplies the copies, and one that is slow to build tends to be large.
    if may_deal and build < _FORK:
        plans += [(count, True) for count in range(2, min(cores, len(groups)) + 1)]
    return min(plans, key=lambda plan: seconds(*plan))


def _shares(items: int, count: int) -> list[slice]:
    """Consecutive and even. The first is the main process's, and never the smaller."""
    return [slice(*ends) for ends in pairwise(-(-items * i // count) for i in range(count + 1))]


class _Station:
    """One process's slots. The main process has some too, so that checks find used copies there."""

    envs: Batch

    def __init__(self, task: Task) -> None:
        self.task = task

    def open(self, horizon: int, layout: Layout, route: str, size: int) -> None:
        task = replace(self.task, horizon=horizon, layout=layout)
        self.envs = MujocoBatch(task, size) if route == "mujoco" else task.batch(size)

    def play(
        self, horizon: int, layout: Layout, route: str, policy: Policy, groups: Groups
    ) -> list[Episode]:
        self.open(horizon, layout, route, len(groups[0]))
        return [each for seeds in groups for each in host.play(policy, self.envs, seeds, route)]

    def reset(self, seeds: Sequence[int]) -> np.ndarray | None:
        return self.envs.reset(seeds) if len(seeds) else None

    def step(self, actions: np.ndarray, slots: Sequence[int]) -> Step | None:
        return self.envs.step(actions, slots) if slots else None


class _Lockstep:
    """A `Batch` whose slots lie in several processes, for a policy that stays in this one."""

    def __init__(
        self, station: _Station, workers: Workers, count: int, size: int, route: str
    ) -> None:
        self.task, self._station, self._workers = station.task, station, workers
        self._shares = _shares(size, count)
        horizon, layout = self.task.horizon, self.task.layout
        self._call("open", [(horizon, layout, route, s.stop - s.start) for s in self._shares])

    def reset(self, seeds: Sequence[int]) -> np.ndarray:
        return np.concatenate(self._call("reset", [(seeds[share],) for share in self._shares]))

    def step(self, actions: np.ndarray, slots: Sequence[int] = (0,)) -> Step:
        jobs = []
        for share in self._shares:
            rows = slice(bisect_left(slots, share.start), bisect_left(slots, share.stop))
            jobs.append((actions[rows], [slot - share.start for slot in slots[rows]]))
        return Step(*map(np.concatenate, zip(*self._call("step", jobs), strict=True)))

    def _call(self, method: str, arguments: Sequence[tuple]) -> list:
        with self._workers.calling(method, arguments[1:]) as answers:
            own = getattr(self._station, method)(*arguments[0])
        return [answer for answer in (own, *answers) if answer is not None]


def _workers_for(task: Task) -> Workers:
    """None is running yet. They end with the task at the latest."""
    workers = Workers()
    task.pool.cleanup.callback(workers.close)
    return workers


def _inherited(task: Task) -> bool:
    """Gymnasium's own copies survive a fork. Others may hold threads, sockets or a GPU."""
    env = task.pool.shared(1)[0]
    return registry.is_simulator(env) and env.render_mode is None


def _build_seconds(task: Task) -> float:
    """For a worker to get one copy."""
    trial = trial_of(task)
    return 0.0 if trial is None or _inherited(task) else trial.build_seconds


def _start(workers: Workers, count: int, task: Task, size: int, route: str) -> bool:
    trial = trial_of(task)
    assert trial is not None
    if route == "gymnasium" and _inherited(task):
        task.pool.shared(size)  # built once here, their models take no memory in a worker
    return workers.start(count, partial(_in_worker, task, trial), 5 + 10 * trial.seconds)


@contextmanager
def _in_worker(task: Task, trial: Trial) -> Iterator[_Station]:
    np.random.seed()  # noqa: NPY002 (or every worker would draw the same numbers)
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
    with ExitStack() as cleanup:
        task.pool.cleanup = cleanup
        if not _inherited(task):
            task = replace(task, pool=task.pool.rebuilt(cleanup))
            if not trial.matches(trace(task, task.pool.shared(1)[0])):
                raise EnvError(f"{task.name} behaves differently in a worker.")
        yield _Station(task)


@contextmanager
def _one_thread() -> Iterator[None]:
    """Idle torch threads spin on the cores that the physics needs, and hang in a forked process."""
    with ExitStack() as restore:
        if (torch := sys.modules.get("torch")) and torch.get_num_threads() > 1:
            restore.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        yield

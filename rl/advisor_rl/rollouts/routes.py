"""Choosing what plays the episodes, and which of them are played together."""

import importlib.util
import math
from collections.abc import Callable, Generator, Sequence
from contextlib import closing

from advisor_rl.envs import Task
from advisor_rl.envs.direct import formulas_of
from advisor_rl.errors import InputError
from advisor_rl.policy import Policy, StatefulPolicy
from advisor_rl.rollouts import spreading
from advisor_rl.rollouts.abilities import PortablePolicy, TensorPolicy
from advisor_rl.rollouts.episodes import Episode
from advisor_rl.rollouts.workers import usable_cores

_COPIES = 10
_MUJOCO_GROUP = 5, 64
_WARP_GROUP = 4_096
_WARP_EPISODES_PER_CORE = 100
"""From where a GPU is quicker than the cores: an estimate from kernel launches, never measured."""


def roll_out(
    policy: Policy,
    task: Task,
    seeds: Sequence[int],
    *,
    parallel: int | None = None,
    on_episode: Callable[[Episode], None] | None = None,
) -> list[Episode]:
    """One episode a seed, in the seeds' order. Every episode that starts is played to its end.

    `parallel` is the most that are played at once. None leaves that to the route.
    """
    episodes = []
    with closing(_episodes(policy, task, list(seeds), parallel)) as played:
        for episode in played:
            episodes.append(episode)
            if on_episode is not None:
                on_episode(episode)
    return episodes


def choose_route(policy: Policy, task: Task, episodes: int) -> str:
    """It rests on no timing, so that the same call always takes the same route."""
    require_route(task)
    if task.tensor_device is not None:
        return "tensor"
    if task.route != "auto":
        return task.route
    if (formulas := formulas_of(task)) is None:
        return "gymnasium"
    gpu = task.device != "cpu" and importlib.util.find_spec("mujoco_warp") is not None
    many = episodes >= _WARP_EPISODES_PER_CORE * usable_cores()
    fits = isinstance(policy, TensorPolicy) and formulas.suits_warp
    return "warp" if gpu and many and fits else "mujoco"


def require_route(task: Task) -> None:
    """Refuse a route that was asked for and cannot play the task."""
    if task.route == "auto":
        return
    if task.tensor_device is not None:
        raise InputError(f"{task.name} is a tensor environment. Leave out --route.")
    if task.route != "gymnasium" and formulas_of(task) is None:
        raise InputError(
            f"--route {task.route} plays only Gymnasium's own MuJoCo locomotion tasks, without "
            f"wrappers, and {task.name} as built here is not one. Leave out --route."
        )


def _episodes(
    policy: Policy, task: Task, seeds: list[int], parallel: int | None
) -> Generator[Episode, None, None]:
    if not seeds:
        return
    if isinstance(policy, StatefulPolicy):
        parallel = 1
    route = choose_route(policy, task, min(len(seeds), parallel or len(seeds)))
    if route in ("tensor", "warp"):
        yield from _on_device(policy, task, seeds, parallel, route)
        return
    portable = policy.portable() if isinstance(policy, PortablePolicy) else None
    size = parallel or _group_size(route, len(seeds), portable=portable is not None)
    if route == "gymnasium" and len(task.pool.shared(min(size, len(seeds), 2))) == 1:
        size = 1
    groups = _grouped(seeds, size)
    dealt = portable is not None and parallel is None and len(groups) > 1
    yield from spreading.play(
        portable or policy, task, groups, route, portable=portable is not None, dealt=dealt
    )


def _group_size(route: str, episodes: int, *, portable: bool) -> int:
    cores, (least, most) = usable_cores(), _MUJOCO_GROUP
    if route == "gymnasium":
        return max(_COPIES, cores)
    if not portable:
        return 2 * most
    return max(least, math.ceil(episodes / cores / math.ceil(episodes / cores / most)))


def _on_device(
    policy: Policy, task: Task, seeds: list[int], parallel: int | None, route: str
) -> Generator[Episode, None, None]:
    from advisor_rl.envs.tensors import TensorBatch
    from advisor_rl.envs.warp import WarpBatch
    from advisor_rl.rollouts import device

    worlds = min(len(seeds), parallel or _WARP_GROUP)
    envs = WarpBatch(task, worlds) if route == "warp" else TensorBatch(task)
    for group in _grouped(seeds, 1 if isinstance(policy, StatefulPolicy) else len(envs)):
        episodes = device.play(policy, envs, group, route)
        if isinstance(envs, WarpBatch):
            envs.require_every_contact()
        yield from episodes


def _grouped(seeds: list[int], size: int) -> list[list[int]]:
    return [seeds[start : start + size] for start in range(0, len(seeds), size)]

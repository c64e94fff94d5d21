"""Choosing what plays the episodes, and which of them are played together."""

import importlib.util
import math
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from typing import TYPE_CHECKING

from advisor_rl.envs import Task, registry, tensor_traits
from advisor_rl.envs.direct import formulas_of
from advisor_rl.errors import InputError
from advisor_rl.policy import Policy, StatefulPolicy
from advisor_rl.rollouts import spreading
from advisor_rl.rollouts.abilities import PortablePolicy, TensorPolicy
from advisor_rl.rollouts.episodes import Episode
from advisor_rl.rollouts.workers import usable_cores

if TYPE_CHECKING:
    from advisor_rl.rollouts.device import DeviceBatch

_COPIES = 10
_SMALLEST_MUJOCO_GROUP, _LARGEST_GROUP = 2, 64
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


def in_whole_resets(policy: Policy, task: Task, episodes: int) -> int:
    """As many episodes as cost the same: a tensor environment plays all its slots in any case."""
    if task.tensor_device is None or isinstance(policy, StatefulPolicy):
        return episodes
    slots = tensor_traits.slot_count(task.pool.shared(1)[0])
    return slots * math.ceil(episodes / slots)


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
    network = isinstance(policy, TensorPolicy) and isinstance(policy, PortablePolicy)
    return "warp" if gpu and many and network and formulas.suits_warp else "mujoco"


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
) -> Generator[Episode]:
    if not seeds:
        return
    if isinstance(policy, StatefulPolicy):
        parallel = 1
    route = choose_route(policy, task, min(len(seeds), parallel or len(seeds)))
    if route in ("tensor", "warp"):
        if envs := _device_batch(task, min(len(seeds), parallel or _WARP_GROUP)):
            yield from _on_device(policy, envs, seeds, route)
            return
        route = "mujoco"
    portable = policy.portable() if isinstance(policy, PortablePolicy) else None
    size = parallel or _group_size(task, route, len(seeds), portable=portable is not None)
    if route == "gymnasium" and len(task.pool.shared(min(size, len(seeds), 2))) == 1:
        size = 1
    groups = _grouped(seeds, size)
    may_deal = portable is not None and parallel is None and len(groups) > 1
    yield from spreading.play(
        portable or policy, task, groups, route, portable=portable is not None, may_deal=may_deal
    )


def _group_size(task: Task, route: str, episodes: int, *, portable: bool) -> int:
    """Large groups spread the cost of a call of the policy, but each slot is a copy."""
    cores = usable_cores()
    if route == "gymnasium" and not registry.is_light(task.pool.shared(1)[0]):
        return max(_COPIES, cores)
    if not portable:
        return 2 * _LARGEST_GROUP
    each = episodes / cores
    least = _SMALLEST_MUJOCO_GROUP if route == "mujoco" else _COPIES
    return max(least, math.ceil(each / math.ceil(each / _LARGEST_GROUP)))


def _device_batch(task: Task, worlds: int) -> DeviceBatch | None:
    """None where Warp was not asked for and turns out not to work."""
    from advisor_rl.envs.tensors import TensorBatch
    from advisor_rl.envs.warp import WarpBatch

    if task.tensor_device is not None:
        return TensorBatch(task)
    try:
        return WarpBatch(task, worlds)
    except InputError:
        if task.route == "warp":
            raise
        return None


def _on_device(
    policy: Policy, envs: DeviceBatch, seeds: list[int], route: str
) -> Iterator[Episode]:
    from advisor_rl.envs.warp import WarpBatch
    from advisor_rl.rollouts import device

    for group in _grouped(seeds, 1 if isinstance(policy, StatefulPolicy) else len(envs)):
        episodes = device.play(policy, envs, group, route)
        if isinstance(envs, WarpBatch):
            envs.require_every_contact()
        yield from episodes


def _grouped(seeds: list[int], size: int) -> list[list[int]]:
    return [seeds[start : start + size] for start in range(0, len(seeds), size)]

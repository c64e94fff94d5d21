"""Playing a group of episodes whose physics gives tensors, without a copy to the host each step."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from advisor_rl.envs import Step, Task
from advisor_rl.envs.batch import require_finite
from advisor_rl.errors import AdvisorError
from advisor_rl.policy import Policy, StatefulPolicy
from advisor_rl.rollouts import host
from advisor_rl.rollouts.abilities import TensorPolicy
from advisor_rl.rollouts.episodes import Episode

CHECK_EVERY = 50
"""Steps between two looks at whether every episode has ended, in a simulator."""


class DeviceBatch(Protocol):
    task: Task
    device: torch.device

    def __len__(self) -> int: ...

    def reset(self, seeds: Sequence[int]) -> Tensor: ...

    def step(self, actions: Tensor) -> Step: ...


@torch.no_grad()
def play(policy: Policy, envs: DeviceBatch, seeds: Sequence[int], route: str) -> list[Episode]:
    """The first episode of each of the first `len(seeds)` slots, so that no length is favoured.

    What may be a robot is watched on every step: it must not move on once its episode has ended.
    """
    if isinstance(policy, StatefulPolicy):
        policy.reset()
    task, count, act = envs.task, len(seeds), _for_tensors(policy, envs)
    first = current = envs.reset(seeds)[:count].clone()
    idle = first.new_zeros(len(envs) - count, len(task.low))
    ended, log = torch.zeros(count, dtype=torch.bool, device=envs.device), []
    for played in range(1, task.horizon + 1):
        try:
            actions = act(current)
        except AdvisorError:
            raise
        except Exception as error:
            raise host.policy_failure(task, current.shape, error) from error
        if not task.simulator:
            require_finite(task, "action", actions.numpy(force=True))
        step = Step(*(c[:count].clone() for c in envs.step(torch.cat([actions, idle]))))
        log.append((actions, *step))
        ended = ended | step.done
        # What a slot shows after its episode is not used, and need not be finite.
        current = torch.where(ended[:, None], first, step.observations)
        if (played % CHECK_EVERY == 0 or not task.simulator) and ended.all():
            break
    taken, *columns = (torch.stack(c, dim=1).numpy(force=True) for c in zip(*log, strict=True))
    episodes = []
    for slot, (start, seed) in enumerate(zip(first.numpy(force=True), seeds, strict=True)):
        ends = np.flatnonzero(Step(*columns).done[slot])
        rows = slot, slice(ends[0] + 1 if len(ends) else None)
        steps = Step(*(column[rows] for column in columns))
        require_finite(task, "observation", start)
        require_finite(task, "observation", steps.observations)
        require_finite(task, "reward", steps.rewards)
        episodes.append(host.episode_of(task, start, taken[rows], steps, seed, route))
    return episodes


def _for_tensors(policy: Policy, envs: DeviceBatch) -> Callable[[Tensor], Tensor]:
    if isinstance(policy, TensorPolicy) and (act := policy.for_tensors(envs.device)):
        return act

    def through_the_host(observations: Tensor) -> Tensor:
        rows = observations.numpy(force=True).astype(envs.task.dtype)
        return torch.from_numpy(host.act(policy, rows, envs.task)).to(envs.device)

    return through_the_host

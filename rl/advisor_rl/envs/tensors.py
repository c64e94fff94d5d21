"""Environments that step all their slots at once on tensors, as Isaac Lab's and ManiSkill's do."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from advisor_rl.envs.batch import Step, failure, misfit, success_flag
from advisor_rl.envs.observations import part_of
from advisor_rl.envs.tensor_traits import attribute, slot_count, step_limit
from advisor_rl.layout import TIME_LEFT

if TYPE_CHECKING:
    from advisor_rl.envs.task import Task


def device_of(env: Any) -> torch.device:
    return torch.device(attribute(env, "device"))


class TensorBatch:
    """Every slot of a tensor environment. Nothing here reads a value back from the device."""

    current: Tensor
    """The flat observations to act on next. In a slot that is done, they begin its next episode."""
    _ages: Tensor
    """The steps of each slot's episode."""
    _clock: int
    """The steps since all were reset."""

    def __init__(self, task: Task) -> None:
        self.task, self._env = task, task.pool.shared(1)[0]
        self._slots, self.device = slot_count(self._env), task.tensor_device
        self._low, self._high = (torch.tensor(b, device=self.device) for b in (task.low, task.high))
        self._unknown = torch.full((self._slots,), torch.nan, device=self.device)
        # Single slots cannot be reset from outside, so a horizon of ours cuts all of them at once.
        self._cuts = task.horizon_source != "none" and task.horizon != step_limit(self._env)

    def __len__(self) -> int:
        return self._slots

    def reset(self, seeds: Sequence[int]) -> Tensor:
        """Start an episode in every slot, from the first seed."""
        return self._restart(int(seeds[0]))

    def step(self, actions: Tensor) -> Step:
        """Its observations are each slot's true successor where the environment reveals that.

        Where a reset has overwritten it, the observation that was acted on stands in.
        """
        actions = actions.to(self._low.dtype).nan_to_num().clamp(self._low, self._high)
        try:
            shaped = actions.reshape(self._slots, *self.task.action_space.shape)
            observation, reward, terminated, truncated, info = self._env.step(shaped)
            ended, rewards = self._column(terminated, torch.bool), self._column(reward)
            done = ended | self._column(truncated, torch.bool)
            successes = self._successes(info, done)
        except Exception as error:
            raise failure(self.task, "step", error) from error
        ages = self._ages + 1
        final = info.get("final_observation", info.get("final_obs"))
        last = self._flat(final, ages) if isinstance(final, Tensor | Mapping) else self.current
        self._ages, self._clock = ages * ~done, self._clock + 1
        self.current = self._flat(observation, self._ages)
        successors = torch.where(done[:, None], last, self.current)
        if self._cuts and self._clock == self.task.horizon:
            done = torch.ones_like(done)
            self._restart(None)
        return Step(successors, rewards, ended, done, successes)

    def _restart(self, seed: int | None) -> Tensor:
        try:
            observation, _ = self._env.reset(seed=seed)
        except Exception as error:
            raise failure(self.task, "reset", error) from error
        self._ages, self._clock = torch.zeros(self._slots, device=self.device), 0
        self.current = self._flat(observation, self._ages)
        return self.current

    def _flat(self, observation: Any, ages: Tensor) -> Tensor:
        """A copy, since these environments write each step into the same buffers."""
        task = self.task
        try:
            parts = [
                1 - ages / task.horizon if key == TIME_LEFT else part_of(observation, key)
                for key in task.layout.keys
            ]
            flat = torch.cat([part.reshape(self._slots, -1) for part in parts], dim=1)
        except (LookupError, TypeError, RuntimeError) as error:
            raise misfit(task) from error
        if flat.shape[1] != task.layout.width:
            raise misfit(task)
        return flat.to(torch.float64 if task.dtype == np.float64 else torch.float32)

    def _column(self, values: Any, dtype: torch.dtype = torch.float32) -> Tensor:
        column = torch.as_tensor(values, device=self.device).to(dtype, copy=True)
        return column.reshape(-1).expand(self._slots)

    def _successes(self, info: Mapping[str, Any], done: Tensor) -> Tensor:
        def reported(source: Any) -> Tensor:
            flag = success_flag(source)
            return self._unknown if flag is None else self._column(flag)

        final = info.get("final_info")
        if isinstance(final, Mapping):  # then `info` itself describes the reset
            return torch.where(done, reported(final), reported(info))
        return reported(info)


class FirstSlot(TensorBatch):
    """Start states on the host, for the checks that look at a few."""

    def reset(self, seeds: Sequence[int]) -> Any:
        return super().reset(seeds)[:1].numpy(force=True)

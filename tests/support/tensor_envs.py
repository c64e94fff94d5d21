"""A tensor environment in the style of Isaac Lab, and a way to count reads from the device."""

from collections import Counter

import gymnasium as gym
import numpy as np
import torch
from torch.overrides import TorchFunctionMode


class Reach:
    """Pays 1 - |action - target| a step, where the target in ±0.8 is observed.

    The "policy" group is (target, age / 10), so the best return is the episode's length. Episodes
    are truncated after `length` steps. With `falls`, an odd slot's are terminated after 3. A slot
    resets within the step that ends it, and every output is written into the same buffers.
    """

    def __init__(self, num_envs=8, device="cpu", length=10, falls=False, final=True):
        self.num_envs, self.device, self.max_episode_length = num_envs, device, length
        self.single_action_space = gym.spaces.Box(-1, 1, (1,))
        self.single_observation_space = gym.spaces.Dict(
            policy=gym.spaces.Box(-np.inf, np.inf, (2,)), critic=gym.spaces.Box(-1, 1, (3,))
        )
        self.steps, self.closed, self._final = 0, False, final
        self._generator = torch.Generator(device)
        self._falls = (torch.arange(num_envs, device=device) % 2 == 1) & falls
        self._ages = torch.zeros(num_envs, device=device)
        self._rewards = torch.zeros(num_envs, device=device)
        self._observation = {
            "policy": torch.zeros(num_envs, 2, device=device),
            "critic": torch.zeros(num_envs, 3, device=device),
        }

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self._generator.manual_seed(seed)
        self._ages.zero_()
        self._targets = self._draw()
        return self._observe(), {}

    def step(self, actions):
        assert actions.shape == (self.num_envs, 1) and actions.dtype == torch.float32
        self.steps += 1
        self._ages += 1
        self._rewards.copy_(1 - (actions[:, 0] - self._targets).abs())
        terminated = self._falls & (self._ages == 3)
        truncated = self._ages == self.max_episode_length
        final = {key: group.clone() for key, group in self._observe().items()}
        done = terminated | truncated
        self._ages *= ~done
        self._targets = torch.where(done, self._draw(), self._targets)
        info = {"final_observation": final} if self._final else {}
        return self._observe(), self._rewards, terminated, truncated, info

    def close(self):
        self.closed = True

    def _draw(self):
        return 1.6 * torch.rand(self.num_envs, generator=self._generator, device=self.device) - 0.8

    def _observe(self):
        self._observation["policy"].copy_(torch.stack([self._targets, self._ages / 10], dim=1))
        return self._observation


class HostReads(TorchFunctionMode):
    """Within `with`, counts the calls that would make the host wait for a GPU."""

    NAMES = frozenset(
        {"item", "cpu", "numpy", "tolist", "nonzero", "masked_select", "unique", "equal"}
        | {"__bool__", "__int__", "__float__", "__index__", "__array__"}
    )

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    @property
    def total(self):
        return self.counts.total()

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name = getattr(func, "__name__", "")
        if name in self.NAMES:
            self.counts[name] += 1
        elif name == "__getitem__":
            indices = args[1] if isinstance(args[1], tuple) else (args[1],)
            if any(getattr(index, "dtype", None) == torch.bool for index in indices):
                self.counts["mask"] += 1
        return func(*args, **(kwargs or {}))

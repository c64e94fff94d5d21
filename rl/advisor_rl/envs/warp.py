"""The locomotion tasks in MuJoCo Warp: float32 physics for many episodes at once, on a GPU."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from advisor_rl.envs.batch import Step
from advisor_rl.envs.direct import MujocoBatch, formulas_of
from advisor_rl.envs.task import Task
from advisor_rl.errors import EnvError, InputError, import_extra

_CONSTRAINTS = 128
"""Rows for each world. Warp's default of 64 is too few for a body that lies on the floor."""
_PROOF_STEPS, _TOLERANCE = 20, 0.02
_FIX = "Pass --route mujoco."


class WarpBatch:
    """Nothing resets by itself: a world whose episode has ended goes on, to no effect."""

    def __init__(self, task: Task, size: int) -> None:
        formulas = formulas_of(task)
        assert formulas is not None
        self.task, self.device, self._size = task, torch.device(task.device), size
        self._host, self._formulas = MujocoBatch(task, 1), formulas.converted(torch, self._tensor)
        self._low, self._high = self._tensor(task.low), self._tensor(task.high)
        self._unknown = self._tensor(np.full(size, np.nan))
        self._worlds = task.pool.once(("warp", task.device, size), self._build)

    def __len__(self) -> int:
        return self._size

    def reset(self, seeds: Sequence[int]) -> Tensor:
        """The real environment's start states. Spare worlds repeat the first ones."""
        starts = []
        for seed in seeds:
            self._host.reset([seed])
            starts.append(self._host.state([0]))
        rows = [starts[i % len(starts)] for i in range(self._size)]
        state = {k: self._tensor(np.concatenate([row[k] for row in rows])) for k in rows[0]}
        self._worlds.reset(state["qpos"], state["qvel"])
        self._positions = self._formulas.position(state)
        return self._formulas.observe(state)

    def step(self, actions: Tensor) -> Step:
        formulas, actions = self._formulas, actions.float().nan_to_num()
        actions = actions.clamp(self._low, self._high)
        state = self._worlds.step(actions)
        before, self._positions = self._positions, formulas.position(state).clone()
        rewards, terminated = formulas.outcome(self._positions - before, state, actions)
        return Step(formulas.observe(state), rewards, terminated, terminated, self._unknown)

    def require_every_contact(self) -> None:
        if self._worlds.overflow.any():
            raise EnvError(f"{self.task.name} has more contacts than Warp has room for. {_FIX}")

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, dtype=torch.float32, device=self.device)

    def _build(self) -> _Worlds:
        """Warp lacks a few of MuJoCo's features, so its first steps must agree with MuJoCo's."""
        task, env = self.task, self.task.pool.shared(1)[0].unwrapped
        try:
            self._worlds = _Worlds(env, self._formulas.fields, self._size, self.device)
        except (RuntimeError, ValueError) as error:
            raise InputError(f"Warp cannot simulate {task.name} ({error}). {_FIX}") from error
        self.reset([0])
        for action in np.random.default_rng(0).uniform(-1, 1, (_PROOF_STEPS, 1, len(task.low))):
            ours = self.step(self._tensor(action).expand(self._size, -1))
            theirs = self._host.step(action)
            for a, b in zip(ours[:2], theirs[:2], strict=True):
                if not np.allclose(a.numpy(force=True), b, rtol=_TOLERANCE, atol=_TOLERANCE):
                    raise InputError(f"Warp's steps in {task.name} are not MuJoCo's. {_FIX}")
        return self._worlds


class _Worlds:
    """Warp's model and data, with tensors that share their memory."""

    def __init__(self, env: Any, fields: Sequence[str], size: int, device: torch.device) -> None:
        self._wp = wp = import_extra("warp", "warp", "--route warp")
        self._env, self._contacts, self._graph = env, "cfrc_ext" in fields, None
        with _quietly(wp):
            self._mjw = mjw = import_extra("mujoco_warp", "warp", "--route warp")
            self._device = wp.get_device(str(device))
            with wp.ScopedDevice(self._device):
                self._model = mjw.put_model(env.model)
                self._model.opt.warn_overflow = False
                self._data = data = mjw.make_data(env.model, nworld=size, njmax=_CONSTRAINTS)
                self._advance()  # compiles the kernels, which a capture cannot do
                if self._device.is_cuda:  # a step is some thousand launches, and so becomes one
                    with wp.ScopedCapture() as capture:
                        self._advance()
                    self._graph = capture.graph
                wp.synchronize_device()
        self._state = {name: wp.to_torch(getattr(data, name)).view(size, -1) for name in fields}
        self._controls, self.overflow = wp.to_torch(data.ctrl), wp.to_torch(data.overflow)

    def reset(self, positions: Tensor, velocities: Tensor) -> None:
        with self._in_order():
            self._mjw.reset_data(self._model, self._data)
        self.overflow.zero_()
        self._state["qpos"].copy_(positions)
        self._state["qvel"].copy_(velocities)

    def step(self, actions: Tensor) -> dict[str, Tensor]:
        self._controls.copy_(actions)
        with self._in_order():
            if self._graph is None:
                self._advance()
            else:
                self._wp.capture_launch(self._graph)
        return self._state

    def _advance(self) -> None:
        for _ in range(self._env.frame_skip):
            self._mjw.step(self._model, self._data)
        if self._contacts:
            self._mjw.rne_postconstraint(self._model, self._data)

    @contextmanager
    def _in_order(self) -> Iterator[None]:
        """On torch's stream, so that the two wait for each other and the host for neither."""
        wp, device = self._wp, self._device
        stream = wp.stream_from_torch(torch.device(str(device))) if device.is_cuda else None
        with _quietly(wp), wp.ScopedDevice(device), wp.ScopedStream(stream):
            yield


@contextmanager
def _quietly(wp: Any) -> Iterator[None]:
    """Warp prints a banner, and a line for every module that it loads."""
    level, wp.config.log_level = wp.config.log_level, wp.LOG_ERROR
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        wp.config.log_level = level

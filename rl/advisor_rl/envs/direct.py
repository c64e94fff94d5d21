"""Stepping MuJoCo itself, without Gymnasium's Python around every step of every episode."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from advisor_rl.envs.batch import EnvBatch, Step, as_sent, require_finite
from advisor_rl.envs.locomotion import Locomotion, State, describe
from advisor_rl.envs.task import Task
from advisor_rl.envs.trial import plain, random_steps
from advisor_rl.errors import EnvError

_PROOF_STEPS = 50


def formulas_of(task: Task) -> Locomotion | None:
    """The task's formulas, if they have reproduced the real environment's steps bit for bit."""
    if not task.simulator or task.tensor_device is not None or task.layout != plain(task).layout:
        return None
    return task.pool.once("formulas", lambda: _proved(plain(task)))


def _proved(task: Task) -> Locomotion | None:
    try:
        formulas = describe(task.pool.shared(1)[0])
        if formulas is None:
            return None
        # Against another copy where there is one, as a factory may vary the model.
        theirs, _ = random_steps(EnvBatch(task, task.pool.shared(2)[-1:]), _PROOF_STEPS)
        ours, _ = random_steps(MujocoBatch(task, 1, formulas), _PROOF_STEPS)
    except AttributeError, EnvError:  # a Gymnasium that keeps its settings otherwise
        return None
    return formulas if np.array_equal(ours, theirs) else None


class MujocoBatch:
    """A `Batch` with one MjData a slot. The model and the start states are the environment's."""

    def __init__(self, task: Task, size: int, formulas: Locomotion | None = None) -> None:
        import mujoco

        formulas = formulas or formulas_of(task)
        assert formulas is not None
        self.task, self._formulas, self._mujoco = task, formulas, mujoco
        env: Any = task.pool.shared(1)[0].unwrapped
        self._env = env
        self._data = [mujoco.MjData(env.model) for _ in range(size)]
        self._controls = [data.ctrl for data in self._data]
        self._views = {
            name: [getattr(data, name).reshape(-1) for data in self._data]
            for name in formulas.fields
        }
        self._positions, self._steps = np.zeros(size), 0

    def reset(self, seeds: Sequence[int]) -> np.ndarray:
        env = self._env
        for data, seed in zip(self._data, seeds, strict=False):
            env.reset(seed=int(seed))
            self._mujoco.mj_resetData(env.model, data)
            data.qpos, data.qvel = env.data.qpos, env.data.qvel
            self._mujoco.mj_forward(env.model, data)
        state = self.state(range(len(seeds)))
        self._positions[: len(seeds)], self._steps = self._formulas.position(state), 0
        return self._formulas.observe(state)

    def step(self, actions: np.ndarray, slots: Sequence[int] = (0,)) -> Step:
        """Every slot that is still playing must be stepped, as they share one clock."""
        task, formulas, mujoco = self.task, self._formulas, self._mujoco
        model, frames, contacts = self._env.model, self._env.frame_skip, "cfrc_ext" in self._views
        actions = as_sent(task, actions)
        for slot, action in zip(slots, actions.astype(float), strict=True):
            self._controls[slot][...] = action
            mujoco.mj_step(model, self._data[slot], frames)
            if contacts:
                mujoco.mj_rnePostConstraint(model, self._data[slot])
        state, rows = self.state(slots), np.array(slots)
        positions = formulas.position(state)
        rewards, terminated = formulas.outcome(positions - self._positions[rows], state, actions)
        self._positions[rows], self._steps = positions, self._steps + 1
        return Step(
            require_finite(task, "observation", formulas.observe(state)),
            require_finite(task, "reward", rewards),
            terminated,
            terminated | (self._steps >= task.horizon),
            np.full(len(rows), np.nan),
        )

    def state(self, slots: Sequence[int]) -> State:
        """A copy of the fields that the formulas read."""
        return {name: np.array([views[i] for i in slots]) for name, views in self._views.items()}

"""Finding out how a user's function wants to be called, and making a `Policy` of it."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, Literal

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from advisor_rl.envs.observations import leaves
from advisor_rl.envs.task import Task
from advisor_rl.errors import AdvisorError, InputError
from advisor_rl.layout import WHOLE
from advisor_rl.policy import StatefulPolicy


@dataclass(frozen=True, eq=False, repr=False)
class Adapter:
    function: Callable[[Any], Any]
    parts: tuple[tuple[str, slice, tuple[int, ...], np.dtype], ...] | None
    """The key, columns, shape and type of each array to hand over, or None for the flat vector."""
    device: torch.device | None
    """Where a function takes tensors, unless it has weights elsewhere. None is for arrays."""
    rows: Literal["batch", "one", "batch of one"]
    action_width: int

    def __call__(self, observations: np.ndarray) -> np.ndarray:
        batch = np.atleast_2d(observations)
        with torch.no_grad(), _evaluating(self.function):
            if self.rows == "batch":
                actions = self._call(batch)
            else:
                inputs = batch if self.rows == "one" else batch[:, None]
                actions = np.concatenate([self._call(row) for row in inputs])
        return actions[0] if np.ndim(observations) == 1 else actions

    def for_tensors(self, device: torch.device) -> Callable[[Tensor], Tensor] | None:
        """Only a function that takes a batch of tensors can be spared the host."""
        if self.device is None or self.rows != "batch":
            return None

        def act(observations: Tensor) -> Tensor:
            with torch.no_grad(), _evaluating(self.function):
                output = _action_in(self.function(self._argument(observations)))
            actions = torch.as_tensor(output, device=device).to(observations, copy=True)
            return actions.reshape(len(observations), self.action_width)

        return act

    def _call(self, flat: np.ndarray) -> np.ndarray:
        actions = action_array(self.function(self._argument(flat)))
        rows = len(flat) if flat.ndim == 2 else 1
        if actions.size != rows * self.action_width or (rows > 1 and len(actions) != rows):
            raise _ShapeError(f"it gave actions of shape {actions.shape}")
        return actions.reshape(rows, self.action_width)

    def _argument(self, flat: np.ndarray | Tensor) -> Any:
        if self.parts is None:
            return self._copy(flat, flat.dtype)
        tree: dict[str, Any] = {}
        for key, columns, shape, dtype in self.parts:
            *parents, name = key.split("/")
            node = tree
            for parent in parents:
                node = node.setdefault(parent, {})
            part = flat[..., columns].reshape((*flat.shape[:-1], *shape))
            node[name] = self._copy(part, dtype)
        return tree.get(WHOLE, tree)

    def _copy(self, values: np.ndarray | Tensor, dtype: Any) -> Any:
        if not isinstance(values, Tensor):
            array = values.astype(dtype, order="C")
            if self.device is None:
                return array
            values = torch.from_numpy(array)
        owner = getattr(self.function, "__self__", self.function)
        weights = owner.parameters() if isinstance(owner, torch.nn.Module) else iter(())
        if (weight := next(weights, None)) is None:
            return values.to(self.device, torch.float32, copy=True)
        return values.to(weight, copy=True)


class _StatefulAdapter(Adapter):
    function: StatefulPolicy

    def reset(self) -> None:
        self.function.reset()


class _ShapeError(ValueError):
    pass


def action_array(output: Any) -> np.ndarray:
    action = _action_in(output)
    if isinstance(action, Tensor):
        action = action.double().numpy(force=True)
    return np.array(action, dtype=float)


def _action_in(output: Any) -> Any:
    """The action in what a policy returns: an array, (action, state), a dict or a distribution."""
    if isinstance(output, tuple) and not all(np.isscalar(item) for item in output):
        output = output[0]
    if isinstance(output, Mapping):
        output = output["action" if "action" in output else "actions"]
    if isinstance(output, torch.distributions.Distribution):
        output = output.mode
    if output is None:
        raise _ShapeError("it returned None")
    return output


@contextmanager
def _evaluating(function: Any) -> Iterator[None]:
    """Turn dropout and batch statistics off for the call, and leave the module as it was."""
    owner = getattr(function, "__self__", function)
    modules = owner.modules() if isinstance(owner, torch.nn.Module) else ()
    training = [module for module in modules if getattr(module, "training", False)]
    for module in training:
        module.training = False
    try:
        yield
    finally:
        for module in training:
            module.training = True


def adapt(function: Any, name: str, task: Task, observations: np.ndarray) -> Adapter:
    """Try each calling convention on `observations`, and keep the first that works."""
    stateful, width = isinstance(function, StatefulPolicy), len(task.low)
    # With a batch as long as an observation, indexing the wrong axis could go unnoticed.
    size = next(n for n in count(3) if n not in (width, *(w for _, w in task.layout.parts)))
    probe = np.resize(observations, (size, task.layout.width))
    errors: list[Exception] = []

    def attempt(adapter: Adapter) -> np.ndarray | None:
        try:
            if stateful:
                function.reset()
            return adapter(probe)
        except AdvisorError:
            raise
        except Exception as error:
            errors.append(error)
            return None

    for device in _devices(function, task):
        for parts in _structures(task):
            one = (_StatefulAdapter if stateful else Adapter)(function, parts, device, "one", width)
            batch, lone = replace(one, rows="batch"), replace(one, rows="batch of one")
            if (expected := attempt(one)) is None:
                one, expected = lone, attempt(lone)
            if expected is None:
                continue
            if stateful:
                function.reset()
                return one
            together = attempt(batch)
            same = together is not None and np.allclose(together, expected, 1e-4, 1e-5)
            return batch if same else one
    error = next((error for error in errors if isinstance(error, _ShapeError)), errors[0])
    cause = error if isinstance(error, _ShapeError) else f"{type(error).__name__}: {error}"
    raise InputError(
        f"{name} cannot be called on an observation of {task.name} ({str(cause).strip()[-300:]}). "
        f"It must take {task.layout} and give {width} action values."
    ) from error


def _devices(function: Any, task: Task) -> list[torch.device | None]:
    """A function that was written for a tensor environment takes tensors on its device."""
    devices = [*dict.fromkeys(filter(None, (task.tensor_device, torch.device("cpu"))))]
    return [*devices, None] if isinstance(function, torch.nn.Module) else [None, *devices]


def _structures(task: Task) -> list[Any]:
    columns = task.layout.slices()
    parts = tuple(
        (key, columns[key], leaf.shape, leaf.dtype)
        for key, leaf in leaves(task.observation_space)
        if key in columns and math.prod(leaf.shape or ()) == columns[key].stop - columns[key].start
    )
    if isinstance(task.observation_space, spaces.Dict | spaces.Tuple):
        return [None, parts]
    return [None] if len(task.observation_space.shape or ()) == 1 else [parts, None]

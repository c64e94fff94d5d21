"""Recognising a tensor environment and reading what it says of itself. They share no base class."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from advisor_rl.errors import InputError

_SIMULATORS = ("isaaclab", "mani_skill", "mjlab")


def attribute(env: Any, name: str) -> Any:
    """From the outermost layer that has it, or None. Wrappers do not pass attributes on."""
    values = (getattr(layer, name, None) for layer in _layers(env))
    return next((value for value in values if value is not None), None)


def holds_tensors(env: Any) -> bool:
    batched = all(attribute(env, name) is not None for name in ("num_envs", "device"))
    if batched and attribute(env, "single_action_space") is None:
        # An adapter that shows one slot as an ordinary environment still reveals both.
        return len(getattr(attribute(env, "action_space"), "shape", None) or ()) > 1
    return batched and not any(type(each).__name__ == "CPUGymWrapper" for each in _layers(env))


def is_tensor_simulator(env: Any) -> bool:
    return _comes_from(env, _SIMULATORS)


def slot_count(env: Any) -> int:
    return int(attribute(env, "num_envs"))


def step_limit(env: Any) -> int | None:
    names = ("max_episode_length", "_max_episode_steps", "max_episode_steps")
    limits = [attribute(env, name) for name in names]
    limits.append(getattr(attribute(env, "spec"), "max_episode_steps", None))
    return next((int(limit) for limit in limits if limit), None)


def single_space(env: Any, name: str) -> spaces.Space:
    """One slot's "observation" or "action" space, in Gymnasium's classes."""
    single = attribute(env, f"single_{name}_space")
    space = attribute(env, f"{name}_space") if single is None else single
    if space is None:
        raise InputError(f"The environment has no single_{name}_space. Give it one.")
    return _converted(space, batched=single is None)


def require_autoreset(env: Any, name: str) -> None:
    """Training reads each slot as one episode after another, with no step between them."""
    mode = (attribute(env, "metadata") or {}).get("autoreset_mode", "SameStep")
    automatic = attribute(env, "auto_reset")
    if automatic is None:
        automatic = getattr(mode, "value", mode) == "SameStep" and not _comes_from(
            env, "mani_skill"
        )
    if not automatic:
        raise InputError(
            f"{name} does not reset a finished slot within the same step, which training needs. "
            "Turn its same-step autoreset on; for ManiSkill, wrap it in ManiSkillVectorEnv."
        )


def _comes_from(env: Any, libraries: str | tuple[str, ...]) -> bool:
    """Whether the innermost layer's class is, or inherits from, one of these libraries'."""
    *_, inner = _layers(env)
    return any(kind.__module__.startswith(libraries) for kind in type(inner).__mro__)


def _layers(env: Any) -> Iterator[Any]:
    yield env
    own = getattr(env, "__dict__", {})
    inner = own.get("env", own.get("_env"))
    if hasattr(inner, "step"):
        yield from _layers(inner)


def _converted(space: Any, *, batched: bool) -> spaces.Space:
    children = getattr(space, "spaces", None)
    if isinstance(children, Mapping):
        return spaces.Dict([(k, _converted(v, batched=batched)) for k, v in children.items()])
    if not hasattr(space, "low"):
        return space
    low, high = (np.broadcast_to(bound, space.shape) for bound in (space.low, space.high))
    dtype = np.dtype(getattr(space, "dtype", np.float32))
    low, high = (np.array(bound[0] if batched else bound, dtype) for bound in (low, high))
    return spaces.Box(low, high, dtype=dtype.type)

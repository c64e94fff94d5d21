"""The environment that a policy is measured and trained in."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from advisor_rl.data.dataset import EnvRecord
from advisor_rl.envs import registry, tensor_traits
from advisor_rl.envs.batch import EnvBatch
from advisor_rl.envs.observations import leaves, space_layout
from advisor_rl.envs.pool import EnvPool
from advisor_rl.errors import InputError
from advisor_rl.layout import Layout

EnvSource = str | gym.Env | Callable[..., Any]
"""A Gymnasium id, "module:factory", an environment, or a function that builds one.

Each of them may also be a tensor environment.
"""

UNKNOWN_HORIZON = 10_000
"""Where an episode is cut when nothing states a limit."""


@dataclass(frozen=True, eq=False)
class Task:
    """An environment, with how its observations are flattened and its episodes are played.

    Vary `horizon` or `layout` with `dataclasses.replace`: the new task shares this one's pool.
    """

    name: str
    pool: EnvPool = field(repr=False)
    observation_space: spaces.Space
    action_space: spaces.Box
    layout: Layout
    dtype: np.dtype
    """Of flat observations."""
    horizon: int
    horizon_source: str
    """"user", "environment", "dataset", or "none" where it is only a cap."""
    simulator: bool
    """Whether random actions, set states and resets of the policy can do no harm."""
    record: EnvRecord | None = None
    """The registered id and the arguments given to it."""
    spec: Any = field(default=None, repr=False)
    """Gymnasium's own specification of the built environment, where it has one."""
    tensor_device: Any = None
    """The torch device of a tensor environment. None for an ordinary one."""
    route: str = "auto"
    """How whole episodes are played: "auto", "gymnasium", "mujoco" or "warp"."""
    device: str = "cpu"
    """Where MuJoCo Warp would run."""

    @property
    def time_limit(self) -> int | None:
        """The horizon, unless that is only a cap."""
        return None if self.horizon_source == "none" else self.horizon

    @property
    def low(self) -> np.ndarray:
        return self.action_space.low.ravel()

    @property
    def high(self) -> np.ndarray:
        return self.action_space.high.ravel()

    @property
    def bounded(self) -> bool:
        return bool(np.isfinite(self.low).all() and np.isfinite(self.high).all())

    def batch(self, size: int) -> Any:
        """A `Batch` of up to `size` copies from the pool, or of the only one that a robot has.

        A tensor environment gives a `FirstSlot`, which is good only for looking at start states.
        """
        if self.tensor_device is not None:
            from advisor_rl.envs.tensors import FirstSlot

            return FirstSlot(self)
        return EnvBatch(self, self.pool.shared(size))

    def own_batch(self) -> Any:
        """What training steps, which rollouts do not disturb provided that the pool is copyable.

        That is an `EnvBatch` of one slot, or the `TensorBatch` of a tensor environment.
        """
        if self.tensor_device is not None:
            from advisor_rl.envs.tensors import TensorBatch

            tensor_traits.require_autoreset(self.pool.fresh(), self.name)
            return TensorBatch(self)
        return EnvBatch(self, [self.pool.fresh()])


@contextmanager
def open_task(
    env: EnvSource,
    *,
    kwargs: Mapping[str, Any] | None = None,
    horizon: int | None = None,
    simulator: bool | None = None,
) -> Iterator[Task]:
    """Build the task, and close on exit every environment that was built here."""
    if horizon is not None and horizon < 1:
        raise InputError(f"The horizon is {horizon}. Give a positive number of steps.")
    kwargs = dict(kwargs or {})
    with ExitStack() as cleanup:
        record, make, limit = None, None, None
        first: Any
        if _is_built(env):
            if kwargs:
                raise InputError("env_kwargs cannot change a built environment. Pass its id.")
            first, spec = env, getattr(env, "spec", None)
            name = spec.id if spec else type(getattr(env, "unwrapped", env)).__name__
        else:
            source = _resolve(env)
            if isinstance(source, EnvSpec):
                limit = _asked_limit(kwargs.pop("max_episode_steps", None), source)
                name, make = source.id, partial(registry.make, source, kwargs)
                record = EnvRecord(name, kwargs, horizon or limit)
            else:
                name = env if isinstance(env, str) else getattr(env, "__name__", "The environment")
                make = partial(_call_factory, name, source, kwargs)
            first = make()
            cleanup.callback(getattr(first, "close", lambda: None))
        if tensor_traits.holds_tensors(first):
            from advisor_rl.envs.tensors import device_of

            make, device, inner = None, device_of(first), tensor_traits.step_limit(first)
            observed = tensor_traits.single_space(first, "observation")
            acted = tensor_traits.single_space(first, "action")
            harmless = tensor_traits.is_tensor_simulator(first)
        else:
            device, inner, harmless = None, _time_limit(first), registry.is_simulator(first)
            observed, acted = first.observation_space, first.action_space
        simulator = harmless if simulator is None else simulator
        if horizon and inner and horizon > inner:
            raise InputError(
                f"{name} stops its episodes after {inner} steps, so the horizon cannot be "
                f"{horizon}. Raise its own time limit."
            )
        limit = min(filter(None, (limit, inner)), default=None)
        dtypes = [leaf.dtype for _, leaf in leaves(observed)]
        yield Task(
            name=name,
            pool=EnvPool(first, make if simulator else None, cleanup),
            observation_space=observed,
            action_space=_continuous(acted, name),
            layout=space_layout(observed),
            dtype=np.result_type(np.float32, *dtypes),
            horizon=horizon or limit or UNKNOWN_HORIZON,
            horizon_source="user" if horizon else "environment" if limit else "none",
            simulator=simulator,
            record=record,
            spec=first.spec if device is None else None,
            tensor_device=device,
        )


def _is_built(env: Any) -> bool:
    return isinstance(env, gym.Env) or (
        not isinstance(env, type) and tensor_traits.holds_tensors(env)
    )


def _resolve(env: EnvSource) -> Any:
    """A registration or a factory."""
    if callable(env):
        return env
    if not isinstance(env, str):
        raise InputError(
            f"The environment is a {type(env).__name__}. Give one Gymnasium environment "
            "(not a vector of them) or a tensor environment, its id, or a function that builds it."
        )
    module, _, name = env.rpartition(":")
    if not module:
        return registry.find_spec(env)
    if all(part.isidentifier() for part in name.split(".")):
        return registry.import_named(env)
    registry.import_module(module)  # Gymnasium's own form, "module:Registered-v0"
    return registry.find_spec(name)


def _call_factory(name: str, factory: Any, kwargs: Mapping[str, Any]) -> gym.Env:
    try:
        env = factory(**kwargs)
    except Exception as error:
        raise InputError(
            f"{name} failed ({type(error).__name__}: {error}). "
            "It must build an environment from the --env-kwargs alone."
        ) from error
    if not _is_built(env):
        raise InputError(f"{name} gave a {type(env).__name__}. It must give one gymnasium.Env.")
    return env


def _asked_limit(steps: Any, spec: EnvSpec) -> int | None:
    """`max_episode_steps` as `gymnasium.make` reads it: None is the registered limit, -1 none."""
    if steps is None:
        return spec.max_episode_steps
    whole = isinstance(steps, int | float | np.integer) and steps % 1 == 0
    if not whole or (steps < 1 and steps != -1):
        raise InputError(
            f"max_episode_steps is {steps!r}. Give a positive number of steps, or -1 for no limit."
        )
    return None if steps == -1 else int(steps)


def _time_limit(env: gym.Env) -> int | None:
    """The tightest TimeLimit. The spec reports only the outermost."""
    limits = []
    while isinstance(env, gym.Wrapper):
        if isinstance(env, gym.wrappers.TimeLimit):
            limits.append(env._max_episode_steps)
        env = env.env
    return min(limits, default=None)


def _continuous(space: spaces.Space, name: str) -> spaces.Box:
    if not isinstance(space, spaces.Box) or not np.issubdtype(space.dtype, np.floating):
        kind = "structured" if isinstance(space, spaces.Dict | spaces.Tuple) else "discrete"
        raise InputError(
            f"{name} has {kind} actions ({type(space).__name__}). "
            "SAC and TD3 need continuous ones: use an environment with a Box of floats."
        )
    return space

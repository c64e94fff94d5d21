"""The observations, rewards and ends of Gymnasium's locomotion tasks, for many episodes at once.

The same lines run on arrays and on tensors. On arrays they add up in Gymnasium's order and
precision, and so give its results to the last bit.
"""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np

State = Mapping[str, Any]
"""Fields of MjData, each as (episodes, its values flattened)."""

_MODULE = re.compile(
    r"gymnasium\.envs\.mujoco\."
    r"(half_cheetah|hopper|walker2d|ant|humanoid|swimmer|inverted_pendulum)_v([45])"
)
_PASSIVE = (gym.wrappers.TimeLimit, gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker)
_PER_BODY = {"cinert": 10, "cvel": 6, "qfrc_actuator": 6, "cfrc_ext": 6}
"""The leading values that version 5 leaves out: the world body's, or the free joint's."""


@dataclass(frozen=True, eq=False)
class Locomotion:
    """reward = forward speed + a bonus while healthy - costs of control and of contact."""

    dt: float
    observed: tuple[tuple[str, int], ...]
    """Each field of the observation, and how many of its leading values are left out."""
    clipped: Mapping[str, tuple[float, float]]
    tracked: tuple[str, int]
    """The field and column of the forward position."""
    masses: Any
    """Where it is not None, the position is the centre of these masses."""
    forward_weight: float
    control_weight: Any
    """An array of one value, whose type is the precision of the control cost."""
    contact_weight: float
    contact_cost_range: tuple[float, float]
    healthy: Mapping[str, Any]
    """For a field, the (2, values) bounds strictly between which the body is healthy."""
    healthy_reward: float
    terminates: bool
    pays_the_fall: bool
    """Version 4 pays the bonus for health on the terminal step too."""
    suits_warp: bool
    """Warp lacks Humanoid's solver, and resolves Ant's contacts otherwise than MuJoCo."""
    xp: Any = np
    """The library of the arrays: numpy or torch."""

    @property
    def fields(self) -> tuple[str, ...]:
        contact = ["cfrc_ext"] * bool(self.contact_weight)
        return tuple(dict.fromkeys([*dict(self.observed), self.tracked[0], *contact]))

    def converted(self, xp: Any, convert: Callable[[np.ndarray], Any]) -> Locomotion:
        """For the arrays of another library."""
        return replace(
            self,
            xp=xp,
            masses=None if self.masses is None else convert(self.masses),
            control_weight=convert(self.control_weight),
            healthy={name: convert(bounds) for name, bounds in self.healthy.items()},
        )

    def observe(self, state: State) -> Any:
        parts = [self._clip(state, name)[:, skipped:] for name, skipped in self.observed]
        return self.xp.concatenate(parts, axis=1)

    def position(self, state: State) -> Any:
        name, column = self.tracked
        if self.masses is None:
            return state[name][:, column]
        places = state[name].reshape(-1, len(self.masses), 3)
        return self.xp.einsum("b,nbj->nj", self.masses, places)[:, column] / self.masses.sum()

    def outcome(self, moved: Any, state: State, actions: Any) -> tuple[Any, Any]:
        """The rewards and the terminations of a step that led `moved` forward, to `state`."""
        xp, healthy = self.xp, self.xp.ones_like(moved, dtype=bool)
        for name, (low, high) in self.healthy.items():
            healthy = healthy & ((low < state[name]) & (state[name] < high)).all(1)
        bonus = (healthy | self.pays_the_fall) * self.healthy_reward
        effort = xp.asarray(actions, dtype=self._control_type(actions))
        costs = self.control_weight * (effort * effort).sum(1)
        if self.contact_weight:
            forces = self._clip(state, "cfrc_ext")
            contact = self.contact_weight * (forces * forces).sum(1)
            costs = costs + contact.clip(*self.contact_cost_range)
        return self.forward_weight * (moved / self.dt) + bonus - costs, ~healthy & self.terminates

    def _control_type(self, actions: Any) -> Any:
        """Humanoid squares the controls as MuJoCo stores them, and the others as they are given."""
        return actions.dtype if self.masses is None else self.masses.dtype

    def _clip(self, state: State, name: str) -> Any:
        return state[name].clip(*self.clipped[name]) if name in self.clipped else state[name]


def describe(env: Any) -> Locomotion | None:
    """The formulas with this environment's arguments. None if anything may have changed them."""
    while type(env) in _PASSIVE and not _is_patched(env):
        env = env.env
    found = _MODULE.fullmatch(type(env).__module__)
    if found is None or _is_patched(env) or env.render_mode is not None:
        return None
    name, old, model = found[1], found[2] == "4", env.model

    def setting(key: str, default: Any) -> Any:
        return getattr(env, f"_{key}", default)

    hidden = 2 if name in ("ant", "humanoid", "swimmer") else 1
    hidden *= bool(setting("exclude_current_positions_from_observation", False))
    extras = {"humanoid": list(_PER_BODY), "ant": ["cfrc_ext"]}.get(name, [])
    with_extras = setting("use_contact_forces", True)
    extras = [key for key in extras if setting(f"include_{key}_in_observation", with_extras)]
    clipped = {"qvel": (-10.0, 10.0)} if name in ("hopper", "walker2d") else {}
    tracked, balancing = ("xipos" if name == "humanoid" else "qpos", 0), name == "inverted_pendulum"
    if name == "ant":
        tracked = "xpos", 3 * model.body(setting("main_body", "torso")).id
        clipped = {"cfrc_ext": env._contact_force_range}
    terminates = bool(setting("terminate_when_unhealthy", balancing))
    one = np.float64(1) if name == "humanoid" else np.float32(1)
    return Locomotion(
        dt=env.dt,
        observed=(
            ("qpos", hidden),
            ("qvel", 0),
            *((k, 0 if old else _PER_BODY[k]) for k in extras),
        ),
        clipped=clipped,
        tracked=tracked,
        masses=model.body_mass.copy() if name == "humanoid" else None,
        forward_weight=setting("forward_reward_weight", 0.0 if balancing else 1.0),
        control_weight=np.array([setting("ctrl_cost_weight", 0.0) * one]),
        contact_weight=setting("contact_cost_weight", 0.0) * with_extras,
        contact_cost_range=setting("contact_cost_range", (-np.inf, np.inf)),
        healthy=_healthy_bounds(name, env),
        healthy_reward=setting("healthy_reward", float(balancing)),
        terminates=terminates,
        pays_the_fall=old and terminates,
        suits_warp=name not in ("ant", "humanoid"),
    )


def _is_patched(env: Any) -> bool:
    """Whether a method was replaced on the instance or its class. A few steps may not show it."""
    classes = [kind for kind in type(env).__mro__ if kind.__module__.startswith("gymnasium.")]
    members = [getattr(each, "fget", each) for kind in classes for each in vars(kind).values()]
    homes = [each.__globals__.get("__name__", "") for each in filter(inspect.isfunction, members)]
    foreign = any(not home.startswith("gymnasium.") for home in homes)
    return foreign or any(callable(getattr(type(env), name, None)) for name in vars(env))


def _healthy_bounds(name: str, env: Any) -> dict[str, np.ndarray]:
    def inclusive(ends: Any) -> np.ndarray:
        return np.nextafter(ends, [-np.inf, np.inf])

    ranges: list[tuple[Any, Any]] = []
    if name in ("hopper", "walker2d"):
        ranges = [(1, env._healthy_z_range), (2, env._healthy_angle_range)]
    elif name in ("ant", "humanoid"):
        ranges = [(2, inclusive(env._healthy_z_range) if name == "ant" else env._healthy_z_range)]
    elif name == "inverted_pendulum":
        ranges = [(1, inclusive((-0.2, 0.2)))]
    if name == "hopper":
        ranges.append((slice(2, None), env._healthy_state_range))
    positions = env.model.nq
    bounds = np.full((2, positions + env.model.nv), [[-np.inf], [np.inf]])
    for columns, (low, high) in ranges:
        lows, highs = bounds[:, columns]
        bounds[:, columns] = lows.clip(min=low), highs.clip(max=high)
    fields = {"qpos": bounds[:, :positions], "qvel": bounds[:, positions:]}
    return {field: limits for field, limits in fields.items() if np.isfinite(limits).any()}

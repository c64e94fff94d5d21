"""The options that `diagnose`, `finetune` and `collect` share."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from advisor.progress import OnProgress, silent
from advisor_rl.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Options:
    """Each field is a keyword argument of those functions, and an option of their commands."""

    # The environment
    env: Any = None
    """An id, "module:factory", an environment or a factory. None takes the one the files name."""
    env_kwargs: Mapping[str, Any] | None = None
    horizon: int | None = None
    simulator: bool | None = None
    """Whether random actions and parallel copies are harmless. None trusts only Gymnasium's own."""
    parallel_envs: int | None = None
    """The most episodes to play at once. None leaves it to the route."""
    route: Literal["auto", "gymnasium", "mujoco", "warp"] = "auto"
    """What steps the physics of rollouts."""
    seed: int = 0
    device: str = "auto"

    # The test
    margin: float | None = None
    score_range: tuple[float, float] | None = None
    episodes: int | None = None
    """A fixed sample. None stops as soon as the verdict is clear, or at 100 episodes."""
    alpha: float = 0.05
    test: Literal["guarded", "welch"] = "guarded"
    data_return: float | None = None
    """J(π_D), where the user knows it better than the dataset does."""

    # What the files do not say
    keys: Mapping[str, str] | None = None
    observation_keys: Sequence[str] | None = None
    reward: Callable[..., Any] | str | None = None
    activation: str | None = None
    action_scale: Literal["bounds", "unit", "raw"] | None = None
    normalizer: str | None = None
    policy_output: str | None = None
    trust: bool = False

    on_progress: OnProgress = silent

    def __post_init__(self) -> None:
        for name, least in (("horizon", 1), ("parallel_envs", 1), ("episodes", 1), ("seed", 0)):
            object.__setattr__(self, name, at_least(least, name, getattr(self, name)))
        if self.route not in ("auto", "gymnasium", "mujoco", "warp"):
            raise InputError(f"--route is {self.route}. Use auto, gymnasium, mujoco or warp.")
        if self.data_return is not None and not math.isfinite(self.data_return):
            raise InputError(f"--data-return is {self.data_return}. Give a finite return.")
        if isinstance(self.observation_keys, str):
            keys = [key.strip() for key in self.observation_keys.split(",")]
            object.__setattr__(self, "observation_keys", keys)

    def recorded(self) -> dict[str, Any]:
        """What a run's settings.json keeps of them."""
        return {name: value for name, value in vars(self).items() if name != "on_progress"}


def at_least(least: int, name: str, value: Any) -> Any:
    """`value` as a plain int, or None. 3e5 counts as a whole number."""
    if value is None:
        return None
    whole = int(value) if isinstance(value, float) and value.is_integer() else value
    if not hasattr(whole, "__index__") or whole < least:
        option = name.replace("_", "-")
        raise InputError(f"--{option} is {value}. Give a whole number of {least} or more.")
    return operator.index(whole)

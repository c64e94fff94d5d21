"""Anchored TD3: an actor that is held near a trailing copy of itself, its anchor.

Critics that have seen few steps are right only near the policy that took them. The anchor bounds
each move, and the rate at which it follows sets how fast the policy can change.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from advisor_rl.networks import Mlp
from advisor_rl.settings import AgentSettings

_ANCHORED = AgentSettings(
    "td3",
    polyak=0.005,
    critic_polyak=0.03,
    actor_critics="mean",
    pessimism=0.5,
    return_steps=3,
    policy_delay=1,
    target_noise=0.1,
    exploration_noise=0.25,
    normalize_q=True,
    anchor_polyak=1e-3,
    average_actor=True,
)

_ACTOR_LR, _CRITIC_LR, _NARROW = 3e-4, 1e-3, 64
"""An Adam step moves a layer's output in proportion to its width, so wider ones get less."""
_WEIGHT_PER_ACTION = 0.02
"""The more actions there are, the more of the critics' gradient is noise."""
_BRIEF_SIGHT, _SHORT_SIGHT, _USUAL_SIGHT, _LONG_SIGHT = 0.95, 0.98, 0.99, 0.995
_BRIEF_HORIZON = 100
_TYPICAL_Q = 50.0
_NOISE_TAPER = 0.4

_FASTEST = 10.0
_SLOWING = 0.1, 0.6
"""Places in the score range. Between them the anchor slows from `_FASTEST` times its rate to it."""
_QUIETENING = 0.5, 0.8
_MEMORY_STEPS = 1_000


class Level(NamedTuple):
    """A policy's return, in the range from a useless policy's to an expert's."""

    score: float
    low: float
    high: float


@dataclass(frozen=True)
class Survey:
    """What the data and the first episodes show of a task."""

    horizon: int
    mean_reward: float = 0.0
    """In absolute value, as is `largest_reward`."""
    largest_reward: float = 0.0
    delayed: bool = True
    """Whether an action may pay much later: episodes can end early, or rewards are sparse."""

    @property
    def brief(self) -> bool:
        """Whether an action shows its worth within a few steps."""
        return not self.delayed and self.horizon <= _BRIEF_HORIZON


def anchored_settings(
    survey: Survey,
    actor: Mlp,
    critic: Mlp,
    own: AgentSettings,
    *,
    inherits_critics: bool,
    discount: float | None = None,
) -> AgentSettings:
    """`own` are the checkpoint's settings, and `discount` is the user's."""
    discount = _discount(survey, own.discount) if discount is None else discount
    if inherits_critics:  # a steady reward keeps its value under the new discount
        ratio = (1 - discount) / (1 - own.discount) if discount != own.discount else 1.0
        scale, shift = own.reward_scale * ratio, own.reward_shift * ratio
    else:
        typical = max(survey.mean_reward / max(1 - discount, 1e-6), survey.largest_reward)
        scale, shift = _TYPICAL_Q / typical if typical else 1.0, 0.0
    return replace(
        _ANCHORED,
        actor_lr=_ACTOR_LR * _narrowness(actor),
        critic_lr=_CRITIC_LR * _narrowness(critic),
        discount=discount,
        # The later steps of a return carry their exploration noise into it.
        return_steps=1 if survey.brief else _ANCHORED.return_steps,
        reward_scale=scale,
        reward_shift=shift,
        anchor_weight=_WEIGHT_PER_ACTION * actor.sizes[-1],
        # Where a policy can fall, the noise makes it fall in training before it would in use.
        noise_taper=1.0 if survey.delayed else _NOISE_TAPER,
    )


def _discount(survey: Survey, own: float) -> float:
    """A short sight gives the cleaner gradient, wherever it is enough."""
    needed = min(max(1 - 5 / survey.horizon, _SHORT_SIGHT), _LONG_SIGHT)
    if not survey.delayed:
        needed = _BRIEF_SIGHT if survey.brief else _SHORT_SIGHT
    # A checkpoint that sees further than is usual was tuned by somebody who found that it must.
    return max(needed, own) if own > _USUAL_SIGHT else needed


def _narrowness(mlp: Mlp) -> float:
    return _NARROW / max((_NARROW, *mlp.sizes[1:-1]))


class Pace:
    """How boldly to learn. A poor policy has little to lose, and a good one needs precision.

    It goes by the best that training has reached, so a policy that slips is not let go.
    """

    def __init__(self, level: Level | None, settings: AgentSettings) -> None:
        self._level, self._settings = level, settings
        self.recent = self.best = level.score if level else 0.0

    @property
    def anchor_rate(self) -> float:
        boldness = 1 - self._progress(*_SLOWING) if self._level else 0
        return min(self._settings.anchor_polyak * _FASTEST**boldness, 1)

    def noise_share(self) -> float:
        return self._settings.noise_taper ** self._progress(*_QUIETENING)

    def note(self, episode_return: float, steps: int) -> None:
        self.recent += (1 - math.exp(-steps / _MEMORY_STEPS)) * (episode_return - self.recent)
        self.best = max(self.best, self.recent)

    def start_over(self) -> None:
        """The policy has been discarded, and with it all that there was to lose."""
        self.recent = self.best = self._level.low if self._level else 0.0

    def _progress(self, start: float, end: float) -> float:
        """From 0 to 1, between two places in the score range."""
        if self._level is None:
            return 0.0
        place = (self.best - self._level.low) / (self._level.high - self._level.low)
        return min(max((place - start) / (end - start), 0.0), 1.0)

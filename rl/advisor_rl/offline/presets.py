"""Each domain's network sizes and settings for Cal-QL and ReBRAC."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from advisor_rl.data.dataset import Transitions
from advisor_rl.errors import InputError
from advisor_rl.settings import AgentSettings

REWARD_SPAN = 10.0
"""What the published transforms make of a sparse reward, and so what Cal-QL's weight suits."""


def _only(*values: int) -> Callable[[Transitions], bool]:
    return lambda rows: bool(np.isin(rows.rewards, values).all())


def _counts_subtasks(rows: Transitions) -> bool:
    """D4RL's kitchen pays for a subtask at every later step. Gymnasium's pays for it once."""
    assert rows.lasts is not None
    changes = np.diff(rows.rewards)[~rows.lasts[:-1]]
    return _only(0, 1, 2, 3, 4)(rows) and bool(2 * (changes < 0).sum() < (changes > 0).sum())


@dataclass(frozen=True)
class Preset:
    actor_hidden: tuple[int, ...]
    critic_hidden: tuple[int, ...]
    settings: AgentSettings
    suits: Callable[[Transitions], bool] | None = None
    """Whether the rewards are those that its transform was published for. None has no transform."""

    def scaled_to(self, rewards: np.ndarray) -> Preset:
        """With no shift, which would change the task wherever an episode can end early."""
        span = float(max(rewards.max(), 0) - min(rewards.min(), 0))
        settings = replace(self.settings, reward_scale=REWARD_SPAN / span, reward_shift=0.0)
        return replace(self, settings=settings)


def _any(rows: Transitions) -> bool:
    return True


_CALQL = AgentSettings(
    "sac", actor_lr=1e-4, temperature_lr=1e-4, backup_entropy=False, max_backup=True
)
_REBRAC = AgentSettings("td3", normalize_q=True, critic_bc_weight=0.01)
_QUICK_REBRAC = replace(_REBRAC, actor_lr=1e-3, critic_lr=1e-3)

PRESETS: Mapping[str, Mapping[str, Preset]] = {
    "calql": {
        "default": Preset(
            (256,) * 2,
            (256,) * 2,
            replace(_CALQL, actor_lr=3e-4, temperature_lr=3e-4, max_backup=False),
        ),
        "locomotion": Preset((256,) * 2, (256,) * 2, _CALQL, _any),
        "maze": Preset(
            (256,) * 2,
            (256,) * 4,
            replace(_CALQL, reward_scale=10, reward_shift=-5, cql_weight=1, cql_target_gap=0.8),
            _only(0, 1),
        ),
        "adroit": Preset(
            (512,) * 2,
            (512,) * 3,
            replace(_CALQL, reward_scale=10, reward_shift=5, cql_weight=1),
            _only(-1, 0),
        ),
        "kitchen": Preset(
            (512,) * 3,
            (512,) * 3,
            replace(_CALQL, reward_shift=-4, cql_importance=False),
            _counts_subtasks,
        ),
    },
    "rebrac": {
        "default": Preset((256,) * 2, (256,) * 2, _QUICK_REBRAC),
        "locomotion": Preset(
            (256,) * 3, (256,) * 3, replace(_QUICK_REBRAC, batch_size=1024, bc_weight=0.01), _any
        ),
        "maze": Preset(
            (256,) * 3,
            (256,) * 3,
            replace(
                _REBRAC,
                discount=0.999,
                critic_lr=5e-5,
                reward_scale=100,
                bc_weight=0.003,
                critic_bc_weight=0.002,
            ),
            _only(0, 1),
        ),
        "adroit": Preset(
            (256,) * 3, (256,) * 3, replace(_REBRAC, bc_weight=0.1, critic_bc_weight=0.5), _any
        ),
        "kitchen": Preset((256,) * 3, (256,) * 3, replace(_REBRAC, bc_weight=0.1)),
    },
}

_IDS = {
    "locomotion": r"(hopper|walker2d|halfcheetah|ant)-",
    "maze": r"(antmaze|pointmaze|maze2d)[-_]",
    "adroit": r"adroithand|(pen|door|hammer|relocate)-",
    "kitchen": r"frankakitchen-|kitchen-",
}


def domain_of(env_id: str | None, given: str | None = None) -> str:
    """The name of the preset: the one `given`, or else that of a benchmark's environment."""
    if given is None:
        found = (name for name, pattern in _IDS.items() if re.match(pattern, env_id or "", re.I))
        return next(found, "default")
    if given not in (names := PRESETS["calql"]):
        raise InputError(f"There is no preset {given}. There are: {', '.join(names)}.")
    return given

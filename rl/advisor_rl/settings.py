"""The hyperparameters that a checkpoint hands on to fine-tuning."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class AgentSettings:
    """A file's own values where it records them, else the published defaults of SAC and TD3."""

    algorithm: Literal["sac", "td3"] = "td3"
    discount: float = 0.99
    polyak: float = 0.005
    batch_size: int = 256
    actor_lr: float = 3e-4
    critic_lr: float = 3e-4
    reward_scale: float = 1.0
    """The critics are in units of reward * reward_scale + reward_shift."""
    reward_shift: float = 0.0
    actor_critics: Literal["min", "mean", "first"] = "min"
    """Which value of the ensemble the actor climbs."""

    # SAC
    temperature: float = 1.0
    temperature_lr: float = 3e-4
    """Zero for a fixed temperature."""
    target_entropy: float | None = None
    """None for minus the number of actions."""
    backup_entropy: bool = True
    """Whether the critics' values include the entropy bonus."""

    # TD3; noise is in unit actions
    policy_delay: int = 2
    target_noise: float = 0.2
    target_noise_clip: float = 0.5
    exploration_noise: float = 0.1
    return_steps: int = 1
    """The rewards of this many online steps are summed before the target bootstraps."""
    anchor_weight: float = 0.0
    """How hard the actor is held near a slow average of itself, against Q / |Q|."""
    anchor_polyak: float = 2e-4

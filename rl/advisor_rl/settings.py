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
    return_steps: int = 1
    """The rewards of this many online steps are summed before the target bootstraps."""
    anchor_weight: float = 0.0
    """How hard the actor is held near its anchor, against Q / |Q|."""

    # SAC
    temperature: float = 1.0
    temperature_lr: float = 3e-4
    """Zero for a fixed temperature."""
    target_entropy: float | None = None
    """None for `entropy_per_action` times the number of actions."""
    entropy_per_action: float = -1.0
    backup_entropy: bool = True
    """Whether the critics' values include the entropy bonus."""

    # Cal-QL's term, where SAC is regularised
    cql_weight: float = 5.0
    cql_samples: int = 10
    cql_importance: bool = True
    cql_target_gap: float | None = None
    """With it, the weight is learned so as to hold the term at this value."""
    max_backup: bool = False
    """Whether the target takes the best of `cql_samples` next actions."""

    # TD3; noise is in unit actions
    policy_delay: int = 2
    target_noise: float = 0.2
    target_noise_clip: float = 0.5
    exploration_noise: float = 0.1
    noise_taper: float = 1.0
    """The share of that noise which is left to a policy near the top of its score range."""
    normalize_q: bool = False
    """Whether the actor's loss is divided by |Q|. Adam's moments depend on it; the optimum not."""
    anchor_polyak: float = 2e-4
    """The rate at which the anchor follows the actor."""
    critic_polyak: float | None = None
    """The rate of the critics' targets at each of their updates. None goes by `polyak`."""
    pessimism: float = 1.0
    """Where the target lies between the mean of two critics (0) and the lower one (1)."""
    average_actor: bool = False
    """Whether to evaluate and keep the target actor, whose weights average the actor's jitter."""

    # ReBRAC's terms, where TD3 is regularised
    bc_weight: float = 0.05
    critic_bc_weight: float = 0.0

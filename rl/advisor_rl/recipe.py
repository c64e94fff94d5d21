"""How to fine-tune, as frozen data. It needs no torch."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import UnionType
from typing import Any, Literal, get_args, get_origin, get_type_hints

from advisor_rl.errors import InputError
from advisor_rl.settings import AgentSettings

MAX_CRITICS = 100
MAX_WIDTH = 8192

_RESET_SETTINGS = {"layers": "last-layers", "keep": "shrink-perturb", "threshold": "dormant"}
_REGULARISER_SETTINGS = "cql_", "max_backup", "bc_weight", "critic_bc_weight"


@dataclass(frozen=True)
class Reset:
    """Renewing weights of the actor and the critics, with their targets and Adam's moments."""

    kind: Literal["full", "last-layers", "shrink-perturb", "dormant"] = "full"
    at: int = 0
    """The steps of learning after which it first happens. At 0 it comes before the warm-up."""
    every: int | None = None
    """The steps from one to the next. None for only one."""
    layers: int = 1
    """For "last-layers"."""
    keep: float = 0.8
    """For "shrink-perturb": θ ← keep · θ + (1 - keep) · θ_fresh."""
    threshold: float = 0.025
    """For "dormant": the share of its layer's mean activity up to which a unit is recycled."""

    def __post_init__(self) -> None:
        _check_types("The reset", Reset, vars(self))
        _refuse(
            "The reset",
            {
                "at must not be negative": self.at < 0,
                "every and layers must be at least 1": self.layers < 1
                or (self.every is not None and self.every < 1),
                "keep and threshold must be at least 0 and below 1": not (
                    0 <= self.keep < 1 and 0 <= self.threshold < 1
                ),
                "dormant units are found on collected steps, so at must be above 0": (
                    self.kind == "dormant" and not self.at
                ),
            }
            | {
                f'{name} needs kind = "{kind}"': getattr(self, name) != getattr(Reset, name)
                for name, kind in _RESET_SETTINGS.items()
                if kind != self.kind
            },
        )

    def is_due(self, learning_steps: int) -> bool:
        since = learning_steps - self.at
        return since == 0 or (since > 0 and self.every is not None and since % self.every == 0)


@dataclass(frozen=True)
class Recipe:
    name: str

    # Stability around π0
    warmup_steps: int = 0
    """Steps that are collected before the first update."""
    regularize: bool = False
    """Keep the offline method's term: Cal-QL's on SAC, ReBRAC's on TD3."""
    kl_weight: float = 0.0
    """The pull toward the first actor against Q / |Q|: KL for SAC, squared distance for TD3."""
    lr_warmup_steps: int = 0
    """The steps of learning over which both learning rates rise from zero."""
    anchored: bool = False
    """Go on as anchored TD3, with settings that follow from the task, not from the checkpoint."""
    data_fit_updates: int = 0
    """Critics that are fitted before the actor moves get so many updates, mostly on the dataset."""

    # Stability around the data
    replay: Literal["none", "append", "separate", "generated"] = "none"
    offline_share: float = 0.5
    """The part of every batch that is not online, under "separate" and "generated" replay."""

    clone_updates: int = 0
    """Clone the data in so many updates, and start from a clone if it plays better than π0."""

    # Plasticity
    reset: Reset | None = None

    update_ratio: int = 1
    """Critic updates for each step of the environment. The actor has one at most."""
    critics: int | None = None
    """None keeps the checkpoint's. Another number means new critics, with LayerNorm."""
    width: int = 256
    """Of the two hidden layers of new networks, where the checkpoint has no critics to go by."""
    agent: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """Fields of `AgentSettings` that replace the checkpoint's."""

    def __post_init__(self) -> None:
        subject = f"The recipe {self.name}"
        _check_types(subject, Recipe, vars(self))
        _check_types(subject, AgentSettings, self.agent)
        numbers = [self.warmup_steps, self.kl_weight, self.lr_warmup_steps]
        numbers += [self.clone_updates, self.data_fit_updates]
        signed = "reward_shift", "target_entropy", "entropy_per_action"
        numbers += [v for k, v in self.agent.items() if _is_number(v) and k not in signed]
        counts = "batch_size", "policy_delay", "return_steps", "cql_samples"
        shares = "polyak", "anchor_polyak", "critic_polyak", "pessimism", "noise_taper"
        unused = [name for name in self.agent if name.startswith(_REGULARISER_SETTINGS)]
        full_reset = self.reset is not None and self.reset.kind == "full"
        _refuse(
            subject,
            {
                "steps, weights and rates must not be negative": min(numbers) < 0,
                f"update_ratio and {', '.join(counts)} must be at least 1": (
                    min(self.update_ratio, *(self.agent.get(name, 1) for name in counts)) < 1
                ),
                "the discount must be below 1": self.agent.get("discount", 0) >= 1,
                f"{', '.join(shares)} must be at most 1": (
                    max(self.agent.get(name) or 0 for name in shares) > 1
                ),
                "reward_scale must be above 0": self.agent.get("reward_scale") == 0,
                f"without regularize, nothing uses {' or '.join(unused)}": (
                    bool(unused) and not self.regularize
                ),
                "offline_share must be above 0 and at most 1": not 0 < self.offline_share <= 1,
                f"critics must be from 1 to {MAX_CRITICS}": (
                    self.critics is not None and not 1 <= self.critics <= MAX_CRITICS
                ),
                f"width must be from 1 to {MAX_WIDTH}": not 1 <= self.width <= MAX_WIDTH,
                "a reset at the start without replay would discard both the policy and the data": (
                    self.restarts and self.replay == "none"
                ),
                "an anchored recipe goes on as TD3, so for SAC name another, such as warmup": (
                    self.anchored and self.agent.get("algorithm") == "sac"
                ),
                "a KL term holds on to the policy that a full reset discards": (
                    full_reset and self.kl_weight > 0
                ),
                "the regulariser needs whole episodes, and generated steps belong to none": (
                    self.regularize and self.replay == "generated"
                ),
            },
        )

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Recipe:
        """The inverse of `dataclasses.asdict`."""
        return cls(**{**fields, "reset": fields["reset"] and Reset(**fields["reset"])})

    @property
    def hidden(self) -> tuple[int, int]:
        return self.width, self.width

    @property
    def restarts(self) -> bool:
        """Whether it starts from fresh networks, and so warms up with random actions."""
        return self.reset is not None and self.reset.kind == "full" and self.reset.at == 0


def _refuse(subject: str, problems: Mapping[str, bool]) -> None:
    if problem := next((text for text, found in problems.items() if found), None):
        raise InputError(f"{subject} is not valid: {problem}.")


def _check_types(subject: str, kind: type, values: Mapping[str, Any]) -> None:
    hints = get_type_hints(kind)
    for name, value in values.items():
        if name not in hints:
            raise InputError(f"{subject} has no setting {name}. There are: {', '.join(hints)}.")
        if not _fits(value, hint := hints[name]):
            choices = get_args(hint) if get_origin(hint) is Literal else ()
            wanted = " or ".join(choices) or getattr(hint, "__name__", hint)
            raise InputError(f"{subject} is not valid: {name} must be {wanted}, not {value!r}.")


def _fits(value: Any, hint: Any) -> bool:
    if get_origin(hint) is Literal:
        return value in get_args(hint)
    if isinstance(hint, UnionType):
        return any(_fits(value, each) for each in get_args(hint))
    if hint in (int, float):
        return _is_number(value) and isinstance(value, int | hint)
    return isinstance(value, get_origin(hint) or hint)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)

"""How to fine-tune, as frozen data. It needs no torch."""

from dataclasses import dataclass

from advisor_rl.errors import InputError

MAX_CRITICS = 100


@dataclass(frozen=True)
class Recipe:
    name: str
    warmup_steps: int = 0
    """Steps that are collected before the first update."""
    offline_share: float = 0.0
    """The part of every batch that comes from the dataset."""
    reset: bool = False
    """Start from fresh networks, optimisers and temperature, and warm up with random actions."""
    update_ratio: int = 1
    """Critic updates for each step of the environment. The actor has one at most."""
    critics: int | None = None
    """None keeps the checkpoint's. Another number means new critics, with LayerNorm."""

    def __post_init__(self) -> None:
        counts = self.warmup_steps, self.update_ratio, self.critics or 1
        problems = {
            "warmup_steps, update_ratio and critics must be integers": (
                not all(isinstance(count, int) for count in counts)
            ),
            "warmup_steps must not be negative": self.warmup_steps < 0,
            "offline_share must be at least 0 and below 1": not 0 <= self.offline_share < 1,
            "update_ratio must be at least 1": self.update_ratio < 1,
            f"critics must be from 1 to {MAX_CRITICS}": (
                self.critics is not None and not 1 <= self.critics <= MAX_CRITICS
            ),
            "a reset without offline replay would discard both the policy and the data": (
                self.reset and not self.offline_share
            ),
        }
        if problem := next((text for text, found in problems.items() if found), None):
            raise InputError(f"The recipe {self.name} is not valid: {problem}.")

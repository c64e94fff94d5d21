"""The one in-memory form of a policy and its training state, whatever file it came from."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from advisor_rl.actor import Actor
from advisor_rl.data.dataset import EnvRecord
from advisor_rl.errors import InputError
from advisor_rl.layout import Layout
from advisor_rl.networks import Network
from advisor_rl.policy import Policy
from advisor_rl.settings import AgentSettings

ACTIVATION = "activation"
NORMALISER = "normaliser"
SCALING = "action scaling"
KEY_ORDER = "key order"


@dataclass(frozen=True)
class Fact:
    """One thing that must be right for the loaded policy to be the trained one."""

    name: str
    """One of the four names above."""
    value: str
    source: str
    proved: bool = True
    """False where it is assumed: neither the file, the user nor the dataset establishes it."""
    fix: str = ""
    """How the user can settle it, as a sentence."""


@dataclass(frozen=True, eq=False)
class Unknowns:
    """What is left for `bind` to settle, once the environment and the dataset are known."""

    choices: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """For each open fact, the values that it may have, likeliest first."""
    missing: str = ""
    """Why the file is known to lack its normaliser, as a sentence."""
    maybe_fused: bool = False
    """Whether the second half of the output may be a log-std."""
    critic_in_env_units: bool = False
    """Whether the critic still takes the environment's actions, for want of their scale."""
    best_episodes: tuple[float, float] | None = None
    """The share of the dataset that training kept, and the discount by which it ranked episodes."""
    keys_given: bool = False
    """Whether the user has said in which order the parts of an observation are joined."""
    last_inputs: np.ndarray | None = None
    """(2, environments, width): a raw observation from the end of training, and the network's
    last input. That is either the same one normalised, or the raw one that came next."""


@dataclass(frozen=True, eq=False, repr=False)
class Checkpoint:
    """A policy, with whatever else its file holds for going on with training."""

    policy: Policy
    """An `Actor` where our networks hold it exactly, else an opaque function."""
    name: str = "policy"
    format: str = "function"
    critic: Network | None = None
    """Q of the actor's normalised observation followed by its unit action, one member a critic."""
    settings: AgentSettings = field(default_factory=AgentSettings)
    layout: Layout | None = None
    """The observation that the policy takes, where the file says."""
    env: EnvRecord | None = None
    facts: tuple[Fact, ...] = ()
    alternatives: tuple[Checkpoint, ...] = ()
    """Other readings of the same file that nothing has ruled out."""
    training_returns: np.ndarray | None = None
    """Raw returns of the last training episodes, where the file logs them."""
    notes: tuple[str, ...] = ()
    unknowns: Unknowns = field(default_factory=Unknowns)

    @property
    def actor(self) -> Actor | None:
        return self.policy if isinstance(self.policy, Actor) else None

    @property
    def unproved(self) -> tuple[Fact, ...]:
        return tuple(fact for fact in self.facts if not fact.proved)

    def stating(self, *facts: Fact) -> Checkpoint:
        """A copy in which `facts` replace those of the same name."""
        return replace(self, facts=tuple({f.name: f for f in (*self.facts, *facts)}.values()))

    def __call__(self, observations: np.ndarray) -> np.ndarray:
        """Deterministic actions in the environment's units, for raw observations."""
        return self.policy(observations)

    def q_values(self, observations: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """(critics, batch) for raw observations and actions in the environment's units."""
        if self.actor is None or self.critic is None:
            raise InputError(f"{self.name} holds no critic. Fine-tuning fits one.")
        unit = torch.from_numpy(np.asarray(self.actor.action_scale.to_unit(actions), np.float32))
        inputs = torch.cat([self.actor.inputs(observations), unit], dim=-1)
        return self.critic.mlp(self.critic.weights, inputs).squeeze(-1).numpy()

    def export(self, path: str | os.PathLike[str]) -> float:
        """Write the policy as .onnx or .pt2, and return its largest error against this one."""
        from advisor_rl.checkpoints.exporting import export

        return export(self, path)

    def __repr__(self) -> str:
        return f"Checkpoint({self.name!r}, format={self.format!r})"

"""A dataset and three policies for Pendulum, made on the spot."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from advisor.collecting import collect
from advisor_rl.actor import ActionScale, Actor, Head
from advisor_rl.checkpoints import Checkpoint, save_checkpoint
from advisor_rl.networks import Mlp, Network
from advisor_rl.settings import AgentSettings

ENV = "Pendulum-v1"
STEPS, WIDTH = 3_000, 64


def controller(effort: float) -> Callable[[np.ndarray], np.ndarray]:
    """Pump energy with a torque of `effort` until the pendulum is nearly upright, then balance."""

    def act(observations: np.ndarray) -> np.ndarray:
        cos, sin, speed = observations.T
        missing = 15 * (1 - cos) - speed**2 / 2  # the energy that it lacks to reach the top
        swing = (missing * np.where(speed < 0, -1, 1)).clip(-effort, effort)
        balance = -10 * np.arctan2(sin, cos) - 2 * speed
        return np.where(cos > 0.9, balance, swing).clip(-2, 2)[:, None]

    return act


strong = controller(effort=2.0)
gentle = controller(effort=0.5)


def write_inputs(folder: Path) -> tuple[Path, Path]:
    """Episodes of the gentle controller, and a small SAC agent that has learned nothing."""
    data, agent = folder / "data", folder / "untrained.safetensors"
    collect(gentle, ENV, episodes=300, out=data, parallel_envs=50)
    generator = torch.Generator().manual_seed(0)
    actor, critic = Mlp((3, WIDTH, WIDTH, 2)), Mlp((4, WIDTH, WIDTH, 1), members=2)
    policy = Actor(
        Network(actor, actor.initial(generator)),
        Head(stochastic=True),
        ActionScale.between(np.array([-2]), np.array([2])),
    )
    settings = AgentSettings("sac")
    critics = Network(critic, critic.initial(generator))
    save_checkpoint(Checkpoint(policy, critic=critics, settings=settings), agent)
    return data, agent

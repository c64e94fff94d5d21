"""Tiny tasks whose returns can be worked out on paper."""

from typing import ClassVar

import gymnasium as gym
import numpy as np
import torch

from advisor_rl.actor import ActionScale, Actor, Head
from advisor_rl.checkpoints import Checkpoint
from advisor_rl.networks import Mlp, Network
from advisor_rl.settings import AgentSettings


class Dial(gym.Env):
    """Pays the action itself on each of ten steps. The observation is noise."""

    observation_space = gym.spaces.Box(-1, 1, (2,))
    action_space = gym.spaces.Box(-1, 1, (1,))
    metadata: ClassVar = {"render_modes": []}

    def __init__(self):
        self.actions, self.closed, self.resets = [], False, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.resets += 1
        return self._observe(), {}

    def step(self, action):
        self.actions.append(float(action[0]))
        return self._observe(), float(action[0]), False, False, {}

    def close(self):
        self.closed = True

    def _observe(self):
        return self.np_random.uniform(-1, 1, 2).astype(np.float32)


def dial():
    return gym.wrappers.TimeLimit(Dial(), 10)


def constant(value):
    return lambda observations: np.full((len(observations), 1), value)


def dial_data(value, episodes=200, seed=0):
    """Episodes whose mean return is close to 10 * value."""
    rng = np.random.default_rng(seed)
    actions = (value + rng.normal(0, 0.02, (10 * episodes, 1))).clip(-1, 1).astype(np.float32)
    states = rng.uniform(-1, 1, (episodes, 11, 2)).astype(np.float32)
    return {
        "observations": states[:, :-1].reshape(-1, 2),
        "next_observations": states[:, 1:].reshape(-1, 2),
        "actions": actions,
        "rewards": actions[:, 0],
        "terminals": np.zeros(len(actions), bool),
        "timeouts": np.arange(len(actions)) % 10 == 9,
    }


def small_agent(algorithm="sac", *, lean=0.0, observations=2, critics=2, **settings):
    """An untrained agent whose action is close to tanh(lean)."""
    generator = torch.Generator().manual_seed(0)
    head = Head(stochastic=algorithm == "sac")
    actor = Mlp((observations, 16, 16, 1 + head.stochastic))
    weights = actor.initial(generator)
    weights["2.weight"] *= 0.1
    weights["2.bias"][0] = torch.tensor([lean, -4.0][: 1 + head.stochastic])
    critic = Mlp((observations + 1, 16, 16, 1), members=critics or 1)
    return Checkpoint(
        Actor(Network(actor, weights), head, ActionScale.identity(1)),
        critic=Network(critic, critic.initial(generator)) if critics else None,
        settings=AgentSettings(algorithm, **{"batch_size": 32, **settings}),
    )

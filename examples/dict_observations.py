"""Pretrain, diagnose and fine-tune in an environment of your own whose observations are a dict."""

import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np

import advisor


class Reach(gym.Env):
    """Move a hand in the plane to a goal."""

    observation_space = gym.spaces.Dict(
        goal=gym.spaces.Box(-1, 1, (2,), np.float64),
        hand=gym.spaces.Box(-np.inf, np.inf, (2,), np.float64),
    )
    action_space = gym.spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hand, self.goal = np.zeros(2), self.np_random.uniform(-1, 1, 2)
        return {"hand": self.hand, "goal": self.goal}, {}

    def step(self, action):
        self.hand = self.hand + 0.2 * action
        distance = float(np.linalg.norm(self.goal - self.hand))
        return {"hand": self.hand, "goal": self.goal}, -distance, False, False, {}


def make():
    return gym.wrappers.TimeLimit(Reach(), 20)


def demonstrator(observations):
    """A function gets flat rows, with the parts in the order of the observation space."""
    goal, hand = observations[:, :2], observations[:, 2:]
    return 3 * (goal - hand)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        demos, start, out = (Path(scratch, name) for name in ("demos", "start", "run"))
        task = {"env": make, "simulator": True}  # no robot: copies and random actions are harmless
        advisor.collect(demonstrator, episodes=40, out=demos, **task)
        advisor.pretrain("rebrac", demos, steps=2, hidden=(32, 32), out=start, **task)

        run = advisor.finetune(start, demos, steps=600, out=out, **task)
        print(run.diagnosis.regime, "-", run.diagnosis.recommendation.reason)
        print(f"{run.initial_return:.1f} to {run.delivered_return:.1f}")
        print("The policy takes", run.policy.layout)

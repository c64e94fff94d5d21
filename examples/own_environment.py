"""Diagnose a plain function in an environment of your own, against arrays in memory.

From the command line, with the arrays saved by `numpy.savez`:

    advisor diagnose examples/own_environment.py:cautious --data logs.npz \
        --env examples/own_environment.py:make --simulator
"""

import gymnasium as gym
import numpy as np

import advisor


class Slider(gym.Env):
    """Push a point along a line to zero."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,), np.float64)
    action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.uniform(-2, 2, 1)
        return self.position, {}

    def step(self, action):
        self.position = self.position + 0.2 * action
        return self.position, -abs(self.position[0]), False, False, {}


def make():
    return gym.wrappers.TimeLimit(Slider(), 30)


def cautious(observations):
    return -0.1 * observations


def logged_episode(env, seed):
    observations, actions, rewards = [env.reset(seed=seed)[0]], [], []
    for _ in range(30):
        actions.append((-5 * observations[-1]).clip(-1, 1))
        observation, reward, *_ = env.step(actions[-1])
        observations.append(observation)
        rewards.append(reward)
    return {"observations": observations, "actions": actions, "rewards": rewards}


if __name__ == "__main__":
    logs = [logged_episode(make(), seed) for seed in range(50)]
    diagnosis = advisor.diagnose(cautious, logs, env=make, simulator=True)
    print(diagnosis.regime, f"- gap {diagnosis.gap:.1f}, margin {diagnosis.margin:.1f}")

"""Data from the very environment that is rolled out, where a step does not show all that counts."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box

from advisor import NoVerdictError
from support.comparability import arrays, biases, collect, constant, diagnose, line, noisy


class Reach(gym.Env):
    """Steer a point to a goal. `rule(env, distance)` gives reward, terminal and truncation."""

    observation_space = Box(-np.inf, np.inf, (4,), np.float64)
    action_space = Box(-1, 1, (2,), np.float64)

    def __init__(self, rule):
        self.rule = rule

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.goal, self.trap = self.np_random.uniform(-1, 1, (3, 2))
        self.closest = np.inf
        return np.append(self.position, self.goal), {}

    def step(self, action):
        self.position = self.position + 0.1 * action
        distance = np.linalg.norm(self.position - self.goal)
        reward, terminated, truncated = self.rule(self, distance)
        self.closest = min(self.closest, distance)
        observation = np.append(self.position, self.goal)
        return observation, float(reward), bool(terminated), bool(truncated), {}


def reach(rule):
    return lambda: gym.wrappers.TimeLimit(Reach(rule), 40)


def steer(gain):
    return lambda o: (gain * (o[:, 2:] - o[:, :2])).clip(-1, 1)


RULES = {
    "unseen trap": lambda env, d: (1 - d, np.linalg.norm(env.position - env.trap) < 0.2, False),
    "chance of an end": lambda env, d: (1 - d, d < 0.2 and env.np_random.random() < 0.05, False),
    "chance of a reward": lambda env, d: (d < 0.15 and env.np_random.random() < 0.5, False, False),
    "paid once": lambda env, d: (d < 0.1 <= env.closest, False, False),
    "truncated at the goal": lambda env, d: (-d, False, d < 0.1),
}


@pytest.mark.parametrize("simulator", [True, False])
@pytest.mark.parametrize("rule", RULES.values(), ids=RULES)
def test_the_data_keeps_its_return_and_gets_no_bias(rule, simulator):
    data = collect(reach(rule), noisy(steer(5), 0.3), 25)
    found = diagnose(steer(5), arrays(data), reach(rule), episodes=20, simulator=simulator)
    assert found.dataset.mean == pytest.approx(data.rewards.sum() / 25)
    assert not biases(found)


def test_another_reward_rule_still_shows_without_replay():
    data = collect(reach(lambda env, d: (-d, False, False)), noisy(steer(5), 0.3), 25)
    with pytest.raises(NoVerdictError, match="reward rules differ"):
        diagnose(steer(5), data, reach(lambda env, d: (1 - d, False, False)), simulator=False)


def test_a_sparse_reward_in_other_units_shows_without_replay():
    env = reach(lambda env, d: (d < 0.1, d < 0.1, False))
    data = collect(env, noisy(steer(5), 0.3), 25)
    with pytest.raises(NoVerdictError, match=r"pays 0 or 1 where .* records 0 or 10"):
        diagnose(steer(5), arrays(data, rewards=10 * data.rewards), env, (0, 1), simulator=False)


@pytest.mark.parametrize("simulator", [True, False])
def test_an_episode_whose_late_reward_is_lost_does_not_count(simulator):
    env = line(6, pay=lambda env: env.x > 3.5, stop=lambda env: env.x > 3.5)
    data = collect(env, constant(1), 4)
    late = arrays(data, rewards=np.append(0, data.rewards[:-1]))
    found = diagnose(constant(1), late, env, (0, 1), simulator=simulator)
    assert (found.regime, found.dataset.mean, found.dataset.episodes) == ("comparable", 1, 3)

"""Feeding a bare learner."""

import numpy as np

from advisor_rl.data import Transitions


def feed(learner, rows, *, episode_over=False):
    """Consecutive steps of one episode."""
    count = len(rows.rewards)
    for i in range(count):
        step = rows.taking(slice(i, i + 1))
        learner.observe(step._replace(lasts=np.array([episode_over and i == count - 1])))


def train(learner, task, steps):
    """Yield each step with what the learner did for it."""
    envs, observations = task.own_batch(), None
    for step in range(1, steps + 1):
        if observations is None:
            observations = envs.reset([step])
        actions = learner.act(observations)
        following, rewards, terminated, done, _ = envs.step(actions)
        learner.observe(Transitions(observations, actions, rewards, following, terminated, done))
        observations = None if done[0] else following
        yield step, list(iter(learner.work, None))

"""Scripted experts for the tasks that have no public checkpoint, and one dense reward."""

import numpy as np

_U = np.array([[-1, 1], [0, 1], [1, 1], [1, 0], [1, -1], [0, -1], [-1, -1]])
"""The centres of the U-maze's cells, from one end to the other."""

_UPPER_ARM, _FOREARM = 0.1, 0.11


def maze(observation):
    """Head for the next cell along the U, or for the goal once it is in this one."""
    goal, position, velocity = observation[2:4], observation[4:6], observation[6:8]
    here, there = (np.square(_U - point).sum(1).argmin() for point in (position, goal))
    target = goal if here == there else _U[here + np.sign(there - here)]
    return np.clip(10 * (target - position) - velocity, -1, 1)


def reach(observation):
    """Turn both joints to the nearer of the two poses that put the fingertip on the target."""
    angles = np.arctan2(observation[2:4], observation[0:2])
    (x, y), speeds = observation[4:6], observation[6:8]
    cosine = (x * x + y * y - _UPPER_ARM**2 - _FOREARM**2) / (2 * _UPPER_ARM * _FOREARM)
    elbow = np.arccos(np.clip(cosine, -1, 1)) * np.array([1, -1])
    bend = np.arctan2(_FOREARM * np.sin(elbow), _UPPER_ARM + _FOREARM * np.cos(elbow))
    shoulder_turn = (np.arctan2(y, x) - bend - angles[0] + np.pi) % (2 * np.pi) - np.pi
    turns = np.stack([shoulder_turn, elbow - angles[1]], axis=1)
    return np.clip(0.15 * turns[np.square(turns).sum(1).argmin()] - 0.035 * speeds, -1, 1)


def nearness(observations, actions, next_observations):
    """The maze's dense reward, for batches: exp(-distance to the goal)."""
    return np.exp(-np.linalg.norm(next_observations[:, :2] - next_observations[:, 2:4], axis=1))

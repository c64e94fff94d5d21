"""Gymnasium's own pilot for LunarLander, as a policy. It needs gymnasium[box2d]."""

from gymnasium.envs.box2d.lunar_lander import LunarLander, heuristic

_LANDER = LunarLander(continuous=True)


def pilot(observation):
    return heuristic(_LANDER, observation)

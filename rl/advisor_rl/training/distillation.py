"""Cloning a policy that our networks cannot hold, so that it can be fine-tuned."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from advisor_rl.actor import Actor, Head
from advisor_rl.envs import Task
from advisor_rl.offline.cloning import Cloner, fresh_actor
from advisor_rl.policy import Policy, StatefulPolicy
from advisor_rl.rollouts import Episode, Stream, episode_seeds, roll_out
from advisor_rl.training.start import env_scale

_ROUNDS = 4
_EPISODES = 10
_UPDATES = 2_000


def distil(
    teacher: Policy,
    task: Task,
    played: Sequence[Episode],
    hidden: Sequence[int],
    seed: int,
    on_round: Callable[[int, int], None],
) -> tuple[Actor, int]:
    """The clone, and the steps of the environment that it took beyond the teacher's `played`.

    In a simulator the clone also plays, and the teacher labels the states that it strays into
    (DAgger; Ross et al., 2011). A robot only ever runs the teacher.
    """
    scale = env_scale(task)
    observations = np.concatenate([episode.observations[:-1] for episode in played])
    actions = np.concatenate([episode.actions for episode in played])
    generator = torch.Generator().manual_seed(episode_seeds(seed, Stream.DISTILLATION, 1)[0])
    clone = fresh_actor(observations, scale, hidden, Head("clip"), generator)
    spent = 0
    for done in range(_ROUNDS):
        on_round(done, _ROUNDS)
        if done and task.simulator:
            seeds = episode_seeds(seed, Stream.DISTILLATION, _EPISODES, start=done * _EPISODES)
            visited = [episode.observations[:-1] for episode in roll_out(clone, task, seeds)]
            observations = np.concatenate([observations, *visited])
            actions = np.concatenate([actions, *(_labels(teacher, states) for states in visited)])
            spent += sum(map(len, visited))
        clone = fit_actions(clone, observations, actions, _UPDATES, generator)
    return clone, spent


def fit_actions(
    actor: Actor,
    observations: np.ndarray,
    actions: np.ndarray,
    updates: int,
    generator: torch.Generator,
) -> Actor:
    """Regress a clipping actor on actions, under a cosine schedule."""
    cloner = Cloner(actor, (observations, actions), updates, generator)
    for _ in range(updates):
        cloner.update()
    return cloner.actor


def _labels(teacher: Policy, states: np.ndarray) -> np.ndarray:
    """The teacher's actions along one episode's states."""
    if not isinstance(teacher, StatefulPolicy):
        return np.reshape(teacher(states.copy()), (len(states), -1))
    teacher.reset()
    return np.array([np.ravel(teacher(state[None].copy())) for state in states])

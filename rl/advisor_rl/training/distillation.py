"""Cloning a policy that our networks cannot hold, so that it can be fine-tuned."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from advisor_rl.actor import Actor, Head, Normalizer
from advisor_rl.agents.parameters import Parameters
from advisor_rl.envs import Task
from advisor_rl.networks import Mlp, Network
from advisor_rl.policy import Policy, StatefulPolicy
from advisor_rl.rollouts import Episode, Stream, episode_seeds, roll_out
from advisor_rl.training.start import HIDDEN, env_scale

_ROUNDS = 4
_EPISODES = 10
_UPDATES = 2_000
_BATCH = 256
_LR = 1e-3


def distil(
    teacher: Policy,
    task: Task,
    played: Sequence[Episode],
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
    spread = observations.std(axis=0, dtype=float)
    normalizer = Normalizer(
        observations.mean(axis=0, dtype=float), np.where(spread > 1e-6, spread, 1)
    )
    mlp = Mlp((task.layout.width, *HIDDEN, len(task.low)))
    generator = torch.Generator().manual_seed(episode_seeds(seed, Stream.DISTILLATION, 1)[0])
    clone = Actor(Network(mlp, mlp.initial(generator)), Head("clip"), scale, normalizer)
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
    mlp, inputs = actor.network.mlp, actor.inputs(observations)
    targets = torch.tensor(actor.action_scale.to_unit(actions).clip(-1, 1), dtype=torch.float32)
    parameters = Parameters.fresh(mlp.pack(actor.network.weights), _LR)

    def loss(vector: Tensor) -> tuple[Tensor, Tensor]:
        rows = torch.randint(len(inputs), (_BATCH,), generator=generator)
        output, wanted = mlp(mlp.unpack(vector), inputs[rows])[0], targets[rows]
        # Overshooting a bound that the teacher is at costs nothing: both are clipped to it.
        error = torch.where((wanted.abs() == 1) & (output * wanted > 1), 0, output - wanted)
        return error.square().mean(), error

    for update in range(updates):
        parameters.lr.fill_(_LR * (1 + math.cos(math.pi * update / updates)) / 2)
        parameters.descend(loss)
    return replace(actor, network=Network(mlp, parameters.snapshot(mlp).weights))


def _labels(teacher: Policy, states: np.ndarray) -> np.ndarray:
    """The teacher's actions along one episode's states."""
    if not isinstance(teacher, StatefulPolicy):
        return np.reshape(teacher(states.copy()), (len(states), -1))
    teacher.reset()
    return np.array([np.ravel(teacher(state[None].copy())) for state in states])

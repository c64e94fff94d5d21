"""The gradient steps that one step of the environment pays for, on buffers that never move.

That lets the same code run eagerly, compiled, and as a CUDA graph.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from advisor_rl.agents.agent import Agent, Metrics, State
from advisor_rl.compiling import Step, graphed
from advisor_rl.training.replay import Replay


class Updates:
    def __init__(
        self, agent: Agent, state: State, replay: Replay, batch_size: int, most_critic_steps: int
    ) -> None:
        self._agent, self._state, self._replay = agent, state, replay
        self._rows = replay.table.rows.new_zeros(batch_size, replay.table.rows.shape[1])
        self._batch = replay.batch(self._rows)
        # What is drawn on the host: for each critic step, its rows and its target's two critics,
        # and the noise of the actor's step followed by theirs.
        self._picks = np.zeros((most_critic_steps, batch_size + 2), np.int64)
        self._picks[:, -1] = 1
        draws = 1 + most_critic_steps * agent.draws
        self._noise = np.zeros((draws, *self._batch.actions.shape), np.float32)
        hosted = [torch.from_numpy(self._picks), torch.from_numpy(self._noise)]
        picks, noise = placed = [tensor.to(self._rows.device) for tensor in hosted]
        self._uploads = list(zip(placed, hosted, strict=True)) if noise.is_cuda else []
        self._actor_noise = noise[0]
        self._inputs = [
            (row[:-2], own_noise, row[-2:])
            for row, own_noise in zip(picks, noise[1:].split(agent.draws), strict=True)
        ]
        self._critic = Step(agent.critic_step, (state, self._batch), *self._inputs[0][1:])
        self._actor = Step(agent.actor_step, (state, self._batch), self._actor_noise)
        self.steps = self._critic, self._actor
        self._graphs: dict[tuple[int, bool], Callable[[], Metrics]] = {}

    def __call__(
        self, critic_steps: int, actor: bool, offline_share: float | None, rng: np.random.Generator
    ) -> Metrics:
        """Each critic step has its own batch, and the actor's step takes the last of them."""
        members = self._agent.critics.mlp.members
        for picks in self._picks[:critic_steps]:
            picks[:-2] = self._replay.draw(len(self._rows), offline_share, rng)
            if members > 2:
                picks[-2:] = rng.permutation(members)[:2]
        noise = self._noise[not actor : 1 + critic_steps * self._agent.draws]
        rng.standard_normal(dtype=np.float32, out=noise)
        for placed, hosted in self._uploads:  # CUDA stages unpinned memory before it returns
            placed.copy_(hosted, non_blocking=True)
        if (kind := (critic_steps, actor)) not in self._graphs:
            self._graphs[kind] = graphed(partial(self._run, *kind), self._state)
        return self._graphs[kind]()

    def _run(self, critic_steps: int, actor: bool) -> Metrics:
        for places, noise, pair in self._inputs[:critic_steps]:
            torch.index_select(self._replay.table.rows, 0, places, out=self._rows)
            metrics = self._critic.run(noise, pair)
        return metrics | self._actor.run(self._actor_noise) if actor else metrics

"""The one online loop, for both agents and every recipe."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from advisor_rl.data.dataset import Transitions
from advisor_rl.envs import Task
from advisor_rl.rollouts import Stream, episode_seeds
from advisor_rl.training.learner import Learner


class Tick(NamedTuple):
    step: int
    learning: bool
    """Whether the actor has begun to move."""
    was_reset: bool
    episode_return: float | None
    """The return of the training episode that ended on this step."""
    env_free: bool
    """Whether the caller may use the environment before it asks for the next step."""


def train(
    learner: Learner, task: Task, steps: int, seed: int, on_fit: Callable[[int, int], None]
) -> Iterator[Tick]:
    """Act, observe and update `steps` times, and yield after each."""
    envs, recipe, reset = task.own_batch(), learner.recipe, learner.recipe.reset
    episodes, total, observations = 0, 0.0, None
    for step in range(1, steps + 1):
        if observations is None:
            observations = envs.reset(episode_seeds(seed, Stream.TRAINING, 1, start=episodes))
        warming_up = step <= recipe.warmup_steps
        actions = learner.act(observations, uniform=warming_up and recipe.restarts)
        actions = actions.clip(task.low, task.high)
        result = envs.step(actions)
        learner.observe(
            Transitions(
                observations, actions, result.rewards, result.observations, result.terminated
            ),
            episode_over=result.done[0],
        )
        if step == recipe.warmup_steps:
            learner.fit_critic(on_fit)
        if not warming_up:
            learner.update()
        was_reset = False
        if reset and not warming_up and step < steps and reset.is_due(step - recipe.warmup_steps):
            learner.reset(reset)
            was_reset = True
        total += float(result.rewards[0])
        if result.done[0]:
            yield Tick(step, not warming_up, was_reset, total, env_free=True)
            episodes, total, observations = episodes + 1, 0.0, None
        else:
            yield Tick(step, not warming_up, was_reset, None, env_free=task.pool.copyable)
            observations = result.observations

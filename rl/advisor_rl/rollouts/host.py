"""Playing a group of episodes side by side on the host, with one call of the policy a step."""

from collections.abc import Sequence

import numpy as np

from advisor_rl.envs import Batch, Step, Task
from advisor_rl.envs.batch import as_sent
from advisor_rl.errors import AdvisorError, InputError
from advisor_rl.policy import Policy, StatefulPolicy
from advisor_rl.rollouts.episodes import Episode


def play(policy: Policy, envs: Batch, seeds: Sequence[int], route: str) -> list[Episode]:
    if isinstance(policy, StatefulPolicy):
        policy.reset()
    task, slots = envs.task, list(range(len(seeds)))
    first = current = envs.reset(seeds)
    log = []
    while slots:
        actions = act(policy, current.copy(), task)
        step = envs.step(actions, slots)
        log.append((slots, actions, *step))
        current = step.observations
        if step.done.any():
            slots, current = np.compress(~step.done, slots).tolist(), current[~step.done]
    owners, actions, *columns = map(np.concatenate, zip(*log, strict=True))
    each = np.split(owners.argsort(kind="stable"), np.bincount(owners).cumsum()[:-1])
    return [
        episode_of(task, start, actions[rows], Step(*(c[rows] for c in columns)), seed, route)
        for start, rows, seed in zip(first, each, seeds, strict=True)
    ]


def episode_of(
    task: Task, start: np.ndarray, actions: np.ndarray, steps: Step, seed: int, route: str
) -> Episode:
    """`actions` and `steps` have a row for each step of the one episode."""
    reports = steps.successes
    return Episode(
        observations=np.concatenate([start[None], steps.observations], dtype=task.dtype),
        actions=as_sent(task, actions).reshape(actions.shape),
        rewards=steps.rewards.astype(float),
        terminated=bool(steps.terminated[-1]),
        success=None if np.isnan(reports).all() else bool((reports == 1).any()),
        seed=seed,
        route=route,
    )


def act(policy: Policy, observations: np.ndarray, task: Task) -> np.ndarray:
    try:
        actions = np.array(policy(observations), dtype=float)
    except AdvisorError:
        raise
    except Exception as error:
        raise policy_failure(task, observations.shape, error) from error
    wanted = (len(observations), len(task.low))
    if actions.size != wanted[0] * wanted[1]:
        raise InputError(
            f"The policy gave actions of shape {actions.shape}, but {task.name} takes {wanted}. "
            "Check that it was made for this environment."
        )
    return actions.reshape(wanted)


def policy_failure(task: Task, shape: Sequence[int], error: Exception) -> InputError:
    return InputError(
        f"The policy failed on observations of shape {tuple(shape)} "
        f"({type(error).__name__}: {error}). Check that it was made for {task.name}."
    )

"""Rolling a policy out for its own sake: for its returns, or to write a dataset."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from advisor.folders import require_unused
from advisor.load_check import choose_reading
from advisor.options import Options
from advisor.progress import Progress
from advisor.setting import Setting, open_setting
from advisor_rl.data import Dataset, write_minari
from advisor_rl.envs import Task
from advisor_rl.errors import InputError
from advisor_rl.files import user_path
from advisor_rl.layout import TIME_LEFT, Layout
from advisor_rl.policy import Policy
from advisor_rl.rollouts import Episode, Stream, as_dataset, episode_seeds, returns_of, roll_out


def rollout_returns(
    checkpoint: Any, env: Any = None, *, episodes: int, **options: Any
) -> np.ndarray:
    """The deterministic policy's returns on the start states that a diagnosis would use."""
    with open_setting(checkpoint, None, Options(env=env, episodes=episodes, **options)) as setting:
        setting = choose_reading(setting)
        return returns_of(_play(setting, setting.policy(), Stream.DIAGNOSIS))


def collect(
    checkpoint: Any,
    env: Any = None,
    *,
    episodes: int,
    out: str | os.PathLike[str],
    stochastic: bool = False,
    **options: Any,
) -> Dataset:
    """Write the policy's episodes to the folder `out` as a Minari dataset, and return them.

    With `stochastic`, a policy that has an action distribution samples from it.
    """
    folder = user_path(out)
    require_unused(folder)
    with open_setting(checkpoint, None, Options(env=env, episodes=episodes, **options)) as setting:
        setting = choose_reading(setting)
        task = setting.task
        policy = sampling_policy(setting) if stochastic else setting.policy()
        dataset = as_dataset(_play(setting, policy, Stream.COLLECTION), task, os.fspath(out))
        dataset = write_dataset(dataset, task, folder)
        assumed = (
            f"The policy's {fact.name} is assumed: {fact.value} ({fact.source}). {fact.fix}"
            for fact in setting.checkpoint.unproved
        )
        return replace(dataset, format="Minari", notes=tuple(assumed))


def write_dataset(dataset: Dataset, task: Task, folder: Path) -> Dataset:
    """With the parts of the observation that the environment gave and the policy took."""
    emitted = Layout.of(part for part in task.layout.parts if part[0] != TIME_LEFT)
    space = task.observation_space
    if isinstance(space, spaces.Dict):
        taken = {key.partition("/")[0] for key in emitted.keys}
        space = spaces.Dict([(key, part) for key, part in space.items() if key in taken])
    limit = task.time_limit
    dataset = dataset.arranged(emitted, task.horizon)
    write_minari(
        dataset,
        folder,
        env_spec=task.spec and replace(task.spec, max_episode_steps=limit),
        observation_space=space,
        action_space=task.action_space,
    )
    return dataset


def sampling_policy(setting: Setting) -> Policy:
    actor, options = setting.checkpoint.actor, setting.options
    if actor is None or not actor.head.stochastic:
        raise InputError(
            f"{setting.checkpoint.name} has no action distribution. Leave out --stochastic."
        )
    noise = np.random.default_rng(episode_seeds(options.seed, Stream.AGENT, 1))
    return actor.on(setting.policy_device, noise)


def _play(setting: Setting, policy: Policy, stream: Stream) -> list[Episode]:
    options = setting.options
    seeds = episode_seeds(options.seed, stream, options.episodes or 0)
    counts = iter(range(1, len(seeds) + 1))
    return roll_out(
        policy,
        setting.task,
        seeds,
        parallel=options.parallel_envs,
        on_episode=lambda _: options.on_progress(Progress("Rolling out", next(counts), len(seeds))),
    )

"""The data that a study makes itself: rollouts with noise, and mixtures."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from advisor.collecting import sampling_policy, write_dataset
from advisor.inputs import dataset_from
from advisor.load_check import choose_reading
from advisor.options import Options
from advisor.setting import open_recorded_task, open_setting
from advisor_rl.data import Dataset
from advisor_rl.envs import Task
from advisor_rl.errors import InputError
from advisor_rl.policy import Policy, StatefulPolicy
from advisor_rl.rollouts import Stream, as_dataset, episode_seeds, random_policy, roll_out

_AT_ONCE = 10
"""Noise comes from one stream, so the size of a group decides which episode gets which."""


def write_rollouts(
    out: Path, checkpoint: str | None, noise: float = 0.0, stochastic: bool = False, **given: Any
) -> None:
    """Without a `checkpoint` the actions are uniform. `noise` is an sd for actions within ±1."""
    options = Options(**given)
    if checkpoint is None:
        with open_recorded_task(None, None, options) as task:
            _write(random_policy(task, options.seed), task, options, out)
        return
    with open_setting(checkpoint, None, options) as setting:
        setting = choose_reading(setting)
        policy = sampling_policy(setting) if stochastic else setting.policy()
        _write(_noisy(policy, setting.task, noise, options.seed), setting.task, options, out)


def _write(policy: Policy, task: Task, options: Options, out: Path) -> None:
    seeds = episode_seeds(options.seed, Stream.COLLECTION, options.episodes or 0)
    episodes = roll_out(policy, task, seeds, parallel=_AT_ONCE)
    write_dataset(as_dataset(episodes, task), task, out)


def _noisy(policy: Policy, task: Task, noise: float, seed: int) -> Policy:
    rng = np.random.default_rng(episode_seeds(seed, Stream.AGENT, 1, start=1))
    reach = (task.high - task.low) / 2
    sd = noise * np.where(np.isfinite(reach), reach, 1)

    def act(observations: np.ndarray) -> np.ndarray:
        actions = policy(observations)
        return actions + rng.normal(0, sd, actions.shape)

    if isinstance(policy, StatefulPolicy):
        act.reset = policy.reset  # type: ignore[attr-defined]
    return act


def require_episodes(name: str, held: int, wanted: int | None) -> None:
    if wanted is not None and wanted > held:
        raise InputError(
            f"mix takes {wanted:,} episodes of {name}, which has {held:,}. Take fewer."
        )


def mixture(parts: Sequence[Mapping[str, Any]], options: Options) -> Dataset:
    """Each part's `episodes`, evenly spaced through its `data`, or all of them.

    It is joined in memory by each job that needs it, so its parts may be of any format.
    """
    loaded = []
    for part in parts:
        own = replace(options, keys=part.get("keys"), reward=part.get("reward"))
        loaded.append(_thinned(dataset_from(part["data"], own), part.get("episodes")))
    if len(loaded) == 1:
        return loaded[0]
    first = next((each for each in loaded if each.layout.named), loaded[0])
    if len({each.actions.shape[1] for each in loaded}) > 1:
        raise InputError("The mixed datasets differ in their actions. Mix data of one task.")
    loaded = [each.arranged(first.layout, options.horizon or 1) for each in loaded]
    starts = np.cumsum([0, *(each.steps for each in loaded)])

    def joined(name: str) -> Any:
        columns = [getattr(each, name) for each in loaded]
        return None if any(column is None for column in columns) else np.concatenate(columns)

    columns = "observations", "actions", "rewards", "final_observations", "terminals", "complete"
    return replace(
        first,
        **{name: joined(name) for name in (*columns, "successes")},
        offsets=np.cumsum([0, *joined("lengths")]),
        jumps=np.concatenate([each.jumps + at for each, at in zip(loaded, starts, strict=False)]),
        env=next((each.env for each in loaded if each.env), None),
        name="the mixture",
        notes=tuple(dict.fromkeys(note for each in loaded for note in each.notes)),
    )


def _thinned(dataset: Dataset, episodes: int | None) -> Dataset:
    held = len(dataset.lengths)
    require_episodes(dataset.name, held, episodes)
    if episodes is None:
        return dataset
    kept = np.zeros(held, bool)
    kept[np.arange(episodes) * held // episodes] = True
    rows = np.repeat(kept, dataset.lengths)
    places, kept_jumps = np.cumsum(rows) - 1, dataset.jumps[rows[dataset.jumps]]
    return replace(
        dataset,
        observations=dataset.observations[rows],
        actions=dataset.actions[rows],
        rewards=dataset.known_rewards()[rows],
        terminals=dataset.terminals[rows],
        offsets=np.cumsum([0, *dataset.lengths[kept]]),
        final_observations=dataset.final_observations[kept],
        complete=dataset.complete[kept],
        successes=None if dataset.successes is None else dataset.successes[kept],
        jumps=places[kept_jumps],
    )

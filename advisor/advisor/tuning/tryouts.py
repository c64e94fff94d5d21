"""Drawing a better first policy out of the data: clones, which are played against π0."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from advisor.acceleration import compile_if_worthwhile
from advisor.progress import Progress
from advisor.setting import Setting
from advisor.tuning.curve import Trial
from advisor.tuning.driving import play
from advisor.tuning.plan import Plan
from advisor_rl.actor import Head
from advisor_rl.checkpoints import Checkpoint
from advisor_rl.data import Transitions
from advisor_rl.devices import pick_device
from advisor_rl.offline.cloning import Cloner, fresh_actor
from advisor_rl.rollouts import Episode, Stream, episode_seeds, returns_of
from advisor_rl.training.precision import pick_precision
from advisor_rl.training.start import env_scale

_CLONES = 2
_REPORT_EVERY = 500


class Winner(NamedTuple):
    clone: Checkpoint | None
    """None for π0."""
    episodes: Sequence[Episode]
    steps: int = 0
    """Of the environment, which the tryouts took."""


def try_clones(
    setting: Setting, rows: Transitions, plan: Plan, played: Sequence[Episode], notes: list[str]
) -> Winner:
    """The best of π0, whose episodes are `played`, and of the clones. A tie goes to π0."""
    task, options = setting.task, setting.options
    if not played:
        notes.append("The data is not cloned, since a tuner plays no episode by itself.")
        return Winner(None, played)
    most = (_CLONES + task.simulator) * plan.eval_episodes * task.horizon
    if plan.budget is not None and 2 * most > plan.steps:
        notes.append(
            f"The data is not cloned: trying that could take {most:,} steps of the budget."
        )
        return Winner(None, played)

    def tryout(policy: Checkpoint) -> list[Episode]:
        return play(Trial("tryout", policy, Stream.TRYOUT), plan.eval_episodes, task, options)

    # A simulator gives all of them the same start states. A robot's would differ anyway.
    own = tryout(setting.checkpoint) if task.simulator else []
    best, source, spent = Winner(None, own or played), "", list(own)
    for name, chosen in _selections(rows):
        clone = _clone(setting, rows, chosen, plan, f"Cloning {name}")
        spent += (episodes := tryout(clone))
        if _mean(episodes) > _mean(best.episodes):
            best, source = Winner(clone, episodes), name
    if best.clone is not None:
        notes.append(
            f"Fine-tuning starts from a clone of {source}, which scores "
            f"{_mean(best.episodes):,.1f} against the policy's {_mean(own or played):,.1f}."
        )
    return best._replace(steps=sum(len(episode.rewards) for episode in spent))


def best_episodes(rows: Transitions) -> np.ndarray:
    """The rows of the episodes whose return is nearer the best than the mean.

    Of a mixture that is the experts' part, however large. "Best" leaves out the luckiest 1%.
    """
    assert rows.lasts is not None
    episode = np.cumsum(rows.lasts) - rows.lasts
    returns = np.bincount(episode, rows.rewards)
    best = np.quantile(returns, 0.99, method="higher")
    return (returns >= min((returns.mean() + best) / 2, best))[episode]


def _selections(rows: Transitions) -> Iterator[tuple[str, np.ndarray | slice]]:
    yield "the data", slice(None)
    if not (best := best_episodes(rows)).all():
        yield "the data's best episodes", best


def _clone(
    setting: Setting, rows: Transitions, chosen: np.ndarray | slice, plan: Plan, stage: str
) -> Checkpoint:
    """It standardises by all of the data, which its critics will see too."""
    options, updates = setting.options, plan.recipe.clone_updates
    generator = torch.Generator().manual_seed(episode_seeds(options.seed, Stream.AGENT, 1, 3)[0])
    hidden, device = (plan.recipe.width,) * 2, pick_device(options.device)
    actor = fresh_actor(rows.observations, env_scale(setting.task), hidden, Head("clip"), generator)
    precision = pick_precision(plan.precision, device, actor.network.mlp)
    examples = rows.observations[chosen], rows.actions[chosen]
    cloner = Cloner(actor, examples, updates, generator, device, precision)
    # A compiler that fails here fails for the agent too, which says so.
    compile_if_worthwhile(cloner, _CLONES * updates, plan.compile, options.on_progress, [])
    for done in range(updates):
        if done % _REPORT_EVERY == 0:
            options.on_progress(Progress(stage, done, updates))
        cloner.update()
    return replace(setting.checkpoint, policy=cloner.checkpoint().policy, critic=None)


def _mean(episodes: Sequence[Episode]) -> float:
    return float(returns_of(episodes).mean())

"""Drawing a better first policy out of the data: clones, which are played against π0."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from advisor.acceleration import compile_if_worthwhile
from advisor.progress import Progress
from advisor.setting import Setting
from advisor.tuning.curve import Trial
from advisor.tuning.driving import play
from advisor.tuning.plan import CLOSING_EVALUATIONS, Plan
from advisor_rl.actor import ActionScale, Head
from advisor_rl.checkpoints import Checkpoint
from advisor_rl.data import Transitions
from advisor_rl.devices import pick_device
from advisor_rl.envs import Task
from advisor_rl.offline.cloning import Cloner, fresh_actor
from advisor_rl.rollouts import Episode, Stream, episode_seeds, returns_of, steps_of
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


@dataclass(frozen=True, eq=False)
class Tryouts:
    setting: Setting
    rows: Transitions
    """The dataset's."""
    plan: Plan

    @cached_property
    def selections(self) -> dict[str, np.ndarray | slice]:
        """The rows that each clone learns from."""
        dataset, horizon = self.setting.dataset, self.setting.task.horizon
        assert dataset is not None
        episodes = dataset.episodes_of(dataset.trainable_rows(horizon))
        best = best_episodes(self.rows.rewards, episodes, dataset.complete)
        found: dict[str, np.ndarray | slice] = {"the data": slice(None)}
        return found if best.all() else found | {"the data's best episodes": best}

    @property
    def evaluations(self) -> int:
        """One for each clone, and in a simulator one for π0."""
        return len(self.selections) + self.setting.task.simulator

    def winner(self, played: Sequence[Episode], notes: list[str]) -> Winner:
        """The best of π0, whose episodes are `played`, and of the clones. A tie goes to π0."""
        # A simulator gives all of them the same start states. A robot's would differ anyway.
        own = self._play(self.setting.checkpoint) if self.setting.task.simulator else []
        best, source, spent = Winner(None, own or played), "", steps_of(own)
        for name in self.selections:
            episodes = self._play(clone := self._clone(name))
            spent += steps_of(episodes)
            if _mean(episodes) > _mean(best.episodes):
                best, source = Winner(clone, episodes), name
        if best.clone is not None:
            notes.append(
                f"Fine-tuning starts from a clone of {source}, which scores "
                f"{_mean(best.episodes):,.1f} against the policy's {_mean(own or played):,.1f}."
            )
        return best._replace(steps=spent)

    def cloner(self, chosen: np.ndarray | slice) -> Cloner:
        """It standardises by all of the data, which its critics will see too."""
        options, plan, rows = self.setting.options, self.plan, self.rows
        (seed,) = episode_seeds(options.seed, Stream.AGENT, 1, start=3)
        generator, device = torch.Generator().manual_seed(seed), pick_device(options.device)
        scale, hidden = _action_scale(self.setting), plan.recipe.hidden
        actor = fresh_actor(rows.observations, scale, hidden, Head("clip"), generator)
        precision = pick_precision(plan.precision, device, actor.network.mlp)
        examples = rows.observations[chosen], rows.actions[chosen]
        updates = plan.recipe.clone_updates
        cloner = Cloner(actor, examples, updates, generator, device, precision)
        # A compiler that fails here fails for the agent too, which says so.
        compile_if_worthwhile(cloner, _CLONES * updates, plan.compile, options.on_progress, [])
        return cloner

    def _clone(self, name: str) -> Checkpoint:
        cloner, updates = self.cloner(self.selections[name]), self.plan.recipe.clone_updates
        for done in range(updates):
            if done % _REPORT_EVERY == 0:
                self.setting.options.on_progress(Progress(f"Cloning {name}", done, updates))
            cloner.update()
        return replace(self.setting.checkpoint, policy=cloner.checkpoint().policy, critic=None)

    def _play(self, policy: Checkpoint) -> list[Episode]:
        trial = Trial("tryout", policy, Stream.TRYOUT)
        return play(trial, self.plan.eval_episodes, self.setting.task, self.setting.options)


def budget_objection(task: Task, plan: Plan, spent: int) -> str | None:
    """A sentence, where tryouts could take over half of what a budget leaves for training."""
    evaluation = plan.eval_episodes * task.horizon
    most = (_CLONES + task.simulator) * evaluation
    if plan.budget is None or 2 * most <= plan.budget - spent - CLOSING_EVALUATIONS * evaluation:
        return None
    return f"The data is not cloned: trying that could take {most:,} steps of the budget."


def best_episodes(rewards: np.ndarray, episodes: np.ndarray, complete: np.ndarray) -> np.ndarray:
    """The rows of the `complete` episodes whose return is nearer the best than the mean.

    Of a mixture that is the experts' part, however large. "Best" leaves out the luckiest 1%.
    `rewards` and `episodes` are each row's. With no complete episode to go by, all are kept.
    """
    returns = np.bincount(episodes, rewards, len(complete))
    rated = complete & (np.bincount(episodes, minlength=len(complete)) > 0)
    if not rated.any():
        return np.ones(len(rewards), bool)
    best = np.quantile(returns[rated], 0.99, method="higher")
    return (rated & (returns >= min((returns[rated].mean() + best) / 2, best)))[episodes]


def _action_scale(setting: Setting) -> ActionScale:
    """The environment's bounds, or π0's own where it has none."""
    actor, task = setting.checkpoint.actor, setting.task
    if actor is None or actor.head.squash == "none" or task.bounded:
        return env_scale(task)
    return actor.action_scale


def _mean(episodes: Sequence[Episode]) -> float:
    return float(returns_of(episodes).mean())

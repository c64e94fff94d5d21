"""What the alternative metrics put in the place of returns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from advisor.comparability import Comparison, Finding
from advisor.comparability.comparison import scored_comparison
from advisor.load_check import doubt, fixes
from advisor.metrics import Metric
from advisor.progress import Progress
from advisor.setting import Setting
from advisor_evaluation import MarginRule, Sample, ScoreRange, Verdict, compare
from advisor_rl.actor import Head
from advisor_rl.data import Dataset, load_dataset
from advisor_rl.data.loading import RewardFunction
from advisor_rl.envs import Task
from advisor_rl.errors import InputError, NoVerdictError
from advisor_rl.offline.cloning import fresh_actor
from advisor_rl.rollouts import Episode, Stream, as_dataset, episode_seeds, returns_of, roll_out
from advisor_rl.training.distillation import fit_actions
from advisor_rl.training.start import env_scale

_BATCH = 2**13
_CLONE_HIDDEN = 256, 256
_CLONE_UPDATES = 1_000, 20_000
_CLONE_EPISODES = 100


def require_measurable(metric: Metric, setting: Setting) -> None:
    """Refuse, before anything is played, what the metric cannot be taken from."""
    checkpoint, task = setting.checkpoint, setting.task
    if metric is Metric.RETURN:
        return
    if setting.dataset is None:
        raise InputError(f"--metric {metric} needs the dataset's steps. Pass --data.")
    if metric is Metric.BC:
        if not task.simulator:
            raise InputError(
                "--metric bc plays a newly cloned policy, which is not done on what may be a "
                f"robot. If {task.name} is a simulator, pass --simulator."
            )
        return
    if metric is Metric.Q_FUNCTION:
        if checkpoint.actor is None or checkpoint.critic is None:
            raise InputError(
                f"{checkpoint.name} holds no critic, which --metric q-function needs. Use a "
                "checkpoint that was saved with its critics, or leave out --metric."
            )
        if setting.options.episodes:
            raise InputError("--metric q-function plays no episodes. Leave out --episodes.")
    if checkpoint.unproved:
        raise NoVerdictError(
            f"{doubt(checkpoint)}, and only its return can check a guess. {fixes(checkpoint)}"
        )


def compare_q_values(
    setting: Setting, comparison: Comparison | None, rule: MarginRule, data_return: float
) -> tuple[Verdict, MarginRule]:
    """Q(s, π0(s)) against Q(s, a) on the data's states, and `rule` in the critics' units.

    Summed along a logged episode, Q(s, π0(s)) − Q(s, a) estimates J(π0) − J(π_D) (the
    performance difference lemma). A gap in return is thus worth reward_scale / length in mean Q.
    """
    (policy, data), length = _mean_q_values(setting, comparison)
    unit, middle = setting.checkpoint.settings.reward_scale / length, data.mean()
    scores = rule.score_range
    low, high = (middle + unit * (end - data_return) for end in (scores.low, scores.high))
    source = f"{scores.source}, at {unit:.3g} in Q for each unit of return"
    rule = replace(
        rule, margin=unit * rule.margin, score_range=ScoreRange(low, high, source, known=False)
    )
    # Both sides share their states, whose values dwarf one action's effect. So the test is paired.
    paired = compare(middle + (policy - data), [middle], rule, exact_dataset=True)
    verdict = replace(
        paired,
        policy=Sample.of(policy),
        dataset=Sample.of(data),
        thin=None if paired.conclusive else "dataset",
        policy_episodes_needed=None,
        dataset_episodes_needed=paired.policy_episodes_needed,
    )
    return verdict, rule


def _mean_q_values(setting: Setting, comparison: Comparison | None) -> tuple[np.ndarray, float]:
    """(2, episodes), for π0's actions and for the data's; and the episodes' mean length."""
    dataset, task, policy = setting.dataset, setting.task, setting.policy()
    assert dataset is not None
    counted = dataset.lengths
    if comparison:
        counted = np.zeros_like(counted)
        counted[comparison.basis.scored.episodes] = comparison.basis.scored.lengths
    owners = np.repeat(np.arange(len(counted)), dataset.lengths)
    inside = np.arange(dataset.steps) < (dataset.offsets[:-1] + counted)[owners]
    rows = np.flatnonzero(inside & dataset.finite_rows())
    sums = np.zeros((2, len(counted)))
    for start in range(0, len(rows), _BATCH):
        setting.options.on_progress(Progress("Asking the critics", start, len(rows)))
        batch = rows[start : start + _BATCH]
        states = dataset.observations[batch]
        for total, actions in zip(sums, (policy(states), dataset.actions[batch]), strict=True):
            values = setting.checkpoint.q_values(states, actions.clip(task.low, task.high))
            np.add.at(total, owners[batch], values.mean(axis=0, dtype=float))
    seen, steps = np.unique(owners[rows], return_counts=True)
    return sums[:, seen] / steps, float(counted[seen].mean())


def clone_returns(setting: Setting) -> np.ndarray:
    """The returns of a policy that is regressed on the data's actions."""
    dataset, task, options = setting.dataset, setting.task, setting.options
    assert dataset is not None
    options.on_progress(Progress("Cloning the data's policy"))
    rows = dataset.finite_rows()
    states, actions = dataset.observations[rows], dataset.actions[rows]
    seed, *seeds = episode_seeds(options.seed, Stream.DISTILLATION, 1 + _CLONE_EPISODES)
    generator = torch.Generator().manual_seed(seed)
    updates = int(np.clip(len(states) // 2, *_CLONE_UPDATES))
    with torch.inference_mode(False):
        fresh = fresh_actor(states, env_scale(task), _CLONE_HIDDEN, Head("clip"), generator)
        clone = fit_actions(fresh, states, actions, updates, generator)
    options.on_progress(Progress("Playing the clone"))
    return returns_of(roll_out(clone, task, seeds, parallel=options.parallel_envs))


@dataclass(frozen=True)
class Proxy:
    """One dense reward, which scores the data and the rollouts alike."""

    reward: RewardFunction

    def returns(self, episodes: Sequence[Episode], task: Task) -> np.ndarray:
        return self._labelled(as_dataset(episodes, task), task).episode_returns()

    def rescored(self, comparison: Comparison) -> Comparison:
        """Its findings are those of the scoring alone, in the proxy's units."""
        task, basis = comparison.task, comparison.basis
        dataset = self._labelled(comparison.dataset, task)
        return scored_comparison(
            task, dataset, [], replayed=basis.replayed, random_starts=basis.random_starts
        )

    def _labelled(self, dataset: Dataset, task: Task) -> Dataset:
        # Rollouts record their actions within the bounds, and many logs do not.
        clipped = replace(dataset, actions=dataset.actions.clip(task.low, task.high))
        try:
            return load_dataset(clipped, reward=self.reward)
        except InputError as error:
            raise InputError(str(error).replace("--reward", "--dense-reward")) from error


def in_proxy_units(findings: Sequence[Finding], returns: np.ndarray, span: float) -> list[Finding]:
    """A bias takes the same share of the proxy's `span` as of the spread of all raw `returns`."""
    spread = float(np.ptp(returns))

    def converted(bound: float | None) -> float | None:
        return bound and (bound * span / spread if spread else None)

    return [replace(f, low=converted(f.low), high=converted(f.high)) for f in findings]

"""Diagnosing a checkpoint by rolling it out."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from advisor import comparability
from advisor.comparability import Comparison
from advisor.diagnosis import Diagnosis
from advisor.load_check import check_load, choose_reading, random_returns
from advisor.options import Options
from advisor.progress import Progress
from advisor.score_ranges import margin_rule, statistics_errors
from advisor.setting import Setting, open_setting
from advisor_evaluation import MarginRule, Verdict, compare, compare_sequentially
from advisor_rl.envs import Task
from advisor_rl.envs.registry import find_spec
from advisor_rl.errors import InputError
from advisor_rl.rollouts import Episode, Stream, episode_seeds, returns_of, roll_out

MAX_EPISODES = 100
LOOK_EVERY = 10


def diagnose(checkpoint: Any, data: Any, env: Any = None, **options: Any) -> Diagnosis:
    """Compare a policy's return with its dataset's, and recommend how to fine-tune it.

    Args:
        checkpoint: a path, a `Checkpoint`, a Stable-Baselines3 model or any callable policy.
        data: a path, a Minari id, a `Dataset` or arrays.
        env: an id, "module:factory", an environment or a factory; None takes the files' own.
        **options: the fields of `advisor.options.Options`.

    Raises:
        InputError: a file, the environment or an option cannot be used.
        NoVerdictError: the two returns are not comparable, or the load is in doubt.
    """
    with open_setting(checkpoint, data, Options(env=env, **options)) as setting:
        return Examination(choose_reading(setting)).diagnose()


class Examination:
    """One diagnosis in the making. What it reconciled and played outlasts a refused verdict."""

    def __init__(self, setting: Setting) -> None:
        self.setting = setting
        self.episodes: list[Episode] = []

    def play(self, count: int) -> np.ndarray:
        """The returns of π0's next `count` episodes."""
        options, start = self.setting.options, len(self.episodes)

        def keep(episode: Episode) -> None:
            self.episodes.append(episode)
            options.on_progress(Progress("Rolling out", len(self.episodes), options.episodes))

        options.on_progress(Progress("Rolling out", start, options.episodes))
        seeds = episode_seeds(options.seed, Stream.DIAGNOSIS, count, start)
        policy, task = self.setting.policy(), self.setting.task
        return returns_of(
            roll_out(policy, task, seeds, parallel=options.parallel_envs, on_episode=keep)
        )

    def diagnose(self) -> Diagnosis:
        options = self.setting.options
        comparison = self._reconcile()
        rule = self._rule(comparison)
        self.play(options.episodes or LOOK_EVERY)
        # An environment that cannot be replayed shows only now where it ends its episodes.
        if (refined := comparability.refine(comparison, self.episodes)) is not comparison:
            comparison, rule = self._adopt(refined), self._rule(refined)
        verdict = self._test(comparison.returns, rule)
        setting, task = self.setting, self.setting.task
        doubts = check_load(setting, verdict.policy.mean, rule.score_range)
        audit = comparability.audit(comparison, self.episodes, setting.policy(), seed=options.seed)
        if audit.exact_policy:
            verdict = self._test(comparison.returns, rule, exact_policy=True)
        findings = (*comparison.findings, *audit.findings, *doubts)
        comparability.require_comparable(findings, margin=rule.margin, regime_if=verdict.regime_if)
        no_reset = None if task.simulator else "the environment may be a robot (see --simulator)"
        if doubts or setting.checkpoint.unproved:
            no_reset = "it may have been loaded wrongly"
        return Diagnosis.of(
            verdict,
            rule,
            no_reset,
            findings=findings,
            load=setting.checkpoint.facts,
            env=task.name,
            horizon=task.horizon,
            seed=options.seed,
            policy_returns=tuple(returns_of(self.episodes).tolist()),
        )

    def _reconcile(self) -> Comparison:
        task, dataset, options = self.setting.task, self.setting.dataset, self.setting.options
        if options.data_return is not None:  # the dataset's own returns then play no part
            return Comparison(task, dataset, np.array([options.data_return], float), ())
        if dataset is None:
            raise InputError("A diagnosis needs a dataset. Pass --data, or --data-return VALUE.")
        options.on_progress(Progress("Checking the data against the environment"))
        return self._adopt(comparability.reconcile(task, dataset, seed=options.seed))

    def _adopt(self, comparison: Comparison) -> Comparison:
        self.setting = replace(self.setting, task=comparison.task, dataset=comparison.dataset)
        return comparison

    def _rule(self, comparison: Comparison) -> MarginRule:
        """It depends on the data and the task, and never on π0's returns."""
        setting, task = self.setting, comparison.task
        return margin_rule(
            setting.options,
            comparison.returns,
            reference=comparability.reference_range(comparison) if setting.dataset else None,
            task=_registered_name(task),
            random_returns=partial(random_returns, setting) if task.simulator else None,
        )

    def _test(self, logged: np.ndarray, rule: MarginRule, *, exact_policy: bool = False) -> Verdict:
        played, options = returns_of(self.episodes), self.setting.options
        exact = options.data_return is not None
        waiting = [played]  # the first look's episodes have been played already
        with statistics_errors():
            if exact_policy or options.episodes is not None:
                return compare(played, logged, rule, exact_policy=exact_policy, exact_dataset=exact)
            return compare_sequentially(
                lambda count: waiting.pop() if waiting else self.play(count),
                logged,
                rule,
                max_episodes=MAX_EPISODES,
                look_every=LOOK_EVERY,
                exact_dataset=exact,
            )


def _registered_name(task: Task) -> str | None:
    """The task's name where published scores apply: it has its registered arguments and horizon."""
    if task.record is None:
        return None
    spec = find_spec(task.record.id)
    changed = any(spec.kwargs.get(key) != value for key, value in task.record.kwargs.items())
    return None if changed or task.horizon != spec.max_episode_steps else spec.name

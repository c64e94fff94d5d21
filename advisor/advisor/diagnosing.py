"""Diagnosing a checkpoint by rolling it out."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from advisor import comparability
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
        setting, task = self.setting, self.setting.task
        logged = comparison.returns if comparison else np.array([options.data_return], float)
        rule = margin_rule(
            options,
            logged,
            reference=comparability.reference_range(comparison) if comparison else None,
            task=_registered_name(task),
            random_returns=partial(random_returns, setting) if task.simulator else None,
        )
        verdict = self._test(logged, rule)
        doubts = check_load(setting, verdict.policy.mean, rule.score_range)
        findings, returns = doubts, returns_of(self.episodes)
        if comparison is not None:
            audit = comparability.audit(
                comparison, self.episodes, setting.policy(), seed=options.seed
            )
            findings += (*comparison.findings, *audit.findings)
            retest = partial(compare, returns, exact_policy=audit.exact_policy)
            if audit.exact_policy:
                verdict = retest(logged, rule)
            same_level = replace(rule, alpha=max(verdict.level, 1e-6))
            comparability.require_comparable(
                findings,
                margin=rule.margin,
                regime_if=lambda shift: retest(logged + shift, same_level).regime,
            )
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
            policy_returns=tuple(returns.tolist()),
        )

    def _reconcile(self) -> comparability.Comparison | None:
        """None where the user gave J(π_D), so that the dataset's returns play no part."""
        setting = self.setting
        if setting.options.data_return is not None:
            return None
        if setting.dataset is None:
            raise InputError("A diagnosis needs a dataset. Pass --data, or --data-return VALUE.")
        setting.options.on_progress(Progress("Checking the data against the environment"))
        found = comparability.reconcile(setting.task, setting.dataset, seed=setting.options.seed)
        self.setting = replace(setting, task=found.task, dataset=found.dataset)
        return found

    def _test(self, logged: np.ndarray, rule: MarginRule) -> Verdict:
        options = self.setting.options
        exact = options.data_return is not None
        with statistics_errors():
            if options.episodes is not None:
                return compare(self.play(options.episodes), logged, rule, exact_dataset=exact)
            return compare_sequentially(
                self.play, logged, rule, max_episodes=MAX_EPISODES, exact_dataset=exact
            )


def _registered_name(task: Task) -> str | None:
    """The task's name where published scores apply: it has its registered arguments and horizon."""
    if task.record is None:
        return None
    spec = find_spec(task.record.id)
    changed = any(spec.kwargs.get(key) != value for key, value in task.record.kwargs.items())
    return None if changed or task.horizon != spec.max_episode_steps else spec.name

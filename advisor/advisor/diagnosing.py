"""Diagnosing a checkpoint by rolling it out."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from advisor import comparability
from advisor.comparability import Comparison, Finding
from advisor.comparability.records import differences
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
        self._comparison: Comparison | None = None  # stays None where the user gave J(π_D)
        self._refined_on = 0

    def play(self, count: int) -> None:
        """Add π0's next `count` episodes."""
        options, start = self.setting.options, len(self.episodes)

        def keep(episode: Episode) -> None:
            self.episodes.append(episode)
            options.on_progress(Progress("Rolling out", len(self.episodes), options.episodes))

        options.on_progress(Progress("Rolling out", start, options.episodes))
        seeds = episode_seeds(options.seed, Stream.DIAGNOSIS, count, start)
        policy, task = self.setting.policy(), self.setting.task
        roll_out(policy, task, seeds, parallel=options.parallel_envs, on_episode=keep)

    def diagnose(self) -> Diagnosis:
        options = self.setting.options
        self._reconcile()
        rule = self._rule()  # before any rollout, so that a missing range costs no robot time
        verdict = self._test(rule)
        # An environment that cannot be replayed shows only in rollouts where its episodes end.
        while self._refine():
            rule = self._rule()
            verdict = self._test(rule)
        setting, task = self.setting, self.setting.task
        exact_policy = False
        findings = doubts = check_load(setting, verdict.policy.mean, rule.score_range)
        if comparison := self._comparison:
            policy = setting.policy()
            audit = comparability.audit(comparison, self.episodes, policy, seed=options.seed)
            findings = (*comparison.findings, *audit.findings, *doubts)
            exact_policy = audit.exact_policy
        verdict = self._test(rule, findings, exact_policy=exact_policy)
        comparability.require_comparable(findings, margin=rule.margin, regime_if=verdict.regime_if)
        no_reset = None if task.simulator else "the environment may be a robot (see --simulator)"
        if doubts or setting.checkpoint.unproved:
            no_reset = "it may have been loaded wrongly"
        return Diagnosis.of(
            verdict,
            rule,
            no_reset,
            findings=(*findings, *(Finding("reading", n) for n in setting.checkpoint.notes)),
            load=setting.checkpoint.facts,
            env=task.name,
            horizon=task.horizon,
            seed=options.seed,
            policy_returns=tuple(returns_of(self.episodes[: verdict.policy.episodes]).tolist()),
        )

    def _reconcile(self) -> None:
        task, dataset, options = self.setting.task, self.setting.dataset, self.setting.options
        if options.data_return is not None:
            return
        if dataset is None:
            raise InputError("A diagnosis needs a dataset. Pass --data, or --data-return VALUE.")
        options.on_progress(Progress("Checking the data against the environment"))
        self._adopt(comparability.reconcile(task, dataset, seed=options.seed))

    def _refine(self) -> bool:
        """Whether rollouts that it has not seen yet change how the data is scored."""
        before, seen = self._comparison, self._refined_on
        self._refined_on = len(self.episodes)
        if before is not None and seen < len(self.episodes):
            self._adopt(comparability.refine(before, self.episodes))
        return self._comparison is not before

    def _adopt(self, comparison: Comparison) -> None:
        self._comparison = comparison
        self.setting = replace(self.setting, task=comparison.task, dataset=comparison.dataset)

    def _logged(self) -> np.ndarray:
        given = self.setting.options.data_return
        return self._comparison.returns if self._comparison else np.array([given], float)

    def _rule(self) -> MarginRule:
        """It depends on the data and the task, and never on π0's returns."""
        setting, comparison = self.setting, self._comparison
        return margin_rule(
            setting.options,
            self._logged(),
            reference=comparability.reference_range(comparison) if comparison else None,
            task=_registered_name(setting.task),
            random_returns=partial(random_returns, setting) if setting.task.simulator else None,
        )

    def _test(
        self, rule: MarginRule, findings: Sequence[Finding] = (), *, exact_policy: bool = False
    ) -> Verdict:
        """A repeated test goes through the episodes already played before it asks for more."""
        logged, exact, drawn = self._logged(), self._comparison is None, 0
        fixed = self.setting.options.episodes

        def draw(count: int) -> np.ndarray:
            nonlocal drawn
            drawn += count
            if drawn > len(self.episodes):
                self.play(drawn - len(self.episodes))
            return returns_of(self.episodes[drawn - count : drawn])

        with statistics_errors():
            if exact_policy or fixed:
                played = draw(fixed or len(self.episodes))
                return compare(played, logged, rule, exact_policy=exact_policy, exact_dataset=exact)
            fragile = partial(comparability.is_fragile, findings)
            return compare_sequentially(draw, logged, rule, exact_dataset=exact, fragile=fragile)


def _registered_name(task: Task) -> str | None:
    """The task's name where published scores apply: it has its registered arguments and horizon."""
    if task.record is None:
        return None
    spec = find_spec(task.record.id)
    changed = differences(replace(task.record, kwargs={}), task)
    return None if changed or task.horizon != spec.max_episode_steps else spec.name

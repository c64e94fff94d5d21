"""Diagnosing a checkpoint by rolling it out."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from advisor import comparability, measuring
from advisor.comparability import Comparison, Finding
from advisor.comparability.records import differences
from advisor.diagnosis import Diagnosis
from advisor.load_check import check_load, choose_reading, random_episodes
from advisor.metrics import Metric, chosen_metric
from advisor.options import Options
from advisor.progress import Progress
from advisor.score_ranges import margin_rule, statistics_errors
from advisor.setting import Setting, open_setting
from advisor_evaluation import MarginRule, Verdict, compare, compare_sequentially
from advisor_rl.data.loading import RewardFunction
from advisor_rl.envs import Task
from advisor_rl.envs.registry import find_spec, import_named
from advisor_rl.errors import InputError
from advisor_rl.rollouts import (
    Episode,
    Stream,
    episode_seeds,
    in_whole_resets,
    returns_of,
    roll_out,
)

_MOST_EPISODES = 100


def diagnose(
    checkpoint: Any,
    data: Any,
    env: Any = None,
    *,
    metric: str = "return",
    dense_reward: RewardFunction | str | None = None,
    **options: Any,
) -> Diagnosis:
    """Compare a policy's return with its dataset's, and recommend how to fine-tune it.

    Args:
        checkpoint: a path, a `Checkpoint`, a Stable-Baselines3 model or any callable policy.
        data: a path, a Minari id, a `Dataset` or arrays.
        env: an id, "module:factory", an environment or a factory; None takes the files' own.
        metric: "q-function", "bc" and "dense-proxy" are diagnostics that predict less well.
        dense_reward: for "dense-proxy", a function like `reward`, or "module:function".
        **options: the fields of `advisor.options.Options`.

    Raises:
        InputError: a file, the environment or an option cannot be used.
        NoVerdictError: the two returns are not comparable, or the load is in doubt.
    """
    chosen = chosen_metric(metric, dense_reward)
    reward = import_named(dense_reward) if isinstance(dense_reward, str) else dense_reward
    proxy = None if reward is None else measuring.Proxy(reward)
    with open_setting(checkpoint, data, Options(env=env, **options)) as setting:
        measuring.require_measurable(chosen, setting)
        diagnosis = Examination(choose_reading(setting), chosen, proxy).diagnose()
    typed = {"data": data, "env": env, "metric": metric, "dense_reward": dense_reward, **options}
    normalizer = options.get("normalizer")
    normalizer = None if normalizer in ("none", "dataset") else normalizer
    return diagnosis.traced_to(
        [checkpoint], typed, checkpoint=checkpoint, data=data, normalizer=normalizer
    )


class Examination:
    """One diagnosis in the making. What it reconciled and played outlasts a refused verdict."""

    def __init__(
        self, setting: Setting, metric: Metric = Metric.RETURN, proxy: measuring.Proxy | None = None
    ) -> None:
        self.setting, self._metric, self._proxy = setting, metric, proxy
        self.episodes: list[Episode] = []
        self._comparison: Comparison | None = None  # stays None where the user gave J(π_D)
        self._scored: Comparison | None = None  # the same, under the proxy if there is one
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
        self._reconcile()
        rule = self._rule()  # before any rollout, so that a missing range costs no robot time
        if self._metric is Metric.Q_FUNCTION:
            return self._ask_critics(rule)
        verdict = self._test(rule)
        # An environment that cannot be replayed shows only in rollouts where its episodes end.
        while self._refine():
            rule = self._rule()
            verdict = self._test(rule)
        setting, exact_policy = self.setting, False
        doubts = () if self._proxy else check_load(setting, verdict.policy.mean, rule.score_range)
        findings = doubts
        if comparison := self._comparison:
            policy = setting.policy()
            audit = comparability.audit(
                comparison, self.episodes, policy, seed=setting.options.seed
            )
            findings = (*self._as_measured(comparison, audit.findings, rule), *doubts)
            exact_policy = audit.exact_policy
        verdict = self._test(rule, findings, exact_policy=exact_policy)
        comparability.require_comparable(findings, margin=rule.margin, regime_if=verdict.regime_if)
        played = self._scores(self.episodes[: verdict.policy.episodes])
        return self._diagnosis(
            verdict,
            rule,
            findings,
            route=", ".join(dict.fromkeys(episode.route for episode in self.episodes)),
            policy_returns=tuple(played.tolist()),
            logged=self._cloned if self._metric is Metric.BC else self._logged(),
        )

    def _ask_critics(self, rule: MarginRule) -> Diagnosis:
        comparison, data_return = self._comparison, float(self._logged().mean())
        with statistics_errors():
            verdict, rule = measuring.compare_q_values(self.setting, comparison, rule, data_return)
        return self._diagnosis(
            verdict, rule, self._as_measured(comparison, (), rule) if comparison else ()
        )

    def _diagnosis(
        self,
        verdict: Verdict,
        rule: MarginRule,
        findings: Sequence[Finding],
        **details: Any,
    ) -> Diagnosis:
        setting, task = self.setting, self.setting.task
        return Diagnosis.of(
            verdict,
            rule,
            self._metric,
            findings=(*findings, *(Finding("reading", n) for n in setting.checkpoint.notes)),
            load=setting.checkpoint.facts,
            env=task.name,
            horizon=task.horizon,
            seed=setting.options.seed,
            **details,
        )

    def _as_measured(
        self, comparison: Comparison, audited: Sequence[Finding], rule: MarginRule
    ) -> Sequence[Finding]:
        """The findings, with their biases of the raw return restated for the metric."""
        if self._proxy and self._scored:
            seen = np.append(comparison.returns, returns_of(self.episodes))
            raw = (*comparison.basis.findings, *audited)
            converted = measuring.in_proxy_units(raw, seen, rule.score_range.span)
            return *converted, *self._scored.findings
        findings = (*comparison.findings, *audited)
        if self._metric is Metric.RETURN:
            return findings
        # Neither the critics nor a clone rest on the data's return.
        return [replace(finding, low=0.0, high=0.0) for finding in findings]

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
        self._scored = self._proxy.rescored(comparison) if self._proxy else comparison
        self.setting = replace(self.setting, task=comparison.task, dataset=comparison.dataset)

    def _logged(self) -> np.ndarray:
        given = self.setting.options.data_return
        return self._scored.returns if self._scored else np.array([given], float)

    @cached_property
    def _cloned(self) -> np.ndarray:
        return measuring.clone_returns(self.setting)

    def _scores(self, episodes: Sequence[Episode]) -> np.ndarray:
        proxy = self._proxy
        return proxy.returns(episodes, self.setting.task) if proxy else returns_of(episodes)

    def _random_scores(self) -> np.ndarray:
        return self._scores(random_episodes(self.setting))

    def _rule(self) -> MarginRule:
        """It depends on the data and the task, and never on π0's returns."""
        setting, comparison = self.setting, self._comparison
        chance = self._random_scores if setting.task.simulator else None
        if self._proxy:  # published and recorded scores are in the task's own reward
            return margin_rule(setting.options, self._logged(), random_returns=chance)
        return margin_rule(
            setting.options,
            self._logged(),
            reference=comparability.reference_range(comparison) if comparison else None,
            task=_registered_name(setting.task),
            random_returns=chance,
        )

    def _test(
        self, rule: MarginRule, findings: Sequence[Finding] = (), *, exact_policy: bool = False
    ) -> Verdict:
        """A repeated test goes through the episodes already played before it asks for more."""
        logged, exact, drawn = self._logged(), self._comparison is None, 0
        if self._metric is Metric.BC:
            logged, exact = self._cloned, False
        fixed = self.setting.options.episodes

        def draw(count: int) -> np.ndarray:
            nonlocal drawn
            drawn += count
            if (missing := drawn - len(self.episodes)) > 0:
                ahead = in_whole_resets(self.setting.checkpoint.policy, self.setting.task, missing)
                self.play(min(ahead, (fixed or _MOST_EPISODES) - len(self.episodes)))
            return self._scores(self.episodes[drawn - count : drawn])

        with statistics_errors():
            if exact_policy or fixed:
                played = draw(fixed or len(self.episodes))
                return compare(played, logged, rule, exact_policy=exact_policy, exact_dataset=exact)
            fragile = partial(comparability.is_fragile, findings)
            return compare_sequentially(
                draw,
                logged,
                rule,
                max_episodes=_MOST_EPISODES,
                exact_dataset=exact,
                fragile=fragile,
            )


def _registered_name(task: Task) -> str | None:
    """The task's name where published scores apply: it has its registered arguments and horizon."""
    if task.record is None:
        return None
    spec = find_spec(task.record.id)
    changed = differences(replace(task.record, kwargs={}), task)
    return None if changed or task.horizon != spec.max_episode_steps else spec.name

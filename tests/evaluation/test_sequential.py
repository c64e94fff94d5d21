import numpy as np
import pytest
from scipy import stats

from advisor_evaluation import (
    MarginRule,
    Regime,
    ScoreRange,
    compare,
    compare_sequentially,
    pocock_levels,
)

RULE = MarginRule(0.05, ScoreRange(0, 1, "given", known=True))


def steady(value, calls):
    def draw(episodes):
        calls.append(episodes)
        return value + 0.1 * (-1.0) ** np.arange(episodes)

    return draw


def test_levels_match_the_published_boundaries():
    # Lan and DeMets's Pocock-type boundaries for five equal looks at one-sided 0.025
    boundaries = stats.norm.isf(pocock_levels(50, 10, 0.025))
    assert boundaries == pytest.approx([2.438, 2.427, 2.410, 2.397, 2.386], abs=2e-3)


@pytest.mark.parametrize("looks", [range(10, 101, 10), [10, 20, 23]])
def test_a_random_walk_crosses_the_boundaries_alpha_of_the_time(looks):
    looks = np.array(looks)
    steps = np.random.default_rng(0).normal(size=(400_000, len(looks)))
    z = np.cumsum(steps * np.sqrt(np.diff(looks, prepend=0)), axis=1) / np.sqrt(looks)
    crossed = z > stats.norm.isf(pocock_levels(int(looks[-1]), 10, 0.05))
    assert crossed.any(axis=1).mean() == pytest.approx(0.05, abs=0.001)


@pytest.mark.parametrize(("value", "regime"), [(0.9, "superior"), (0.1, "inferior")])
def test_a_wide_gap_stops_at_the_first_look(value, regime):
    calls = []
    verdict = compare_sequentially(steady(value, calls), [0.5], RULE, exact_dataset=True)
    assert (verdict.regime, verdict.conclusive, calls) == (regime, True, [10])
    assert verdict.level == pytest.approx(0.05 * np.log(1 + (np.e - 1) / 10), rel=2e-3)
    guarded = [*steady(value, [])(10), 0]
    oracle = stats.ttest_1samp(guarded, 0.55, alternative="greater")
    assert verdict.p_superior == pytest.approx(oracle.pvalue)


def test_comparable_stops_once_both_other_regimes_are_ruled_out():
    verdict = compare_sequentially(steady(0.5, []), np.full(1000, 0.5), RULE)
    assert (verdict.regime, verdict.conclusive) == ("comparable", True)
    assert 10 < verdict.policy.episodes < 100


def test_an_open_question_uses_the_whole_budget_and_no_more():
    calls = []
    verdict = compare_sequentially(steady(0.55, calls), [0.5], RULE, max_episodes=25)
    assert (verdict.regime, verdict.conclusive, calls) == ("comparable", False, [10, 10, 5])


def test_it_goes_on_only_while_more_rollouts_can_make_it_conclusive():
    def verdict(size, **options):
        return compare_sequentially(steady(0.8, []), np.full(size, 0.5), RULE, **options)

    decided = verdict(1, exact_dataset=True).policy.episodes
    assert (verdict(2).policy.episodes, verdict(2).thin) == (decided, "dataset")
    assert verdict(6).conclusive
    assert verdict(6).policy.episodes > decided


def test_one_look_is_a_fixed_sample():
    draw = steady(0.7, [])
    assert compare_sequentially(draw, [0.5], RULE, max_episodes=8) == compare(draw(8), [0.5], RULE)


def test_rare_falls_keep_false_verdicts_rare_and_power_high():
    rng = np.random.default_rng(0)

    def superior(gap):
        def draw(episodes):
            return np.where(rng.random(episodes) < 0.1, 0.1, 0.9) + rng.normal(0, 0.03, episodes)

        runs = (
            compare_sequentially(draw, 0.82 - gap, RULE, exact_dataset=True) for _ in range(1500)
        )
        return np.mean([verdict.regime is Regime.SUPERIOR for verdict in runs])

    assert superior(0.05) <= 0.05
    assert superior(0.15) >= 0.88


@pytest.mark.parametrize(
    ("draw", "options", "message"),
    [
        (lambda n: [1.0], {}, "gave 1 returns"),
        (lambda n: [np.nan] * n, {}, "finite"),
        (np.ones, {"look_every": 0}, "at least 1"),
        (np.ones, {"max_episodes": 10**9}, "looks"),
    ],
)
def test_bad_draws_and_budgets(draw, options, message):
    with pytest.raises(ValueError, match=message):
        compare_sequentially(draw, [0.5], RULE, **options)

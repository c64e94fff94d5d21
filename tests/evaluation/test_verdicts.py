import json
from dataclasses import asdict, replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.weightstats import DescrStatsW, ttest_ind

from advisor_evaluation import MarginRule, Regime, ScoreRange, compare

UNIT = ScoreRange(0, 1, "given", known=True)
RULE = MarginRule(0.05, UNIT)
WELCH = replace(RULE, test="welch")


def sample(mean, sd, size):
    steps = np.arange(size) - (size - 1) / 2
    return mean + sd * steps / steps.std(ddof=1)


def trials(successes, size):
    return np.arange(size) < successes


DATASET = sample(0.45, 0.12, 1000)


@pytest.mark.parametrize(
    ("policy", "p_superior", "p_inferior", "regime"),
    [
        ((0.60, 0.08, 10), 0.001638, 1, "superior"),
        ((0.30, 0.10, 10), 0.9999, 0.005763, "inferior"),
        ((0.52, 0.08, 10), 0.2268, 0.9995, "comparable"),
        ((0.52, 0.08, 100), 0.01268, 1, "superior"),
    ],
)
def test_welch_matches_worked_values_and_statsmodels(policy, p_superior, p_inferior, regime):
    returns = sample(*policy)
    verdict = compare(returns, DATASET, WELCH)
    assert verdict.regime == regime
    p_values = verdict.p_superior, verdict.p_inferior
    assert p_values == pytest.approx((p_superior, p_inferior), rel=1e-3)
    oracle = [
        ttest_ind(a, b, "larger", usevar="unequal", value=0.05)[1]
        for a, b in ((returns, DATASET), (DATASET, returns))
    ]
    guarded = compare(returns, DATASET, RULE)
    assert [guarded.welch_p_superior, guarded.welch_p_inferior] == pytest.approx(oracle)


def test_the_guard_is_a_weighted_episode_at_the_edge_of_all_that_was_seen():
    returns, dataset = sample(0.7, 0.1, 10), [-0.5, 1.5, 0.5]
    verdict = compare(returns, dataset, RULE)
    low, high = (DescrStatsW([*returns, edge], [1] * 10 + [1.1]) for edge in (-0.5, 1.5))
    assert verdict.p_superior == pytest.approx(low.ttest_mean(0.55, "larger")[1])
    assert verdict.p_inferior == pytest.approx(high.ttest_mean(0.45, "smaller")[1])


@pytest.mark.parametrize("size", [1, 2, 5, 10, 25, 50, 100])
def test_exact_error_rates_stay_within_alpha_at_every_success_rate(size):
    """The bounds on a success rate miss it at most 5% of the time, whichever side it is."""
    rates = np.linspace(0.005, 0.995, 991)[:, None]
    chances = stats.binom.pmf(np.arange(size + 1), size, rates)
    samples = [trials(k, size) for k in range(size + 1)]
    as_policy = [compare(each, 0, RULE, exact_dataset=True).interval for each in samples]
    as_dataset = [compare(0, each, RULE, exact_policy=True).interval for each in samples]
    for low, high in (np.transpose(as_policy), -np.transpose(as_dataset)[::-1]):
        assert (chances * (low > rates)).sum(axis=1).max() <= 0.05
        assert (chances * (high < rates)).sum(axis=1).max() <= 0.05


def test_ten_successes_in_ten_do_not_beat_ninety_percent():
    assert compare(trials(10, 10), trials(900, 1000), WELCH).regime is Regime.SUPERIOR
    assert compare(trials(10, 10), trials(900, 1000), RULE).regime is Regime.COMPARABLE


@pytest.mark.parametrize("size", [1, 2])
def test_a_tiny_dataset_gets_a_verdict_that_is_not_conclusive(size):
    verdict = compare(sample(0.4, 0.01, 100), [0.9] * size, RULE)
    assert (verdict.regime, verdict.conclusive, verdict.thin) == ("inferior", False, "dataset")
    assert verdict.policy_episodes_needed is None
    assert (verdict.welch_p_inferior is None) == (size == 1)
    assert compare(sample(0.4, 0.01, 100), [0.9] * size, RULE, exact_dataset=True).conclusive


@pytest.mark.parametrize(
    ("mean", "sizes", "thin"),
    [
        (0.6, (10, 1000), "policy"),
        (0.6, (1000, 5), "dataset"),
        (0.6, (5, 5), "both"),
        (0.46, (10, 1000), "policy"),
        (0.3, (5, 5), "both"),
    ],
)
def test_the_episodes_needed_settle_it(mean, sizes, thin):
    def verdict(policy=0, dataset=0):
        return compare(
            sample(mean, 0.1, sizes[0] + policy), sample(0.45, 0.1, sizes[1] + dataset), RULE
        )

    first = verdict()
    more = first.policy_episodes_needed or 0, first.dataset_episodes_needed or 0
    assert (first.conclusive, first.thin) == (False, thin)
    assert verdict(*more).conclusive
    assert verdict(*more).thin is None
    assert not verdict(*(max(each - 2, 0) for each in more)).conclusive


def test_no_number_of_episodes_settles_a_gap_on_the_margin():
    verdict = compare(sample(0.5, 0.1, 50), DATASET, RULE)
    assert not verdict.conclusive
    assert verdict.policy_episodes_needed is verdict.dataset_episodes_needed is None


@pytest.mark.parametrize("rule", [RULE, WELCH])
@pytest.mark.parametrize(("mean", "regime"), [(0.8, "superior"), (0.1, "inferior")])
def test_the_verdict_flips_at_the_flip_margin(rule, mean, regime):
    returns = sample(mean, 0.05, 20)
    flip = compare(returns, DATASET, rule).flip_margin
    assert compare(returns, DATASET, replace(rule, margin=flip - 1e-6)).regime == regime
    assert compare(returns, DATASET, replace(rule, margin=flip + 1e-6)).regime == "comparable"
    assert compare(sample(0.45, 0.05, 20), DATASET, rule).flip_margin is None


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("policy", "dataset", "regime"),
    [(1, 0, "superior"), (0, 1, "inferior"), (1, 0.95, "comparable"), (0.5, 0.55, "comparable")],
)
def test_constant_returns(policy, dataset, regime, dtype):
    policy, dataset = np.full(30, policy, dtype), np.full(30, dataset, dtype)
    assert compare(policy, dataset, RULE).regime == regime
    assert compare(policy, dataset, WELCH).regime == regime
    exact = compare(policy[:1], dataset[:1], RULE, exact_policy=True, exact_dataset=True)
    assert (exact.regime, exact.conclusive, exact.welch_p_superior) == (regime, True, None)


samples = st.lists(st.integers(-20, 120).map(lambda n: n / 100), min_size=1, max_size=40)


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(samples, samples, st.booleans(), st.booleans())
def test_verdicts_are_json_and_do_not_depend_on_units(policy, dataset, exact_policy, exact_dataset):
    exact = {"exact_policy": exact_policy, "exact_dataset": exact_dataset}
    verdict = compare(policy, dataset, MarginRule(np.float32(0.05), UNIT), **exact)
    json.dumps(asdict(verdict), allow_nan=False)
    assert verdict.interval[0] - 1e-9 <= verdict.gap <= verdict.interval[1] + 1e-9
    assert verdict.conclusive == (verdict.thin is None)

    rule = MarginRule(50, ScoreRange(-1007, -7, "given", known=True))
    mirrored = compare(-1000 * np.array(policy) - 7, -1000 * np.array(dataset) - 7, rule, **exact)
    assert mirrored.conclusive == verdict.conclusive
    assert mirrored.p_inferior == pytest.approx(verdict.p_superior, abs=1e-5)


@pytest.mark.parametrize(
    ("returns", "message"),
    [
        ([], "no policy's returns"),
        ([0.5, np.nan], "nan at index 1"),
        ([np.inf], "inf at index 0"),
        ([[1, 2], [3, 4]], r"shape \(2, 2\)"),
        ([[1], [2, 3]], "flat sequence"),
        (["good"], "flat sequence"),
    ],
)
def test_bad_returns(returns, message):
    with pytest.raises(ValueError, match=message):
        compare(returns, DATASET, RULE)


@pytest.mark.parametrize(
    "setting", [{"margin": -1}, {"margin": np.nan}, {"alpha": 0}, {"alpha": 0.5}, {"test": "z"}]
)
def test_bad_rules(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        replace(RULE, **setting)


def test_welch_needs_a_variance():
    with pytest.raises(ValueError, match="two episodes"):
        compare(DATASET, [0.5], WELCH)

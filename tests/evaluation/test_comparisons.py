import itertools

import numpy as np
import pytest
from scipy import stats

from advisor_evaluation import Challenge, Confusion, Regime, family_outcome, regrets, welch_p


@pytest.mark.parametrize("seed", range(20))
def test_welch_p_is_scipys(seed):
    rng = np.random.default_rng(seed)
    a, b = (rng.normal(rng.normal(), rng.uniform(0.1, 3), rng.integers(2, 9)) for _ in range(2))
    assert welch_p(a, b) == pytest.approx(stats.ttest_ind(a, b, equal_var=False).pvalue)


def test_welch_p_on_paper():
    # t = 3 / √2 with two degrees of freedom, for which p = 1 − t / √(t² + 2).
    assert welch_p([0, 2], [3, 5]) == pytest.approx(1 - (4.5 / 6.5) ** 0.5)


def test_constant_scores_differ_only_beyond_rounding():
    assert welch_p([1, 1, 1], [0, 0, 0]) == 0
    assert welch_p([0, 0], [0, 0]) == welch_p([0.1 + 0.2] * 3, [0.3] * 3) == 1


@pytest.mark.parametrize("scores", [[1], [], [1, np.nan], [1, np.inf]])
def test_scores_that_allow_no_test_are_refused(scores):
    with pytest.raises(ValueError, match="scores"):
        welch_p(scores, [1, 2])


def test_only_the_strongest_of_each_family_counts():
    poor, fair, good, wild = [0, 1, 2], [10, 11, 12], [20, 21, 22], [-40, 22, 90]
    assert family_outcome([poor, good], [fair, fair]) == 1
    assert family_outcome([fair, fair], [good, poor]) == -1
    assert family_outcome([wild, good], [fair]) == 0


def test_the_published_table_gives_the_published_rates():
    table = (24, 2, 1), (6, 2, 3), (2, 4, 19)
    regimes = Regime.SUPERIOR, Regime.COMPARABLE, Regime.INFERIOR
    cells = zip(itertools.product((1, 0, -1), regimes), np.ravel(table), strict=True)
    pairs = [(regime, outcome) for (outcome, regime), count in cells for _ in range(count)]
    found = Confusion.of(*zip(*pairs, strict=True))
    assert (found.counts, found.settings, found.correct, found.opposite) == (table, 63, 45, 3)


@pytest.mark.parametrize(
    ("early", "final", "start", "margin", "expected"),
    [
        ([10, 11, 12], [10, 11, 12], [0, 1, 2], 50, (True, True, False)),
        ([10, 11, 11.9], [5, 6, 7], [9, 10, 11], 1.5, (False, False, True)),
        ([0, 0, 40], [-20, 6, 30], [9, 10, 11], 0.5, (True, True, False)),
    ],
)
def test_a_challenger_meets_the_best_in_hindsight(early, final, start, margin, expected):
    others = {"others_initial": [[-99] * 3, start], "others_final": [[3, 4, 5], [10, 11, 12]]}
    assert Challenge.of(early, final, **others, margin=margin) == Challenge(1, *expected)


def test_equal_success_rates_are_reached_whatever_their_rounding():
    others = {"others_initial": [[0, 0]], "others_final": [[0.1, 0.2]]}
    assert Challenge.of([0.3, 0], [1, 1], **others, margin=0).reaches_early


def test_regret_on_paper():
    found = regrets([[[1, 3], [4, 6], [0, 0]], [[9, 9, 9], [7, 8, 9], [0, 1, 2]]])
    assert found.mean.tolist() == [(3 + 0) / 2, (0 + 1) / 2, (5 + 8) / 2]


def test_the_interval_over_seeds_is_scipys():
    scores = np.random.default_rng(0).normal([[0], [0.3], [3]], 1, (3, 12))

    def regret(*recipes, axis):
        means = np.mean(recipes, axis=axis)
        return means.max(axis=0) - means

    theirs = stats.bootstrap(scores, regret, paired=True, method="percentile", random_state=1)
    ours = regrets([scores], draws=10_000)
    np.testing.assert_allclose([ours.low, ours.high], theirs.confidence_interval, atol=0.04)


@pytest.mark.parametrize("spread", [0, 0.5, 2])
def test_the_interval_covers_the_regret_of_all_settings_also_where_recipes_are_alike(spread):
    rng = np.random.default_rng(0)

    def settings(count):
        return rng.normal(0, spread, (count, 7, 1)) + rng.normal(0, 1, (count, 7, 5))

    means = settings(20_000).mean(axis=2)
    truth = (means.max(axis=1) - means.mean(axis=1)).mean()
    mean, low, high = np.stack([regrets(settings(36), draws=200) for _ in range(40)], axis=1)
    assert np.all((low < mean) & (mean < high))
    assert np.mean((low < truth) & (truth < high)) > 0.9


def test_the_interval_over_settings_is_scipys():
    gaps = np.random.default_rng(0).exponential(size=25)
    theirs = stats.bootstrap([gaps], np.mean, method="percentile", random_state=1)
    ours = regrets([[[0, 0], [gap, gap]] for gap in gaps], draws=10_000)
    np.testing.assert_allclose([ours.low[0], ours.high[0]], theirs.confidence_interval, atol=0.03)
    assert ours.low[1] == ours.high[1] == 0


@pytest.mark.parametrize("settings", [[], [[[1, 2]], [[1, 2], [3, 4]]]])
def test_regret_needs_the_same_recipes_everywhere(settings):
    with pytest.raises(ValueError, match="same recipes"):
        regrets(settings)

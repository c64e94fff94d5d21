import numpy as np
import pytest

from advisor_evaluation import ScoreRange, default_margin, estimated_range, success_range


def test_default_margin():
    scale = ScoreRange(-1200, -200, "given", known=True)
    assert default_margin(scale) == 50


@pytest.mark.parametrize("ends", [(1, 1), (2, 1), (0, np.inf), (np.nan, 1)])
def test_bad_ranges(ends):
    with pytest.raises(ValueError, match="lower one first"):
        ScoreRange(*ends, "given", known=True)


def test_success_range():
    for samples in ([[True, False]], [[0, 0], [1]], [[1, 1]]):
        found = success_range(*samples)
        assert (found.low, found.high, found.known) == (0, 1, True)
    assert success_range([0, 1], [0.5]) is None
    assert success_range([0, 0]) is None


def test_estimated_range_runs_from_the_random_mean_to_the_best_episode():
    found = estimated_range([-1500, -900] * 10, [-300, -10, -150])
    assert (found.low, found.high, found.known) == (-1200, -10, False)
    assert estimated_range([0, 0], [70]).high == 70


def test_a_dataset_of_random_episodes_gives_no_range():
    rng = np.random.default_rng(0)
    found = [estimated_range(rng.normal(size=20), rng.normal(size=1000)) for _ in range(500)]
    assert found.count(None) >= 490
    assert estimated_range([0, 0], [0, 0]) is None
    assert estimated_range([5, 6], [1, 2]) is None
    assert estimated_range([5], [100, 101]) is None  # one episode says nothing of the noise

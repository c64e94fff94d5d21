import numpy as np
import pytest

from advisor_evaluation import Decomposition, decompose


@pytest.mark.parametrize(
    ("curve", "dataset_mean", "terms"),
    [
        ([50, 20, 90, 80], 30, (50, -30, 70, 90)),
        ([50, 20, 90, 80], 70, (70, -50, 70, 90)),
        ([-50, -40, -10], None, (-50, 0, 40, -10)),
        ([-50, -60], 0, (0, -60, 10, -50)),
        ([5], None, (5, 0, 0, 5)),
    ],
)
def test_worked_curves(curve, dataset_mean, terms):
    assert decompose(curve, dataset_mean) == Decomposition(*terms)


@pytest.mark.parametrize(("curve", "dataset_mean"), [([], 1), ([1, np.nan], 1), ([1], np.nan)])
def test_bad_curves(curve, dataset_mean):
    with pytest.raises(ValueError, match="returns"):
        decompose(curve, dataset_mean)

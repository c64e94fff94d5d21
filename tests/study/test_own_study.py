"""What the recommendation says of our own study is what its table shows."""

import pytest

import advisor
from advisor.recommendation import RECORDS, recommend
from advisor_evaluation import Regime

UNSEEN = "pointmaze", "walker2d", "lander"


@pytest.fixture(scope="module")
def report(request):
    return advisor.read_study(request.config.rootpath / "studies/regimes/results.csv", tasks=UNSEEN)


def test_the_quoted_record_is_the_tables(report):
    measured = {
        regime: (record.settings, record.worse, record.gaining, record.reached_at_half)
        for regime in Regime
        if (record := report.auto.get(regime))
    }
    assert measured == RECORDS


def test_no_failed_run_is_left_out_of_it(report):
    assert {row.status for row in report.missing} <= {"waiting"}


@pytest.mark.parametrize("regime", Regime)
def test_the_evidence_has_both_studies(regime):
    evidence = recommend(regime).evidence
    assert "Li et al." in evidence and "our own" in evidence.lower()

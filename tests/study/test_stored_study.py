from pathlib import Path

import advisor

STORED = Path(__file__).parent / "format-1"


def test_a_stored_study_is_still_finished_and_still_reports():
    """A change to the jobs' keys would make every user's study run again."""
    rows = advisor.plan_study(STORED / "study.toml", out=STORED)
    assert [row.status for row in rows] == ["done"] * 10
    report = advisor.read_study(STORED)
    assert report.confusion.settings == report.auto["all"].settings == 1

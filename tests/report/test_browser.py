import pytest

import advisor
from support.browser import CHROMIUM, chromium
from support.reports import FORMAT_1, SHOWN, marked_up_run

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="chromium is not on PATH")


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


def test_the_browser_notices_a_request_and_an_error(browser, tmp_path):
    (tmp_path / "page.html").write_text('<img src="missing.png">')
    visit = browser.visit(tmp_path / "page.html")
    assert visit.requests == [(tmp_path / "missing.png").as_uri()]
    assert visit.console and visit.widths == [0]


@pytest.mark.parametrize("count", [1, 2, 4])
def test_a_report_needs_nothing_else_and_raises_no_error(browser, tmp_path, count):
    diagnosis = advisor.diagnose_returns([1, 2, 4], [5, 7, 8], margin=1)
    sources = [diagnosis, FORMAT_1 / "finetuned", FORMAT_1 / "pretrained", FORMAT_1 / "finetuned"]
    visit = browser.visit(advisor.write_report(sources[:count], tmp_path / "report.html"))
    assert visit.requests == [] and visit.console == []
    assert len(visit.widths) >= 2 and all(visit.widths)
    assert "Policy against dataset" in visit.text and not visit.overflows


def test_markup_shows_as_text(browser, tmp_path):
    visit = browser.visit(advisor.write_report(marked_up_run(tmp_path)))
    assert visit.requests == [] and visit.console == [] and "script" not in visit.tags
    for label in ("Policy", "Data", "Environment"):
        assert f"{label} {SHOWN}" in visit.text
    assert "</li><script>alert(1)</script>" in visit.text

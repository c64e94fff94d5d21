import signal
from pathlib import Path

import pytest

REAL = Path(__file__).resolve().parents[2] / "shared" / "real"


def pytest_configure():
    """A shell's background job ignores Ctrl-C, which some tests send."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("there is no GPU")


@pytest.fixture(autouse=True)
def _no_report(request, monkeypatch):
    """Drawing one takes longer than most runs here, so only marked tests have runs write it."""
    if not request.node.get_closest_marker("reports"):
        monkeypatch.setattr("advisor.folders.write_report", lambda folder: None)


@pytest.fixture(scope="session")
def real():
    """The folder of public checkpoints and datasets, which is kept beside the checkout."""
    if not REAL.is_dir():
        pytest.skip("the public files are not beside this checkout")
    return REAL

from pathlib import Path

import pytest

REAL = Path(__file__).resolve().parents[2] / "shared" / "real"


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("there is no GPU")


@pytest.fixture(scope="session")
def real():
    """The folder of public checkpoints and datasets, which is kept beside the checkout."""
    if not REAL.is_dir():
        pytest.skip("the public files are not beside this checkout")
    return REAL

import os
from pathlib import Path

import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(os.environ.get("FEEDLINE_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"no public test data at {folder}; set FEEDLINE_TEST_DATA")
    return folder


@pytest.fixture(scope="session")
def tf():
    import tensorflow

    return tensorflow


def pytest_make_parametrize_id(val, argname):
    """Compressed bytes hold the time, and every test process has to give a test the same name."""
    return argname if isinstance(val, bytes) and len(val) > 16 else None

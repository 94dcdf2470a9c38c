import pytest

from feedline.core.folders import cache_folder


@pytest.fixture(autouse=True)
def indexes(tmp_path_factory, monkeypatch):
    """The index folder of a fresh cache, which shares the compiled kernels with the usual one."""
    cache = tmp_path_factory.mktemp("cache")
    (cache / "kernels").symlink_to(cache_folder("kernels"))
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(cache))
    return cache / "indexes"

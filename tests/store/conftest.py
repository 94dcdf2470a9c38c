import pytest

import feedline as fl


@pytest.fixture(autouse=True)
def own_cache_folder(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "user-cache"))


@pytest.fixture(params=["memory", "spilled", "file", "snapshot"])
def cached(request, tmp_path):
    """Adds each kind of cache to a dataset."""

    def add(ds, name="kept", **settings):
        if request.param == "memory":
            return ds.cache(**settings)
        if request.param == "spilled":
            return ds.cache(**settings).with_options(fl.Options(memory_budget=1))
        return (ds.cache if request.param == "file" else ds.snapshot)(tmp_path / name, **settings)

    add.kind = request.param
    return add

import contextlib
import tempfile

import pytest
from service.clusters import Cluster

from feedline.service import fleet, pointers


@pytest.fixture(scope="session")
def ray_environment(tmp_path_factory):
    """One token for all clusters, since Ray reads it once. The folder's name has to fit a socket's path."""
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory(dir="/tmp", prefix="r") as folder:
        patch.setenv("RAY_AUTH_TOKEN_PATH", str(tmp_path_factory.mktemp("ray") / "token"))
        patch.setenv("RAY_TMPDIR", folder)
        yield


@pytest.fixture(autouse=True)
def files_count_as_large(request, monkeypatch):
    """The tests' files are small, so workers would never be asked about them."""
    if getattr(request, "param", True):
        monkeypatch.setattr(pointers, "_WORTH_A_CALL", 0)


@contextlib.contextmanager
def running_cluster():
    cluster = Cluster()
    try:
        yield cluster
    finally:
        if fleet._fleet is not None:
            fleet._fleet.close()
        cluster.stop()


@pytest.fixture(scope="module")
def cluster(ray_environment):
    """Two machines with one CPU each, for all tests of a module."""
    with running_cluster() as cluster:
        cluster.add(), cluster.add()
        yield cluster


@pytest.fixture
def empty_cluster(ray_environment):
    with running_cluster() as cluster:
        yield cluster

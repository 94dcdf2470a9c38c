import math
import os

import pytest

from feedline.runtime import budgets


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    def make(own, files):
        for name, text in {"own": own, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        monkeypatch.setattr(budgets, "CGROUP_ROOT", tmp_path)
        monkeypatch.setattr(budgets, "OWN_CGROUPS", tmp_path / "own")
        budgets._limits.cache_clear()

    yield make
    budgets._limits.cache_clear()


def test_cgroup_v2_takes_the_tightest_limit_above_the_process(cgroups):
    files = {
        "job/cpu.max": "250000 100000\n",
        "job/task/cpu.max": "max 100000\n",
        "job/task/memory.max": "max\n",
    }
    cgroups(
        "0::/job/task\n", files | {"job/memory.max": "9000\n", "job/memory.stat": "anon 1000\nfile 7000\n"}
    )
    assert (budgets.cgroup_cores(), budgets.cgroup_memory(), budgets.default_memory()) == (2.5, 8000, 2000)


def test_cgroup_v1_in_a_container_that_sees_only_its_own_group(cgroups):
    files = {"cpu/cpu.cfs_quota_us": "300000\n", "cpu/cpu.cfs_period_us": "100000\n"}
    files |= {"memory/memory.limit_in_bytes": "5000\n", "memory/memory.stat": "rss 1\ntotal_rss 1000\n"}
    cgroups("4:cpu,cpuacct:/docker/abc\n9:memory:/docker/abc\n", files)
    assert (budgets.cgroup_cores(), budgets.cgroup_memory()) == (3, 4000)
    cgroups("4:cpu,cpuacct:/\n", {"cpu/cpu.cfs_quota_us": "-1\n"})
    assert budgets.cgroup_cores() == math.inf


@pytest.mark.parametrize(
    ("own", "launcher", "ranks", "cores"),
    [(64, 64, 1, 64), (64, 64, 8, 8), (8, 64, 8, 8), (4, 64, 1, 4), (16, 16, 4, 4)],
)
def test_cores_follow_affinity_and_are_divided_among_ranks(cgroups, monkeypatch, own, launcher, ranks, cores):
    cgroups("0::/\n", {"memory.max": "8000"})
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(launcher if pid else own), raising=False)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(ranks))
    assert (budgets.default_cores(), budgets.default_memory()) == (cores, 2000 // ranks)

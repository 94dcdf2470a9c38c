"""Machines and trainers come and go, and the stream stays the same."""

import json
import os
import signal
import threading
import time

import pytest
from service.clusters import eventually, trainer
from service.streams import SEEDED, augment, parse, stream, write_pictures

import feedline as fl
from feedline.service import ServiceError, fleet, node


def slow(image, label):
    time.sleep(0.004)
    return image, label, os.environ.get("MACHINE")


class Run:
    """Takes elements of a distributed stream, and checks each against the local one."""

    def __init__(self, files, address, **settings):
        def build(step):
            return fl.TFRecordDataset(fl.Dataset.list_files(files)).repeat().map(parse).map(augment).map(step)

        self.local = iter(build(lambda *element: element).with_options(SEEDED))
        self.remote = iter(build(slow).distribute(address, **settings).with_options(SEEDED))

    def take(self, count):
        """The machines that made them."""
        elements = [next(self.remote) for _ in range(count)]
        assert stream([element[:2] for element in elements]) == stream(self.local, count)
        return {element[2] for element in elements}

    def until_served_by(self, *machines):
        eventually(lambda: self.take(200) == set(machines))


def test_machines_join_die_and_freeze(empty_cluster, tmp_path, caplog):
    cluster = empty_cluster
    files = write_pictures(tmp_path, (3000, 3000))
    # One of each kind, so that both indexes and readers are lost.
    write_pictures(tmp_path / "packed", (6000,), compressed=True)
    (tmp_path / "packed" / "0.tfrecord").rename(tmp_path / "2.tfrecord")
    runs = [Run(each, cluster.address) for each in (files, f"{tmp_path}/2.tfrecord")]
    for count in (1, 2, 3):
        cluster.add()
        runs[0].until_served_by(*map(str, range(count)))
    runs[1].take(300)
    first, second, third = cluster.machines

    second.signal_all(signal.SIGSTOP)
    for run in runs:
        run.until_served_by("0", "2")
    assert sum(each["Alive"] for each in fleet._fleet.ray.nodes()) == 4, (
        "it waited until Ray gave the machine up"
    )
    second.signal_all(signal.SIGCONT)

    first.kill(), third.kill()
    for run in runs:
        run.until_served_by("1")

    second.kill()

    def come_back():
        eventually(lambda: "Waiting up to 300 s for workers" in caplog.text)
        cluster.add()

    (returning := threading.Thread(target=come_back)).start()
    for run in runs:
        run.until_served_by("3")
    returning.join()
    assert "has workers again" in caplog.text


def test_without_workers_it_fails_after_the_timeout_or_uses_the_trainers_cores(
    empty_cluster, tmp_path, monkeypatch
):
    # As on a machine with no node of its own.
    find = node.node_on_this_machine
    monkeypatch.setattr(node, "node_on_this_machine", lambda address, name=None: name and find(address, name))
    handler = signal.getsignal(signal.SIGTERM)
    files = write_pictures(tmp_path)
    with pytest.raises(ServiceError, match=r"no workers for 1 s.*feedline worker --join"):
        list(
            iter(
                fl.TFRecordDataset(files)
                .map(parse)
                .distribute(empty_cluster.address, timeout=1)
                .ignore_errors()
            )
        )
    assert Run(files, empty_cluster.address, use_local=True).take(100) == {None}
    assert signal.getsignal(signal.SIGTERM) == handler
    own_node = fleet._fleet.connection._own_node
    fleet._fleet.close()
    assert own_node.returncode == 0


TRAINER = """
import json, time
def slow(x):
    time.sleep(0.005)
    return int(x), float(fl.random.uniform())
ds = fl.Dataset.range(600).shuffle().map(slow).with_options(fl.Options(seed=1))
iterator = iter(ds.distribute(sys.argv[1]) if sys.argv[1] else ds.autotune())
if len(sys.argv) > 2:
    iterator.load_state_dict(json.loads(sys.argv[2]))
for element in iterator:
    print(json.dumps([element, iterator.state_dict()]), flush=True)
"""


def test_trainers_share_a_cluster_and_a_killed_one_resumes(empty_cluster):
    cluster = empty_cluster
    cluster.add()
    local, killed, other = (trainer(TRAINER, address) for address in ("", cluster.address, cluster.address))
    lines = [json.loads(killed.stdout.readline()) for _ in range(100)]
    killed.kill(), killed.communicate()
    resumed = trainer(TRAINER, cluster.address, json.dumps(lines[-1][1]))
    expected, beside, rest = (
        [json.loads(line)[0] for line in process.communicate()[0].splitlines() if line.startswith("[[")]
        for process in (local, other, resumed)
    )
    assert len(expected) == 600
    assert [element for element, _ in lines] + rest == beside == expected
    assert other.returncode == resumed.returncode == 0
    eventually(lambda: not cluster.workers())


def test_a_function_that_kills_its_worker_is_reported(empty_cluster):
    empty_cluster.add()

    def fatal(x):
        return os._exit(1) if x == 2 else x

    with pytest.raises(ServiceError, match=r"died on the same elements in map\(fatal\)"):
        list(fl.Dataset.range(3).map(fatal).distribute(empty_cluster.address))


def test_losing_the_first_machine_is_an_error_and_not_the_trainers_end(empty_cluster, tmp_path, monkeypatch):
    find = node.node_on_this_machine
    monkeypatch.setattr(node, "node_on_this_machine", lambda address, name=None: name and find(address, name))
    monkeypatch.setattr(fleet, "_SILENT_HEAD_SECONDS", 3)
    run = Run(write_pictures(tmp_path), empty_cluster.address, use_local=True)
    run.take(10)
    empty_cluster.head.kill()
    with pytest.raises(ServiceError, match="its first machine is gone"):
        run.take(20_000)
    assert run.remote.state_dict()["position"] >= 10

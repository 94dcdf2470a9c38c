"""Reads and checks that are shared with idle cores give what one core gives."""

import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import feedline as fl
from feedline.core.counters import Meter
from feedline.runtime.session import Session, SpareCores
from feedline.runtime.window import Window

MANY_CORES = fl.Options(cpu_budget=8)


@pytest.fixture(autouse=True)
def starved(monkeypatch):
    monkeypatch.setattr(Window, "_is_stocked", lambda window: False)


@pytest.fixture
def records():
    rng = np.random.default_rng(0)
    return [rng.bytes(size) for size in rng.integers(1, 60_000, 1500)]


def written(path, records):
    with fl.io.TFRecordWriter(path) as writer:
        for record in records:
            writer.write(record)
    return path


def read(path):
    return fl.TFRecordDataset(path).prefetch(fl.AUTOTUNE).with_options(MANY_CORES)


@pytest.mark.parametrize("short_reads", [False, True])
def test_a_file_read_in_shares_is_whole(tmp_path, monkeypatch, records, short_reads):
    preadv, sizes = os.preadv, []

    def noting(descriptor, targets, offset):
        sizes.append(len(targets[0]))
        return preadv(descriptor, [targets[0][: 1000 if short_reads and len(sizes) % 3 else None]], offset)

    monkeypatch.setattr(os, "preadv", noting)
    assert list(read(written(tmp_path / "a.tfrecord", records)).repeat(3)) == records * 3
    assert len(sizes) > 3


def test_damage_is_found_in_every_share(tmp_path, records):
    path = written(tmp_path / "a.tfrecord", records)
    data, ends = bytearray(path.read_bytes()), np.cumsum([len(record) + 16 for record in records])
    damaged = range(7, len(records), 37)
    for row in damaged:
        data[ends[row] - 5] ^= 1
    path.write_bytes(data)
    kept = [record for row, record in enumerate(records) if row not in damaged]
    assert list(read(path).ignore_errors()) == kept


AFTER_THE_MAIN_THREAD = """
import concurrent.futures.thread, sys, threading, feedline as fl

fl.runtime.window.Window._is_stocked = lambda window: False

def train():
    threading.main_thread().join()
    print(sum(map(len, fl.TFRecordDataset(sys.argv[1]).prefetch(-1).with_options(fl.Options(cpu_budget=8)))))

threading.Thread(target=train).start()
"""


def test_a_thread_can_go_on_reading_after_the_main_one_has_ended(tmp_path, records):
    command = [sys.executable, "-c", AFTER_THE_MAIN_THREAD, written(tmp_path / "a.tfrecord", records)]
    assert int(subprocess.check_output(command)) == sum(map(len, records))


def test_cores_that_stages_compute_on_are_not_spare():
    inside, release = threading.Barrier(4), threading.Event()

    def block(number):
        if number < 3:
            inside.wait(60)
            release.wait(60)
        return number

    dataset = fl.Dataset.range(3).map(block, 3, executor="thread").with_options(fl.Options(cpu_budget=5))
    with iter(dataset) as elements, ThreadPoolExecutor(1) as consumer:
        results = consumer.submit(list, elements)
        inside.wait(60)
        spare = SpareCores(elements._cursor.session)
        while_computing = spare.cores
        release.set()
        assert (results.result(), while_computing, spare.cores) == ([0, 1, 2], 2, 4)


def test_a_helpers_time_is_charged_to_the_operator_that_it_helped():
    session, together = Session(MANY_CORES, Meter()), threading.Barrier(3)

    def compute(seconds):
        together.wait(60)
        until = time.thread_time() + seconds
        while time.thread_time() < until:
            pass

    watch = session.meter.start()
    session.map(compute, [0, 0.03, 0.03])
    assert session.meter.stop(watch, fl.Dataset.range(1)._node).cpu >= 0.06
    session.join()

"""Every kind of cache gives one stream, whether it is being filled or full."""

import gc
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from store.support import counted, numbers, stream, through_json

import feedline as fl


def noisy(x):
    return x + fl.random.uniform()


def test_later_passes_compute_nothing(cached):
    calls = []
    ds = cached(counted(5, calls))
    assert numbers(ds.repeat(3)) + numbers(ds) == list(range(5)) * 4
    assert calls == list(range(5))


def test_the_filling_pass_runs_unproved_code_as_a_loop_would(cached):
    calls = []
    for number in cached(counted(5, calls)):
        assert calls == list(range(number + 1))


def test_a_half_read_pass_is_not_kept(cached, tmp_path):
    calls = []
    ds = cached(counted(6, calls))
    assert numbers(ds.take(3)) == [0, 1, 2]
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]
    assert numbers(ds) == numbers(ds) == list(range(6))
    assert len(calls) == 3 + 6


def test_a_pass_that_counts_its_steps_is_kept(cached):
    calls = []
    ds = cached(fl.Dataset.range(4).map(lambda x: calls.append(x) or x))
    assert numbers(ds.take(4)) == numbers(ds.take(4)) == calls == [0, 1, 2, 3]


def test_one_cached_batch_is_computed_once(cached):
    calls = []
    batches = counted(100, calls).repeat().shuffle(1).map(noisy).batch(4)
    given = stream(cached(batches.take(1)).repeat().take(50))
    assert given == given[:1] * 50
    assert calls == [0, 1, 2, 3]


def test_empty_and_endless_inputs(cached):
    empty = cached(counted(0, []))
    assert list(empty) == list(empty) == list(empty.repeat()) == list(empty.shuffle()) == []
    assert numbers(cached(fl.Dataset.counter(), "endless").take(3)) == [0, 1, 2]
    with pytest.raises(ValueError, match="needs a dataset that ends"):
        cached(fl.Dataset.counter(), "endless").shuffle()


@pytest.mark.parametrize("size", [2, 100_000])
def test_edits_never_reach_it(cached, size):
    def make(x):
        return np.full(size, x), [int(x), np.full(2, x)], np.array([[int(x)], None], object)

    def spoil(array, items, objects):
        array += 1
        items[1] += 1
        items.append(0)
        objects[0].append(0)
        return array, items, objects

    plain = fl.Dataset.range(4).map(make)
    ds, expected = cached(plain), stream(plain)
    for _ in range(2):
        for element in itertools.chain(ds, ds.shuffle(), ds.map(spoil)):
            spoil(*element)
        assert stream(ds) == expected


def test_edits_of_the_source_do_not_reach_memory():
    array = np.zeros((4, 3))
    ds = fl.Dataset.from_tensor_slices(array).cache()
    list(ds)
    array += 1
    assert not np.any(list(ds))


def test_many_threads_at_once(cached):
    ds, ready = cached(counted(300, [])), threading.Barrier(6)

    def read(number):
        ready.wait()
        return [sorted(numbers(ds.shuffle())) if number % 2 else numbers(ds) for _ in range(3)]

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(read, range(6))) == [[list(range(300))] * 3] * 6


def test_one_cache_twice_in_a_pipeline(cached):
    ds = cached(counted(20, []).shuffle(20))
    assert all(first == second for first, second in fl.Dataset.zip(ds, ds))
    assert numbers(ds.concatenate(ds)) == numbers(ds) * 2


def test_shuffle_and_split_of_a_stream(cached):
    calls = []
    ds = cached(counted(200, calls).filter(lambda x: x % 2 == 0))
    train, test = ds.split(0.75, 0.25)
    first, second = (numbers(train.shuffle(seed=seed)) for seed in (1, 2))
    assert first != second and sorted(first) == sorted(second) and len(first) == 75
    assert sorted(first + numbers(test)) == list(range(0, 200, 2))
    assert len(calls) == 200


def test_split_below_a_frozen_shuffle_needs_its_seed(cached):
    with pytest.raises(ValueError, match="give it seed="):
        cached(counted(10, []).shuffle(5)).split(0.5, 0.5)
    parts = cached(counted(10, []).shuffle(5, seed=1)).split(0.5, 0.5)
    for _ in range(2):
        assert sorted(numbers(itertools.chain(*parts))) == list(range(10))


def test_ranks_share_a_shuffled_cache(cached):
    ds = cached(fl.Dataset.range(60).filter(lambda x: x < 50)).shuffle(seed=0).batch(8).map(lambda x: x + 0)
    seen = [np.concatenate(list(ds.for_rank(rank, 2))) for rank in range(2)]
    assert sorted(np.concatenate(seen)) == list(range(50))


@pytest.mark.parametrize("below", [lambda ds: ds.repeat(4), lambda ds: ds.shuffle().repeat(4)])
def test_the_pass_that_fills_it_goes_on_in_large_chunks(below):
    iterator = iter(below(counted(500, []).cache()).map(lambda x: x * 2))
    assert sorted(numbers(iterator)) == sorted(list(range(0, 1000, 2)) * 4)
    assert iterator.plan.pure


@pytest.mark.parametrize("cached", ["memory", "file"], indirect=True)
def test_a_process_pool_below(cached):
    ds = cached(counted(40, [])).shuffle(seed=0).map(lambda x: x + 1, executor="process")
    assert sorted(numbers(ds)) == sorted(numbers(ds)) == list(range(1, 41))


ABOVE = {
    "generator": lambda: counted(7, []),
    "pure": lambda: fl.Dataset.range(9).map(lambda x: x * 2).filter(lambda x: x != 4),
    "shuffled": lambda: fl.Dataset.range(4).shuffle().repeat(2),
    "buffer": lambda: counted(7, []).shuffle(3),
    "random": lambda: fl.Dataset.range(7).map(noisy),
}
BELOW = {
    "repeat": lambda ds: ds.repeat(3).map(noisy).batch(2),
    "shuffle": lambda ds: ds.shuffle().map(noisy).repeat(2),
    "buffer": lambda ds: ds.repeat(2).shuffle(3).map(noisy).prefetch(2),
}


@pytest.mark.parametrize("cached", ["memory", "file"], indirect=True)
@pytest.mark.parametrize("below", BELOW)
@pytest.mark.parametrize("above", ABOVE)
def test_one_stream_when_filling_full_in_debug_mode_and_resumed(cached, above, below):
    names = map(str, itertools.count())

    def build(**options):
        cache = cached(ABOVE[above](), next(names), freeze=True)
        return BELOW[below](cache).with_options(fl.Options(seed=3, **options))

    reference = build(debug=True)
    epochs = [stream(reference), stream(reference)]
    assert epochs[0] != epochs[1]
    full = build()
    assert [stream(full), stream(full)] == epochs
    for epoch, expected in enumerate(epochs):
        walker = build()
        walker.set_epoch(epoch)
        iterator = iter(walker)
        for step in range(len(expected) + 1):
            for ds in (full, build()):
                resumed = iter(ds)
                resumed.load_state_dict(through_json(iterator.state_dict()))
                assert stream(resumed) == expected[step:]
            assert stream(itertools.islice(iterator, 1)) == expected[step : step + 1]


def test_an_unseeded_order_above_is_resumed(cached):
    def build(name):
        return cached(fl.Dataset.range(30).shuffle(), name).repeat(2)

    iterator, other = iter(build("first")), build("second")
    list(itertools.islice(iterator, 40)), list(other)
    resumed = iter(other)
    resumed.load_state_dict(iterator.state_dict())
    assert numbers(resumed) == numbers(iterator)


def test_adding_a_cache_changes_no_draw(cached):
    def pixels(x):
        return np.arange(6, dtype=np.uint8).reshape(2, 3, 1)

    def below(ds):
        return ds.map(fl.image.random_flip).unbatch().map(noisy).with_options(fl.Options(seed=1))

    def batches():
        return fl.Dataset.range(50).filter(lambda x: x % 3 > 0).map(pixels).batch(4)

    ds = cached(batches())
    assert stream(below(ds)) == stream(below(ds)) == stream(below(batches()))


@pytest.mark.parametrize(
    "random",
    [
        lambda ds: ds.map(noisy),
        lambda ds: ds.take(3).map(noisy).batch(2),
        lambda ds: ds.map(lambda x: print(end="") or noisy(x), num_parallel_calls=2),
        lambda ds: ds.map(noisy, executor="process"),
        lambda ds: ds.flat_map(lambda x: fl.Dataset.range(2).map(noisy)),
    ],
)
@pytest.mark.parametrize("cached", ["memory", "file"], indirect=True)
def test_draws_above_are_refused_unless_frozen(cached, random):
    ds = random(fl.Dataset.range(5))
    frozen = cached(ds, freeze=True)
    assert stream(frozen) == stream(frozen)
    for refused in (cached(ds), cached(ds).shuffle().ignore_errors()):
        with pytest.raises(ValueError, match=r"would freeze the draws of uniform.*freeze=True"):
            next(iter(refused))


def test_a_pass_with_an_error_is_not_kept(cached, caplog):
    bad = {3}

    def check(x):
        if x in bad:
            raise OSError("not this time")
        return x

    ds = cached(fl.Dataset.range(6).map(check))
    assert numbers(ds.ignore_errors()) == sorted(numbers(ds.shuffle().ignore_errors())) == [0, 1, 2, 4, 5]
    assert "put ignore_errors() above it" in caplog.text
    bad.clear()
    assert numbers(ds) == list(range(6))


def test_memory_past_the_budget_goes_to_disk():
    def anonymous():
        memory = psutil.Process().memory_info()
        return memory.rss - memory.shared

    ds = fl.Dataset.range(300).map(lambda x: np.full(1 << 20, x % 256, np.uint8)).cache()
    ds, before = ds.with_options(fl.Options(memory_budget=30 << 20)), anonymous()
    for pipeline in (ds, ds, ds.shuffle()):
        assert sum(int(row[0]) + int(row[-1]) for row in pipeline) == 2 * sum(x % 256 for x in range(300))
    assert anonymous() - before < 120 << 20


def test_nothing_is_left_open(cached):
    def use(name):
        ds = cached(counted(5, []), name)
        next(iter(ds)), list(ds), list(ds.shuffle())

    use("first"), gc.collect()
    before = psutil.Process().num_fds()
    for number in range(20):
        use(str(number))
    gc.collect()
    assert psutil.Process().num_fds() <= before

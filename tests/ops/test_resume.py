"""Stopping anywhere, and going on from a state that went through JSON."""

import json
import os

import numpy as np
import pytest
from ops import chains
from ops.support import MODES, Spy, assert_resumes, outcomes, resumed, values

import feedline as fl

CHAINS = int(os.environ.get("FEEDLINE_TEST_CHAINS", 25))


@pytest.mark.parametrize("saving", ["default", "debug"])
@pytest.mark.parametrize("name", chains.ALL_STEPS)
def test_every_operator_resumes_at_every_step(name, saving):
    # The filter rules out seeking, and the draws at the end show that the keys are the same too.
    start = fl.Dataset.range(3, 12) if saving == "debug" else fl.Dataset.range(11).filter(lambda x: x % 5 > 0)

    def build():
        dataset = chains.build(chains.names_around(name), 1, start=start)
        return dataset.repeat(2).map(lambda *element: (element, fl.random.uniform()))

    assert_resumes(build, saving, every=1)


@pytest.mark.parametrize("seed", range(CHAINS))
def test_random_chains_are_one_stream(seed):
    def build():
        return chains.build(chains.names_for(seed, chains.ALL_STEPS), seed).with_options(fl.Options(seed=1))

    reference, dataset = build().with_options(MODES["debug"]), build()
    first = outcomes(reference)
    assert [outcomes(dataset), outcomes(dataset)] == [first, outcomes(reference)]
    assert assert_resumes(build, ["default", "debug"][seed % 2], every=1 + len(first) // 6) == first


def test_other_parallelism_and_other_functions_are_the_same_pipeline():
    def inner(x):
        return fl.Dataset.range(x)

    iterator = iter(fl.Dataset.range(9).interleave(inner, 3).map(lambda x: x + 1).shuffle(4))
    outcomes(iterator, 7)
    faster = fl.Dataset.range(9).interleave(inner, 3, None, 2).prefetch(2).map(lambda y: 1 + y, 4).shuffle(4)
    assert outcomes(resumed(faster.autotune(), iterator.state_dict())) == outcomes(iterator)


def test_unproved_functions_are_not_called_again_for_consumed_elements():
    def build(spy):
        return fl.Dataset.range(1000).shuffle(seed=0).map(spy).batch(10)

    iterator, spy = iter(build(Spy())), Spy()
    outcomes(iterator, 70)
    assert next(resumed(build(spy), iterator.state_dict())).tolist() == spy.seen == next(iterator).tolist()


FAR = {
    "global shuffle": lambda ds: ds.shuffle(seed=0).repeat().batch(32),
    "buffer": lambda ds: ds.repeat().shuffle(100, seed=0).batch(32),
    "filter": lambda ds: ds.repeat().filter(lambda x: x % 3 > 0).batch(32),
    "interleave": lambda ds: ds.interleave(lambda x: fl.Dataset.range(x, x + 900), 16, 2).batch(32),
    "windows": lambda ds: ds.repeat().window(3, 1).flat_map(lambda window: window.batch(3)),
    "mixture": lambda ds: fl.Dataset.sample_from_datasets([ds.shuffle().repeat(), ds.repeat()]).batch(32),
    "buckets": lambda ds: ds.repeat().bucket_by_sequence_length(lambda x: x % 9, [2, 7], [8, 4, 2]),
    "resampling": lambda ds: ds.repeat().rejection_resample(lambda x: x % 2, [0.7, 0.3]).batch(32),
    "ranks": lambda ds: ds.shuffle(seed=0).repeat().batch(32).for_rank(1, 4),
}


@pytest.mark.parametrize("name", FAR)
def test_resuming_does_not_go_back_to_the_start(name):
    def build():
        return FAR[name](fl.Dataset.range(10**6)).with_options(fl.Options(seed=0, cpu_budget=1))

    iterator = iter(build())
    for _ in range(400):
        next(iterator)
    state = iterator.state_dict()
    again = resumed(build().with_options(MODES["debug"]), state)
    assert outcomes(again, 3) == outcomes(iterator, 3)
    assert len(json.dumps(state)) < 16_000
    assert again.stats()["stages"][0]["elements"] < iterator.stats()["stages"][0]["elements"]


def test_step_one_million_is_reached_without_computing_the_others():
    def build():
        return fl.Dataset.range(50_000).shuffle(seed=0).map(chains.jitter).repeat().batch(256)

    seeded = fl.Options(seed=0)
    state = iter(build().with_options(seeded)).state_dict() | {"position": 10**6}
    iterator = resumed(build().with_options(seeded), state)
    assert outcomes(iterator, 2) == outcomes(build().skip(10**6).with_options(seeded), 2)
    assert max(stage["elements"] for stage in iterator.stats()["stages"]) < 10**6
    assert len(json.dumps(iterator.state_dict())) < 1000


def pipeline(data=tuple(range(20)), seed=1, size=4, options=None):
    dataset = fl.Dataset.from_tensor_slices(np.array(data)).shuffle(seed=seed).batch(size)
    return dataset.with_options(fl.Options(seed=options))


@pytest.mark.parametrize(
    ("other", "reason"),
    [
        (pipeline(size=5), r"batch\(4\) where this one has batch\(5\)"),
        (pipeline(seed=2), "seed 1 where this one has .* seed 2"),
        (pipeline(options=3), r"Options\(seed=3\)"),
        (pipeline(range(21)), "20 elements.*21 elements"),
        (pipeline(range(1, 21)), "other data"),
        (pipeline().repeat(), r"repeat\(\)"),
    ],
)
def test_a_state_from_another_pipeline_is_refused_and_the_iterator_goes_on(other, reason):
    iterator = iter(other.take(5))
    with pytest.raises(ValueError, match=reason):
        iterator.load_state_dict(iter(pipeline().take(5)).state_dict())
    assert len(outcomes(iterator)) >= 4


@pytest.mark.parametrize("state", [{}, None, {"position": 3}, "state"])
def test_what_is_not_a_state_is_refused(state):
    with pytest.raises(ValueError, match="not a state"):
        iter(pipeline()).load_state_dict(state)


def test_a_later_format_is_refused():
    with pytest.raises(ValueError, match="version 99"):
        resumed(pipeline(), iter(pipeline()).state_dict() | {"version": 99})


def test_a_changed_file_is_refused(tmp_path):
    path = tmp_path / "lines.txt"
    path.write_text("a\nb\nc\n")
    state = iter(fl.TextLineDataset(path)).state_dict()
    path.write_text("a\nx\nc\n")
    with pytest.raises(ValueError, match="other data"):
        resumed(fl.TextLineDataset(path), state)


@pytest.mark.parametrize(("now", "reason"), [(range(1, 40), "other elements"), (range(10), "ends sooner")])
def test_a_generator_that_does_not_repeat_itself_is_refused(now, reason):
    iterator = iter(fl.Dataset.from_generator(lambda: range(40)))
    outcomes(iterator, 20)
    with pytest.raises(ValueError, match=reason):
        values(resumed(fl.Dataset.from_generator(lambda: now), iterator.state_dict()))


@pytest.mark.parametrize(
    "below",
    [
        lambda ds: ds.unique(),
        lambda ds: ds.scan(0, lambda total, x: (total + x, total)),
        lambda ds: ds.filter(lambda x: x % 7 > 0).repeat(2).unique().batch(2),
        lambda ds: fl.Dataset.from_generator(lambda: [-1, -2]).concatenate(ds).unique().unique(),
    ],
)
def test_a_replay_checks_the_generator_above_it(below):
    def build(numbers):
        return below(fl.Dataset.from_generator(lambda: numbers))

    iterator = iter(build(range(40)))
    outcomes(iterator, 10)
    state, rest = iterator.state_dict(), outcomes(iterator)
    assert outcomes(resumed(build(range(40)), state)) == rest
    assert outcomes(resumed(build(range(40)), state | {"mark": "null"})) == rest
    with pytest.raises(ValueError, match="other elements"):
        values(resumed(build(range(1, 41)), state))


def test_an_unordered_stream_has_no_position():
    with pytest.raises(ValueError, match="deterministic=False"):
        iter(fl.Dataset.range(5).map(Spy(), 2, deterministic=False)).state_dict()

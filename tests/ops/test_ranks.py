"""`for_rank` and `shard`."""

import os

import numpy as np
import pytest
from ops import chains
from ops.support import MODES, Spy, assert_resumes, fails_on, outcomes, resumed, values

import feedline as fl

CHAINS = int(os.environ.get("FEEDLINE_TEST_CHAINS", 25))


def on_ranks(build, world, mode="default"):
    """Each rank builds its own pipeline, as its own process would."""
    options = MODES[mode].merge(fl.Options(seed=1))
    return [build().for_rank(rank, world).with_options(options) for rank in range(world)]


def global_batches(ranks):
    steps = list(zip(*map(values, ranks), strict=True))
    assert all(len(share) for step in steps for share in step)
    assert all(max(map(len, step)) - min(map(len, step)) <= 1 for step in steps)
    return [[row for share in step for row in share] for step in steps]


def with_tails_joined(batches, world):
    steps = []
    for batch in batches:
        if steps and min(len(batch), len(steps[-1])) < world:
            steps[-1] = steps[-1] + batch
        else:
            steps.append(batch)
    return steps


PIPELINES = {
    "plain": lambda ds: ds.batch(100),
    "shuffled": lambda ds: ds.shuffle().map(chains.jitter).batch(100),
    "buffer": lambda ds: ds.shuffle(70).batch(100).map(lambda x: x + 1),
    "uneven": lambda ds: ds.batch(10).prefetch(2),
    "dropped remainder": lambda ds: ds.batch(99, drop_remainder=True),
    "filtered": lambda ds: ds.filter(lambda x: x % 500 > 0).map(chains.jitter).batch(83),
    "random filter": lambda ds: ds.filter(lambda x: fl.random.uniform() < 0.3).batch(50),
    "unproved": lambda ds: ds.map(chains.unproved(chains.jitter), 2).batch(100),
    "across rows": lambda ds: ds.batch(100).map(lambda x: x - x.max()),
    "a draw for each batch": lambda ds: ds.batch(100).map(chains.jitter),
    "batches repeated": lambda ds: ds.shuffle().batch(250).repeat(2),
    "rows repeated": lambda ds: ds.shuffle().repeat(2).batch(250),
    "maps repeated": lambda ds: ds.map(chains.jitter).shuffle().repeat(2).batch(250),
    "collated": lambda ds: ds.batch(100, collate_fn=np.array),
    "lists": lambda ds: ds.batch(100, collate_fn=list),
}


@pytest.mark.parametrize("mode", ["default", "debug"])
@pytest.mark.parametrize("name", PIPELINES)
def test_1001_rows_on_4_ranks(name, mode):
    def build():
        return PIPELINES[name](fl.Dataset.range(1001))

    whole, ranks = build().with_options(fl.Options(seed=1)), on_ranks(build, 4, mode)
    count = ranks[1].cardinality()
    for _ in range(2 if mode == "default" else 1):
        expected = with_tails_joined(values(whole), 4)
        assert global_batches(ranks) == expected
    assert count in (len(expected), fl.UNKNOWN_CARDINALITY)


@pytest.mark.parametrize("seed", range(CHAINS))
def test_random_chains_on_ranks(seed):
    steps = {name: step for name, step in chains.ALL_STEPS.items() if {*step[:2]} <= {None, chains.SCALAR}}
    world, size = 2 + seed % 3, 4 + seed % 5

    def build():
        dataset = chains.build(chains.names_for(seed, steps, 3), seed).concatenate(fl.Dataset.range(4))
        return dataset.ignore_errors().batch(size) if seed % 2 else dataset.ignore_errors().padded_batch(size)

    expected = with_tails_joined(values(build().with_options(fl.Options(seed=1))), world)
    assert global_batches(on_ranks(build, world)) == expected


def test_the_length_counts_the_joined_tail():
    lengths = [len(fl.Dataset.range(rows).batch(100).for_rank(0, 4)) for rows in (1000, 1001, 1003, 1004, 7)]
    assert lengths == [10, 10, 10, 11, 1]


@pytest.mark.parametrize("mode", ["default", "debug"])
def test_the_length_holds_when_a_map_adds_rows(mode):
    def build():
        return fl.Dataset.range(19).batch(8).map(lambda x: np.concatenate([x, x]))

    ranks, (first, second, tail) = on_ranks(build, 4, mode), values(build())
    assert len(ranks[0]) == 2
    assert global_batches(ranks) == [first, second + tail]
    assert_resumes(lambda: on_ranks(build, 4)[0], mode)
    # A state whose mark does not say so had left the tail for a step of its own.
    state = iter(ranks[0]).state_dict() | {"position": 2, "mark": "[1,[[1,null],4]]"}
    assert global_batches([resumed(rank, state) for rank in ranks]) == [tail]


def test_a_tail_of_another_width_is_padded_when_it_is_joined():
    def build():
        return fl.Dataset.range(5).map(lambda x: np.arange(x) + 1).padded_batch(4, padding_values=-1)

    assert global_batches(on_ranks(build, 2)) == [[[*range(1, x + 1), *[-1] * (4 - x)] for x in range(5)]]


@pytest.mark.parametrize(
    "build",
    [
        lambda spy: fl.Dataset.range(1001).shuffle().map(spy, 2).batch(100),
        lambda spy: fl.Dataset.range(1001).filter(lambda x: x % 7 > 0).map(spy, 2).batch(100).prefetch(),
        lambda spy: fl.Dataset.range(1001).map(spy, 2).shuffle(50).batch(100),
        lambda spy: fl.Dataset.range(1001).map(spy, 2).shuffle().batch(100),
        lambda spy: fl.Dataset.range(1001).map(spy, 2).repeat(2).batch(100),
        lambda spy: fl.Dataset.range(1001).map(spy).batch(100).autotune(),
    ],
)
def test_a_rank_calls_an_independent_function_only_on_its_own_rows(build):
    spy = Spy()
    own = [x for batch in values(on_ranks(lambda: build(spy), 4)[1]) for x in batch]
    assert sorted(spy.seen) == sorted(own)


def test_a_rank_looks_up_only_its_own_items():
    spy = Spy()

    class Items:
        __getitem__ = spy

        def __len__(self):
            return 1001

    own = values(on_ranks(lambda: fl.Dataset.from_sequence(Items()).shuffle().repeat(2).batch(100), 4)[0])
    assert spy.seen == [x for batch in own for x in batch]


def test_a_rank_reads_and_augments_only_its_own_images():
    images = np.random.default_rng(0).integers(0, 256, (201, 4, 4, 3), np.uint8)

    def build():
        return fl.Dataset.from_tensor_slices(images).shuffle().batch(40).map(fl.image.random_flip)

    iterator = iter(on_ranks(build, 4)[0])
    assert outcomes(iterator) == outcomes(on_ranks(build, 4, "debug")[0])
    counts = {stage["label"].split("(")[0]: stage["elements"] for stage in iterator.stats()["stages"]}
    assert counts["from_tensor_slices"] in (51, 52)  # one may be read to trace the function


def test_a_function_that_may_keep_state_sees_every_row():
    spy = Spy()
    values(fl.Dataset.range(20).map(spy).batch(8).for_rank(1, 2))
    assert spy.seen == list(range(20))


@pytest.mark.parametrize(
    "part", [lambda ds, rank: ds.batch(8).for_rank(rank, 2), lambda ds, rank: ds.shard(2, rank).batch(4)]
)
@pytest.mark.parametrize(
    "peek", [lambda ds: next(iter(ds)), lambda ds: values(ds.take(1)), lambda ds: iter(ds)]
)
def test_a_peek_on_one_rank_keeps_it_in_step(part, peek):
    ranks = [part(fl.Dataset.range(80).shuffle(seed=0), rank) for rank in range(2)]
    epochs = []
    for _ in range(3):
        peek(ranks[0])
        epochs.append(np.ravel([values(rank) for rank in ranks]).tolist())
    assert all(sorted(epoch) == list(range(80)) for epoch in epochs)
    assert epochs[0] != epochs[1] != epochs[2]


def test_a_pass_over_the_whole_dataset_on_one_rank_keeps_it_in_step():
    datasets = [fl.Dataset.range(80).shuffle(seed=0).batch(8) for _ in range(2)]
    epochs = []
    for _ in range(2):
        values(datasets[0])
        epochs.append(global_batches([dataset.for_rank(rank, 2) for rank, dataset in enumerate(datasets)]))
    assert all(sorted(np.ravel(epoch)) == list(range(80)) for epoch in epochs)
    assert epochs[0] != epochs[1]


def both_shards():
    base = fl.Dataset.range(20).shuffle(seed=1)
    return base.shard(2, 0).concatenate(base.shard(2, 1))


def test_shards_of_one_shuffle_in_one_pipeline_are_disjoint():
    base, dataset = fl.Dataset.range(20).shuffle(seed=1), both_shards()
    for order in values(base), values(base):
        assert values(dataset) == order[::2] + order[1::2]
    assert sorted(np.ravel(global_batches(on_ranks(lambda: both_shards().batch(4), 2)))) == list(range(20))
    twice = values(base.shard(2, 0).concatenate(base.shard(2, 0)))
    assert twice[:10] != twice[10:]
    assert_resumes(both_shards)


def test_a_state_in_which_each_shard_has_its_own_order_goes_on_with_it():
    base = fl.Dataset.range(20).shuffle(seed=1)
    orders = values(base.concatenate(base))
    state = iter(both_shards()).state_dict()
    state["seeds"] = [":".join(seed.split(":")[:2]) for seed in state["seeds"]]
    again = resumed(both_shards(), state).state_dict()
    assert values(resumed(both_shards(), again)) == orders[:20:2] + orders[21::2]


def test_set_epoch_agrees_with_counting_when_one_input_is_repeated():
    inputs = fl.Dataset.range(30).shuffle(seed=1), fl.Dataset.range(10).shuffle(seed=2).repeat(3)
    dataset = fl.Dataset.zip(inputs).batch(2).for_rank(0, 2)
    epochs = [values(dataset) for _ in range(3)]
    dataset.set_epoch(1)
    assert [values(dataset), values(dataset)] == epochs[1:]


def test_ranks_draw_differently_below_for_rank():
    ranks = on_ranks(lambda: fl.Dataset.range(8).batch(4), 2)
    draws = [draw for rank in ranks for draw in values(rank.map(lambda _: fl.random.uniform()))]
    assert len(set(draws)) == 4


@pytest.mark.parametrize("name", ["shuffled", "buffer", "filtered", "batches repeated", "unproved"])
@pytest.mark.parametrize("rows", [1001, 1003])
@pytest.mark.parametrize("step", [0, 3, -1])
def test_saved_on_4_ranks_and_resumed_on_2(name, rows, step):
    def build():
        return PIPELINES[name](fl.Dataset.range(rows))

    on_four = global_batches(on_ranks(build, 4))
    step = step if step >= 0 else len(on_four)
    iterator = iter(on_ranks(build, 4)[3])
    outcomes(iterator, step)
    ranks = on_ranks(build, 2)
    rest = global_batches([resumed(rank, iterator.state_dict()) for rank in ranks])
    whole = build().with_options(fl.Options(seed=1))
    seen, batches = sum(map(len, on_four[:step])), values(whole)
    unseen = [batch for index, batch in enumerate(batches) if sum(map(len, batches[:index])) >= seen]
    assert rest == with_tails_joined(unseen, 2)
    assert global_batches(ranks) == with_tails_joined(values(whole), 2)


@pytest.mark.parametrize("saving", ["default", "debug"])
@pytest.mark.parametrize("name", ["shuffled", "filtered", "batches repeated"])
def test_a_rank_resumes_at_every_step(name, saving):
    assert_resumes(lambda: on_ranks(lambda: PIPELINES[name](fl.Dataset.range(301)), 4)[0].repeat(2), saving)


@pytest.mark.parametrize("mode", ["default", "debug"])
def test_an_error_takes_one_step_on_every_rank(mode):
    ranks = on_ranks(lambda: fl.Dataset.range(13).map(fails_on(5)).batch(4), 2, mode)
    found = [outcomes(rank) for rank in ranks]
    assert [len(steps) for steps in found] == [3, 3]
    assert found[0][1] == "KeyError: 5"
    assert [steps[2] for steps in found] == ["int64[3] [8, 9, 10]", "int64[2] [11, 12]"]


def test_a_rank_cannot_drop_a_step_by_itself():
    with pytest.raises(ValueError, match="put it above batch"):
        fl.Dataset.range(8).batch(4).for_rank(0, 2).prefetch().ignore_errors()


@pytest.mark.parametrize("part", [lambda ds: ds.batch(4).for_rank(0, 2), lambda ds: ds.shard(2, 0)])
@pytest.mark.parametrize(
    ("above", "reason"),
    [
        (lambda ds: ds.shuffle(), "no seed"),
        (lambda ds: ds.shuffle(5), "no seed"),
        (lambda ds: fl.Dataset.sample_from_datasets([ds, ds]), "no seed"),
        (lambda ds: ds.rejection_resample(lambda x: x % 2, [0.9, 0.1]), "no seed"),
        (lambda ds: ds.filter(lambda x: fl.random.uniform() < 0.5), "no seed"),
        (lambda ds: ds.map(Spy(), 2, deterministic=False), "deterministic=False"),
        (lambda ds: ds.interleave(fl.Dataset.range, 2, 1, 2, False), "deterministic=False"),
    ],
)
def test_what_ranks_would_not_agree_on_is_refused(part, above, reason):
    with pytest.raises(ValueError, match=reason):
        iter(part(above(fl.Dataset.range(20))))


@pytest.mark.parametrize(
    "above",
    [
        lambda ds: ds.flat_map(lambda x: fl.Dataset.range(9 * x, 9 * x + 9).shuffle(9)),
        lambda ds: (
            ds.map(lambda x: (x, fl.random.uniform())).filter(lambda x, p: p < 0.5).map(lambda x, p: x)
        ),
        lambda ds: ds.map(lambda x: x + 0 * fl.random.uniform()),
        lambda ds: ds.map(lambda x: x + 0 * (1 // int(fl.random.integers(0, 2)))).ignore_errors(),
    ],
)
def test_unseeded_draws_never_make_ranks_overlap(above):
    batches = global_batches([above(fl.Dataset.range(90)).batch(8).for_rank(rank, 2) for rank in range(2)])
    rows = [row for batch in batches for row in batch]
    assert len(set(rows)) == len(rows) > 20


def test_the_rank_comes_from_the_environment_or_it_is_an_error(monkeypatch):
    dataset = fl.Dataset.range(4).batch(4)
    monkeypatch.delenv("RANK", raising=False)
    with pytest.raises(ValueError, match="RANK and WORLD_SIZE"):
        dataset.for_rank()
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert (values(dataset.for_rank()), values(dataset.for_rank(0, 4))) == ([[2, 3]], [[0]])


@pytest.mark.parametrize(
    ("dataset", "reason"),
    [
        (fl.Dataset.range(9), "goes after batching"),
        (fl.Dataset.range(3).batch(8), "cannot share 3 rows among 4 ranks"),
        (fl.Dataset.range(9).batch(2), "is the global batch"),
        (fl.Dataset.range(9).batch(2).repeat(), "too small to share"),
        (fl.Dataset.range(9).batch(8, collate_fn=lambda rows: [np.array(rows)] * 4), "as a tuple"),
        (fl.Dataset.from_generator(lambda: [[np.ones((8, 2)), np.ones(8)]]), "as a tuple"),
    ],
)
def test_what_cannot_be_shared_is_refused(dataset, reason):
    with pytest.raises(ValueError, match=reason):
        values(dataset.for_rank(0, 4))

"""Seeds and epochs."""

import collections
import subprocess
import sys

import numpy as np
import pytest
from ops.support import outcomes, resumed, values

import feedline as fl

NUMBERS = fl.Dataset.range(60)
# Each takes the operator's own seed, or None.
RANDOM = {
    "global shuffle": lambda seed: NUMBERS.shuffle(seed=seed),
    "buffer": lambda seed: NUMBERS.shuffle(20, seed),
    "map": lambda seed: NUMBERS.map(lambda x: fl.random.uniform(seed=seed)),
    "filter": lambda seed: NUMBERS.filter(lambda x: fl.random.uniform(seed=seed) < 0.5),
    "random": lambda seed: fl.Dataset.random(seed, rerandomize_each_iteration=True).take(9),
    "sample": lambda seed: fl.Dataset.sample_from_datasets([NUMBERS, NUMBERS], seed=seed),
    "resample": lambda seed: NUMBERS.rejection_resample(lambda x: x % 2, [0.7, 0.3], seed=seed),
    "inner shuffle": lambda seed: fl.Dataset.range(2).flat_map(lambda _: NUMBERS.shuffle(30, seed)),
}
every_random_operator = pytest.mark.parametrize("build", RANDOM.values(), ids=RANDOM)


def seeded(dataset, seed=1):
    return dataset.with_options(fl.Options(seed=seed))


def passes(dataset, count):
    return [values(dataset) for _ in range(count)]


def all_differ(streams):
    return len(set(map(str, streams))) == len(streams)


@every_random_operator
def test_the_pipeline_seed_decides_everything(build):
    assert passes(seeded(build(None)), 2) == passes(seeded(build(None)), 2)
    assert all_differ([*passes(seeded(build(None), 1), 2), *passes(seeded(build(None), 2), 2)])


@every_random_operator
def test_an_own_seed_alone_decides(build):
    assert passes(seeded(build(7), 1), 2) == passes(seeded(build(7), 2), 2) == passes(build(7), 2)
    # Seed 7 in its second pass must not be seed 8 in its first.
    assert all_differ([*passes(build(7), 2), *passes(build(8), 2)])


@every_random_operator
def test_without_a_seed_the_state_carries_a_fresh_one(build):
    assert values(build(None)) != values(build(None))
    original, other = build(None), build(None)
    iterator = iter(original)
    assert values(resumed(other, iterator.state_dict())) == values(iterator)
    assert values(other) == values(original)


@every_random_operator
def test_each_turn_of_repeat_is_a_pass(build):
    assert values(seeded(build(None).repeat(3))) == [
        x for each in passes(seeded(build(None)), 3) for x in each
    ]


@every_random_operator
def test_set_epoch_sets_the_count(build):
    expected, dataset = passes(seeded(build(None)), 5), seeded(build(None))
    dataset.set_epoch(3)
    assert passes(dataset, 2) == expected[3:]
    dataset.set_epoch(0)
    assert passes(dataset, 2) == expected[:2]


@every_random_operator
def test_the_epoch_after_a_resume(build):
    expected, first, second = passes(build(5), 5), build(5), build(5)
    passes(first, 2)
    iterator = iter(first)
    outcomes(iterator, 4)
    passes(second, 4)
    assert values(resumed(second, iterator.state_dict())) == expected[2][4:]
    assert passes(second, 2) == expected[3:]


@every_random_operator
def test_the_count_lives_with_the_operator(build):
    dataset = build(5)
    assert [values(dataset.take(8)) for _ in range(3)] == [each[:8] for each in passes(build(5), 3)]


@every_random_operator
def test_looking_at_a_pipeline_is_not_a_pass(build):
    dataset = build(5)
    assert dataset.explain() and dataset.element_spec and dataset.cardinality()
    assert values(dataset) == values(build(5))


@pytest.mark.parametrize("size", [None, 16])
def test_two_shuffles_with_one_seed_stay_aligned_in_a_zip(size):
    images = NUMBERS.map(lambda x: x + 100).shuffle(size, seed=3)
    labels = fl.Dataset.from_tensor_slices(np.arange(60)).shuffle(size, seed=3)
    epochs = passes(fl.Dataset.zip(images, labels).repeat(2), 2)
    assert all(image == label + 100 for epoch in epochs for image, label in epoch)
    assert all_differ([epoch[start : start + 60] for epoch in epochs for start in (0, 60)])


def test_a_finite_repeat_goes_on_after_an_empty_turn():
    def build():
        return seeded(fl.Dataset.range(2).filter(lambda x: fl.random.bernoulli(0.5)))

    turns = passes(build(), 30)
    assert [] in turns[:20]
    assert values(build().repeat(30)) == [x for turn in turns for x in turn]
    assert values(fl.Dataset.range(0).repeat(10**12)) == []


def test_two_shuffles_without_seeds_of_their_own_differ():
    left, right = zip(*seeded(fl.Dataset.zip(NUMBERS.shuffle(), NUMBERS.shuffle())))
    assert left != right


def test_two_views_of_one_shuffle_stay_aligned_in_a_zip():
    shuffled = NUMBERS.shuffle(30)
    assert all(a == -b for a, b in fl.Dataset.zip(shuffled, shuffled.map(lambda x: -x)).repeat(2))


def test_an_element_that_comes_twice_draws_twice():
    once = fl.Dataset.range(10)
    for twice in (
        once.repeat(2),
        once.concatenate(once),
        once.flat_map(lambda x: fl.Dataset.from_tensors(x).repeat(2)),
        once.map(lambda x: np.stack([x, x])).unbatch(),
        once.batch(5).repeat(2).unbatch(),
        fl.Dataset.sample_from_datasets([once, once]),
        once.window(2, 1).flat_map(lambda window: window),
    ):
        assert all_differ(values(twice.map(lambda _: fl.random.uniform())))


@pytest.mark.parametrize("size", [None, 20])
def test_a_shuffle_can_be_fixed(size):
    first, second = passes(NUMBERS.shuffle(size, reshuffle_each_iteration=False).repeat(2), 2)
    assert first == second == first[:60] * 2 != sorted(first[:60]) * 2


def test_a_seed_gives_the_same_order_in_another_process():
    code = "list(map(int, fl.Dataset.range(10**9).shuffle(seed=1).shuffle(9, 2).take(9)))"
    command = [sys.executable, "-c", f"import feedline as fl; print({code})"]
    assert subprocess.check_output(command, text=True).strip() == str(eval(code))


@pytest.mark.parametrize("size", [None, 4, 100])
def test_a_full_shuffle_makes_every_order_equally_likely(size):
    orders = fl.Dataset.range(4).shuffle(size, seed=0).batch(4).repeat(1200)
    counts = np.array(list(collections.Counter(map(tuple, values(orders))).values()))
    assert len(counts) == 24
    assert ((counts - 50) ** 2 / 50).sum() < 50  # chi-squared, 23 degrees of freedom, p = 0.001


@pytest.mark.parametrize("count", [65_536, 65_537, 300_007])
def test_a_large_global_shuffle_is_a_permutation_with_no_pattern(count):
    order = fl.Dataset.range(count).shuffle(seed=0).batch(count).get_single_element()
    assert np.array_equal(np.sort(order), np.arange(count))
    for other in (np.arange(count), np.roll(order, 1), np.roll(order, int(count**0.5) + 1)):
        assert abs(np.corrcoef(order, other)[0, 1]) < 4 / count**0.5


@pytest.mark.parametrize(
    "dataset",
    [NUMBERS, NUMBERS.shuffle(), NUMBERS.shuffle(10).map(lambda x: x + 0)],
    ids=["plain", "shuffled", "buffer and map"],
)
def test_parts_stay_disjoint_in_every_epoch(dataset):
    parts = [[sorted(epoch) for epoch in passes(part, 2)] for part in dataset.split(0.7, 0.2, 0.1)]
    assert [len(first) for first, second in parts if first == second] == [42, 12, 6]
    assert sorted(x for first, _ in parts for x in first) == list(range(60))
    assert (
        parts[2][0]
        == sorted(NUMBERS.split(0.9, 0.1, seed=0)[1])
        != sorted(NUMBERS.split(0.9, 0.1, seed=1)[1])
    )


def test_a_fixed_shuffle_that_decides_the_parts_needs_a_seed():
    def half(seed=None):
        return NUMBERS.shuffle(seed=seed, reshuffle_each_iteration=False).take(30)

    with pytest.raises(ValueError, match="has no seed"):
        half().split(0.8, 0.2)
    for build in (lambda: half(1), lambda: seeded(half())):
        train, test = build().split(0.8, 0.2)[0], build().split(0.8, 0.2)[1]
        assert sorted(values(train) + values(test)) == sorted(values(build()))


@pytest.mark.parametrize("dataset", [NUMBERS.shuffle().take(30), NUMBERS.repeat(2).map(abs)])
def test_parts_that_would_overlap_are_refused(dataset):
    with pytest.raises(ValueError, match=r"would overlap.*split above it"):
        dataset.split(0.5, 0.5)

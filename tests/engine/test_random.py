import numpy as np
import pytest
from engine.support import assert_same_stream
from scipy import stats

import feedline as fl


def draws(function, count=20_000):
    return (
        fl.Dataset.range(count)
        .map(function)
        .batch(count)
        .with_options(fl.Options(seed=0))
        .get_single_element()
    )


def test_distributions_across_elements_and_within_one():
    for sample in (draws(lambda _: fl.random.uniform(2, 5)), fl.random.uniform(2, 5, 20_000, seed=1)):
        assert sample.dtype == np.float32 and stats.kstest(sample, "uniform", (2, 3)).pvalue > 1e-3
    for sample in (draws(lambda _: fl.random.normal(1, 2)), fl.random.normal(1, 2, 20_000, seed=1)):
        assert stats.kstest(sample, stats.norm(1, 2).cdf).pvalue > 1e-3
    assert (
        stats.chisquare(np.bincount(draws(lambda _: fl.random.integers(-3, 4)) + 3, minlength=7)).pvalue
        > 1e-3
    )
    assert stats.binomtest(int(draws(lambda _: fl.random.bernoulli(0.2)).sum()), 20_000, 0.2).pvalue > 1e-3
    wide = fl.random.integers(-(2**63), 2**62, 20_000, seed=1)
    assert stats.kstest(wide.astype(float), "uniform", (-(2.0**63), 3 * 2.0**62)).pvalue > 1e-3


def test_calls_maps_and_passes_draw_independently():
    dataset = fl.Dataset.range(5000).map(lambda _: (fl.random.uniform(), fl.random.uniform()))
    dataset = dataset.map(lambda *two: np.stack([*two, fl.random.uniform()])).batch(5000)
    dataset = dataset.with_options(fl.Options(seed=0))
    columns = np.hstack([*dataset, *dataset.repeat(2)])
    assert np.abs(np.corrcoef(columns.T) - np.eye(9)).max() < 0.06


def test_bounds_may_come_from_the_element_and_a_generator_is_keyed_to_it():
    assert all(value <= n for n, value in enumerate(draws(lambda n: fl.random.integers(n + 1), 500)))
    found = assert_same_stream(fl.Dataset.range(50).map(lambda _: fl.random.generator().beta(2, 3), 4))
    assert len(set(found)) == 50


def test_outside_a_pipeline_a_seed_repeats_and_none_does_not():
    assert fl.random.uniform(seed=3) == fl.random.uniform(seed=3)
    assert fl.random.integers(2**62) != fl.random.integers(2**62)
    assert fl.random.uniform(0, 1, 100_000, np.float16, seed=0).max() < 1


@pytest.mark.parametrize(
    "call",
    [
        lambda: fl.random.uniform(2, 1),
        lambda: fl.random.integers(0),
        lambda: fl.random.integers(300, dtype=np.uint8),
        lambda: fl.random.bernoulli(1.5),
        lambda: fl.random.normal(0, -1),
    ],
)
def test_bad_parameters_are_refused(call):
    with pytest.raises(ValueError):
        call()


@pytest.mark.parametrize("size", [0, 9000, (200, 200)])
def test_large_draws_are_those_of_single_elements(size):
    def draws(n):
        return (
            fl.random.uniform(n, n + 1, size),
            fl.random.normal(n, 1, size),
            fl.random.integers(n, 99, size),
            fl.random.bernoulli(n / 40, size),
        )

    assert_same_stream(fl.Dataset.range(40).map(draws).batch(40))

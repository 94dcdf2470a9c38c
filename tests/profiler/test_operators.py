"""Every operator, and random chains of them, can be diagnosed."""

import math

import pytest
from ops import chains

import feedline as fl
from feedline.core.node import Calling

CHAINS = [chains.names_around(name) for name in chains.ALL_STEPS]
CHAINS += [chains.names_for(seed, chains.ALL_STEPS) for seed in range(40)]


def build(names):
    return (
        chains.build(names, 1, start=fl.Dataset.range(300)).ignore_errors().with_options(fl.Options(seed=0))
    )


@pytest.mark.parametrize(
    ("names", "debug"), [(names, number % 4 == 0) for number, names in enumerate(CHAINS)], ids=str
)
def test_each_function_is_a_stage_and_every_figure_is_a_number(names, debug):
    dataset = build(names).with_options(fl.Options(debug=debug))
    if next(iter(build(names)), None) is None:
        with pytest.raises(ValueError, match="empty"):
            fl.diagnose(dataset)
        return
    report = fl.diagnose(dataset, 1e-6, steps=3, seconds=0.003)
    nodes = list(dataset._node.walk())
    if not any(node.freezes for node in nodes):
        functions = {node.label() for node in nodes if isinstance(node, Calling)}
        assert functions <= {stage.label for stage in report.stages}
    figures = [(s.self_time, s.cpu, s.time_per_step, s.rate, s.bytes_in, s.bytes_out) for s in report.stages]
    assert all(0 <= figure < math.inf for row in figures for figure in row)
    assert all(1 <= advice.speedup < math.inf for advice in report.advice)
    assert report.headline in report._repr_html_()

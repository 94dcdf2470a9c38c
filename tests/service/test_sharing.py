"""How many workers are asked for, against a simulated cluster."""

import pytest

from feedline.service.sharing import Demand, fair_share


def settle(demand, needed, capacity=1000, ceiling=float("inf"), start=0.0):
    """The consumer is fed by `needed` workers. The network carries what `ceiling` workers make."""
    now, waited = start, 0.0
    demand.restart()
    while now < start + 30:
        present = min(demand.workers, capacity)
        busy = min(present, needed, ceiling)
        step = 0.05 / busy
        now, waited = now + step, waited + step * (1 - busy / needed)
        demand.saw_task(0.05, now, waited, present)
    return demand.workers


@pytest.mark.parametrize("needed", [0.3, 1, 2, 7, 100])
def test_it_asks_for_what_the_consumer_needs(needed):
    assert needed <= settle(Demand(), needed) <= needed * 1.3 + 1


def test_it_gives_workers_back():
    demand = Demand()
    settle(demand, 50)
    assert settle(demand, 3, start=30) == 4


def test_it_stops_where_more_would_not_help():
    assert 5 <= settle(Demand(), 1000, ceiling=5) <= 30
    assert settle(Demand(), 1000, capacity=3) <= 12


@pytest.mark.parametrize(("others", "share"), [([], 8), ([8], 4), ([1], 7), ([4, 4], 3), ([1] * 20, 1)])
def test_fair_shares(others, share):
    assert fair_share(8, others) == share

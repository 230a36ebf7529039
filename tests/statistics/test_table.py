import numpy as np
import pytest
from scipy import stats

import fastbandit as fb
from fastbandit.protocol.rounds import SeededRequest, Sweep, Units
from fastbandit.protocol.sets import ArmSets
from fastbandit.protocol.streams import trial_streams
from fastbandit.statistics.arm_table import ArmTable
from tests.helpers import EVERY, rows
from tests.laws import ALPHA

STREAMS = trial_streams(0, range(2))
EVERYONE = ArmSets.shared(3, np.arange(3, dtype=np.int32), 2)


def answer_to(sweep, sums, withdrawn=None):
    request = SeededRequest([sweep], STREAMS, STREAMS, Units(), np.zeros(2, dtype=bool))
    return request.answer(sweep, np.array(sums, dtype=float), withdrawn)


def test_pulls_that_differ_by_arm_are_answered_by_their_means():
    sweep = Sweep(EVERYONE, np.array([10.0, 2, 5, 1, 100, 4]), by_arm=True)
    answer = answer_to(sweep, [5, 2, 1, 0, 10, 3])
    assert answer.means().values.tolist() == [0.5, 1, 0.2, 0, 0.1, 0.75]
    assert answer.top(1).arms.tolist() == [1, 2]
    assert answer.at_least(np.array([0.5, 0.1])).arms.tolist() == [0, 1, 1, 2]
    assert answer.of(answer.top(1)).values.tolist() == [1, 0.75]
    with pytest.raises(ValueError, match="one count of pulls for each"):
        Sweep(EVERYONE, sweep.pulls)
    with pytest.raises(ValueError, match="broadcast"):
        answer.sums.divided_by(sweep.pulls)


def test_a_withdrawn_arm_keeps_its_totals_and_ranks_last():
    table, sweep = ArmTable(EVERYONE, STREAMS), Sweep.of(EVERYONE, [10, 20])
    table.add(answer_to(sweep, [9, 5, 1, 2, 4, 6]))
    second = answer_to(sweep, [0, 5, 1, 2, 4, 6], withdrawn=np.arange(6) == 0)
    table.add(second)
    assert (table.totals.pulls.tolist(), table.totals.sums[0]) == ([10, 20, 20, 40, 40, 40], 9)
    assert set(table.top(2).arms[:2]) == set(second.top(2).arms[:2]) == {1, 2}


def test_a_table_that_has_dropped_arms_adds_any_of_the_rest_in_any_order():
    table = ArmTable(EVERYONE, STREAMS)
    table.add(answer_to(Sweep.of(EVERYONE, 10), [1, 5, 9, 6, 4, 2]))
    table.keep_best(2)
    some = ArmSets(3, np.array([0, 1, 3]), np.array([2, 1, 0], dtype=np.int32))
    table.add(answer_to(Sweep.of(some, [30, 10]), [3, 2, 10]))
    means = table.means()
    found = zip(means.spread(np.arange(2)), means.column, means.values, strict=True)
    assert sorted(found) == [(0, 1, 0.5), (0, 2, 0.3), (1, 0, 0.8), (1, 1, 0.3)]


@pytest.mark.parametrize("name", EVERY)
@pytest.mark.parametrize("limit", [None, 3])
def test_the_allocation_adds_up_and_changes_nothing(name, limit):
    arms, options = fb.Bernoulli([0.3, 0.9, 0.1, 0.6]), {"trials": 9, "rng": 0, "max_rounds": limit}
    plain = fb.simulate(EVERY[name](2), arms, **options)
    kept = fb.simulate(EVERY[name](2), arms, allocation=True, **options)
    assert (plain.allocation, rows(plain), kept.allocation.shape) == (None, rows(kept), (9, 4))
    assert np.array_equal(kept.allocation.sum(axis=1), kept.pulls)


def test_the_allocation_of_halving_is_its_schedule():
    arms = fb.Bernoulli([0.0, 0.4, 1.0, 0.0])
    trials = fb.simulate(fb.SequentialHalving(budget=800), arms, trials=2, rng=0, allocation=True)
    assert trials.allocation.tolist() == [[100, 300, 300, 100]] * 2


def test_pooled_halving_has_the_error_of_ranking_on_all_pulls():
    """Two arms are far behind, so the others meet with 100 + 200 pulls each, or with 200."""
    for pooled, pulls in [(True, 300), (False, 200)]:
        algorithm = fb.SequentialHalving(budget=800, pooled=pooled)
        runs = fb.simulate(algorithm, fb.Gaussian([0, -9, 0.1, -9]), trials=100_000, rng=0)
        rate = stats.norm.sf(0.1 / (2 / pulls) ** 0.5)
        assert stats.binomtest(runs.summary()["errors"], 100_000, rate).pvalue > ALPHA

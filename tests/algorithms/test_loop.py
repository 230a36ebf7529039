"""A race that says nothing about units, oracles or experiments runs on all of them."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pytest

import fastbandit as fb
from fastbandit.algorithms.racing import base
from fastbandit.algorithms.racing.base import Race
from fastbandit.contract.algorithm import RoundAlgorithm
from fastbandit.kernels.statistics.totals import add_to_totals
from fastbandit.protocol.rounds import Sweep


class WithinReach(Race):
    """Pulls the arms whose mean is within 1/√pulls of the best, until one is left."""

    def means(self):
        return self.totals.sums / np.maximum(self.totals.pulls, 1)

    def plan_round(self):
        means, pulls = self.means(), self.totals.pulls.max(axis=1, keepdims=True)
        live = (means.max(axis=1, keepdims=True) - means) ** 2 * pulls <= 1
        self.running &= live.sum(axis=1) > 1
        return Sweep.of(self.batch.everyone.keep((live & self.running[:, None]).ravel()), 40)

    def take_in(self, results):
        assert ((results.sums >= 0) & (results.sums <= results.pulls)).all()
        add_to_totals(results, self.totals)

    def top(self, counts):
        return self.best_of(self.means().argmax(axis=1, keepdims=True).astype(np.int32), counts)


@dataclass(frozen=True)
class NewRace(RoundAlgorithm):
    k: ClassVar[int] = 1

    def _play_batch(self, batch):
        return base.play(WithinReach(batch))


MEANS = np.array([7.0, 3.0, 2.5, 9.0])


def pull(arms, pulls):
    return pulls * MEANS[arms]


@pytest.mark.parametrize(("minimize", "best"), [(False, 3), (True, 2)])
def test_it_runs_on_simulated_and_on_real_arms_in_their_own_units(minimize, best):
    arms = fb.Categorical([-1, *MEANS, 11], np.eye(6)[1:5])
    experiment = fb.Experiment.create(None, NewRace(), 4, bounds=(-1, 11), minimize=minimize)
    results = [
        fb.run(NewRace(), arms, minimize=minimize),
        fb.run(NewRace(), fb.Oracle(4, pull, (-1, 11)), minimize=minimize),
        experiment.run(pull),
    ]
    for result in results:
        assert (result.selected.tolist(), result.history) == ([best], results[0].history)
        assert result.estimates == pytest.approx([MEANS[best]])


def test_a_limit_stops_it_with_its_best_arm():
    trials = fb.simulate(NewRace(), fb.Bernoulli([0.5, 0.5, 0]), trials=50, rng=0, max_rounds=3)
    assert set(trials.status) == {"finished", "round_limit"}
    assert trials.correct.all()


def test_it_goes_on_without_a_withdrawn_arm():
    experiment = fb.Experiment.create(None, NewRace(), 4, bounds=(-1, 11))
    experiment.withdraw([3])
    assert experiment.run(pull).selected.tolist() == [0]

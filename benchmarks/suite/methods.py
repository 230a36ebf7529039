"""Rules, the standard methods and Gaussian arms."""

import fastbandit as fb

from .rules import MyElimination, MyTopTwo, MyUCBE
from .workloads import CLOSE_MEANS, DELTA, PAC, instance

_HEURISTIC = {"delta": DELTA, "threshold": "heuristic"}
METHODS = {
    "a user's UCB-E": MyUCBE(budget=2000, a=2),
    "a user's top-two": MyTopTwo(delta=DELTA),
    "a user's elimination": MyElimination(**PAC),
    "track-and-stop": fb.TrackAndStop(**_HEURISTIC),
    "top-two": fb.TopTwo(**_HEURISTIC),
    "kl-lucb": fb.KLLUCB(**_HEURISTIC),
    "kl-racing": fb.KLRacing(**_HEURISTIC),
    "successive-rejects": fb.SuccessiveRejects(budget=2000),
}


class Methods:
    params = [list(METHODS), ["bernoulli", "gaussian"]]
    param_names = ["algorithm", "arms"]
    timeout = 300

    def setup(self, algorithm, arms):
        self.arms = (
            fb.Gaussian(CLOSE_MEANS, 0.5) if arms == "gaussian" else fb.Bernoulli(CLOSE_MEANS)
        )
        fb.run(METHODS[algorithm], self.arms, rng=0)  # Compiles.

    def time_500_trials(self, algorithm, arms):
        fb.simulate(METHODS[algorithm], self.arms, trials=500, rng=0, workers=1)


class GaussianRounds:
    params = [["DeltaElimination", "Racing", "AnytimeRacing", "PairwiseRacing"]]
    param_names = ["algorithm"]

    def setup(self, algorithm):
        self.arms = fb.Gaussian(instance("uniform", 2000).means, 0.5)
        self.time_1000_trials(algorithm)

    def time_1000_trials(self, algorithm):
        fb.simulate(getattr(fb, algorithm)(**PAC), self.arms, trials=1000, rng=0, workers=1)

"""A top-two rule, as a researcher would write it."""

import math
from dataclasses import dataclass

import fastbandit as fb


@dataclass(frozen=True, kw_only=True)
class MyTopTwo(fb.Rule):
    delta: float

    def rival_index(self, state, arm):
        return -state.cost(state.leader, arm) - math.log(state.pulls(arm))

    def done(self, state):
        return state.glr > math.log((1 + math.log(state.t)) / self.delta)

    def choose(self, state):
        return state.leader if state.random() < 0.5 else state.rival

"""Two rules that find the arms above a number."""

import math
from dataclasses import dataclass

import fastbandit as fb


@dataclass(frozen=True, kw_only=True)
class APT(fb.Rule):
    """For a fixed budget (Locatelli, Gutzeit and Carpentier, 2016)."""

    above: float
    budget: int
    margin: float = 0.1

    def index(self, state, arm):
        return -math.sqrt(state.pulls(arm)) * (abs(state.mean(arm) - self.above) + self.margin)

    def done(self, state):
        return state.t >= self.budget

    def chosen(self, state, arm):
        return state.mean(arm) >= self.above


@dataclass(frozen=True, kw_only=True)
class HDoC(fb.Rule):
    """For a fixed confidence (Kano et al., 2019). An arm that is decided is never pulled again."""

    above: float
    delta: float

    def index(self, state, arm):
        pulls, mean = state.pulls(arm), state.mean(arm)
        width = math.sqrt(math.log(4 * state.n * pulls**2 / self.delta) / (2 * pulls))
        bonus = math.sqrt(math.log(state.t) / (2 * pulls))
        return -math.inf if abs(mean - self.above) > width else mean + bonus

    def done(self, state):
        return state.leader_index == -math.inf

    def chosen(self, state, arm):
        return state.mean(arm) >= self.above


@dataclass(frozen=True, kw_only=True)
class TimedHDoC(HDoC):
    """Its `trials.memory` has the time at which it found each of its first eight good arms."""

    def choose(self, state):
        found = 0
        for arm in range(state.n):
            found += self.index(state, arm) == -math.inf and state.mean(arm) > self.above
        if 0 < found <= 8 and state.trial_memory(found - 1) == 0:
            state.set_trial_memory(state.t, found - 1)
        return state.leader

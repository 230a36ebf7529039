"""Algorithms as a user would write them."""

import math
from dataclasses import dataclass
from itertools import count

import numpy as np

import fastbandit as fb


@dataclass(frozen=True, kw_only=True)
class MyUCBE(fb.Rule):
    budget: int
    a: float

    def index(self, state, arm):
        return state.mean(arm) + math.sqrt(self.a / state.pulls(arm))

    def done(self, state):
        return state.t >= self.budget


@dataclass(frozen=True, kw_only=True)
class MyTopTwo(fb.Rule):
    delta: float

    def index(self, state, arm):
        return state.mean(arm)

    def rival_index(self, state, arm):
        return -state.cost(state.leader, arm) - math.log(state.pulls(arm))

    def done(self, state):
        return state.glr > math.log((1 + math.log(state.t)) / self.delta)

    def choose(self, state):
        return state.leader if state.random() < 0.5 else state.rival


@dataclass(frozen=True, kw_only=True)
class MyGaussianTopTwo(fb.Rule):
    """It spends its budget, but has the GLR found as if it might stop."""

    budget: int
    epsilon: float = 0.1

    def rival_index(self, state, arm):
        return -state.cost(state.leader, arm)

    def done(self, state):
        return state.t >= self.budget or state.glr > 1e9

    def choose(self, state):
        leader, rival = state.pulls(state.leader), state.pulls(state.rival)
        return state.leader if state.random() * (leader + rival) < rival else state.rival


@dataclass(frozen=True, kw_only=True)
class MyLilUCB(fb.Rule):
    """With its authors' heuristic settings."""

    delta: float

    def index(self, state, arm):
        level = math.log(math.log(state.pulls(arm) + 2) / (self.delta / 5))
        return state.mean(arm) + 1.5 * math.sqrt(level / (2 * state.pulls(arm)))

    def done(self, state):
        own = state.pulls(state.leader)
        return own >= 1 + (1 + 10 / state.n) * (state.t - own)

    def score(self, state, arm):
        return state.pulls(arm)


@dataclass(frozen=True, kw_only=True)
class MyElimination(fb.Rule):
    """Successive elimination. Each round doubles the pulls, so the live arms have the most."""

    epsilon: float
    delta: float

    def allocate(self, state):
        r, pulls = state.round, 2.0 ** (state.round + 1) - 2
        radius = math.sqrt(math.log(4 * state.n * r**2 / self.delta) / (2 * pulls)) if r else 1.0
        best = second = -math.inf
        for arm in range(state.n):
            if state.pulls(arm) == pulls:
                best, second = max(best, state.mean(arm)), max(second, min(best, state.mean(arm)))
        if second >= best - 2 * radius and 2 * radius > self.epsilon:
            for arm in range(state.n):
                if state.pulls(arm) == pulls and state.mean(arm) >= best - 2 * radius:
                    state.request(arm, pulls + 2)

    def score(self, state, arm):
        return state.pulls(arm) + state.mean(arm)


@dataclass(frozen=True, kw_only=True)
class SuccessiveElimination(fb.Algorithm):
    """The manual's `play`."""

    epsilon: float
    delta: float
    k = 1

    def play(self, n, rng):
        live, sums, pulls = np.arange(n), np.zeros(n), 0
        for r in count(1):
            sums[live] += yield fb.Request(live, 2**r)
            pulls += 2**r
            radius = np.sqrt(np.log(4 * n * r**2 / self.delta) / (2 * pulls))
            live = live[sums[live] >= sums[live].max() - 2 * radius * pulls]
            if live.size == 1 or 2 * radius <= self.epsilon:
                return live[fb.top_k(sums[live], 1, rng=rng)]

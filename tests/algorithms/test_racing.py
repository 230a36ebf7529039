import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastbandit as fb
from fastbandit.algorithms.racing.staged.grid import GridInputs, limited_schedule, make_grid
from tests.laws import within_delta


@given(
    st.integers(2, 10**8),
    st.floats(1e-6, 0.99),
    st.floats(1e-9, 0.5),
    st.none() | st.integers(1, 1000),
)
def test_every_grid_meets_the_proofs_conditions(n, epsilon, delta, rounds):
    problem = GridInputs(n, 1, epsilon, delta)
    pulls, a, b = make_grid(problem, rounds, limited_schedule(problem, rounds) if rounds else ())
    assert pulls.size <= (rounds or 40)
    assert (np.diff([0, *pulls]) >= 1).all()
    assert (n * np.exp(-b) + np.exp(-a)).sum() <= delta * (1 + 1e-12)
    assert (math.sqrt(a[-1]) + math.sqrt(b[-1])) / math.sqrt(2 * pulls[-1]) <= epsilon * (1 + 1e-12)


@pytest.mark.parametrize("rounds", [1, 2, 4, None])
@pytest.mark.parametrize("kind", ["middle", "near 0", "near 1", "ties", "ratings"])
def test_it_keeps_its_promises_where_delta_leaves_least_room(kind, rounds):
    arms = {
        "middle": fb.Bernoulli([0.4499, 0.55]),
        "near 0": fb.Bernoulli([0.0001, 0.0, 0.1002]),
        "near 1": fb.Bernoulli([0.8998, 0.9999, 0.8998]),
        "ties": fb.Bernoulli([0.4499] * 5 + [0.55] * 2),
        "ratings": fb.Categorical([0, 0.5, 1], [[0.5501, 0, 0.4499], [0.05, 0.8, 0.15]]),
    }[kind]
    trials = fb.simulate(
        fb.Racing(epsilon=0.1, delta=0.1, rounds=rounds), arms, trials=100_000, rng=0
    )
    assert (trials.status == "finished").all()
    assert trials.rounds.max() <= (rounds or 6)
    assert within_delta(trials, 0.1)


def test_a_schedule_sets_the_steps_and_late_ones_merge():
    arms = fb.Bernoulli([0.5] * 50)
    algorithm = fb.Racing(epsilon=0.1, delta=0.1, rounds=4, schedule=[5, 20, 10**6])
    last = math.ceil((math.log(80) ** 0.5 + math.log(4000) ** 0.5) ** 2 / 0.02)
    assert [r.pulls // r.arms for r in fb.run(algorithm, arms, rng=0).history] == [5, 15, last - 20]
    unlimited = fb.run(fb.Racing(epsilon=0.1, delta=0.1, schedule=[4]), arms, rng=0)
    assert [r.pulls // r.arms for r in unlimited.history[:3]] == [4, 8, 24]


@pytest.mark.parametrize("rounds", [1, 2, 5, None])
def test_spelling_out_the_defaults_changes_nothing(rounds):
    algorithm, arms = (
        fb.Racing(epsilon=0.01, delta=0.1, rounds=rounds),
        fb.instances.normal(300, rng=0),
    )
    explicit = algorithm._resolved(300, arms._rewards)
    assert explicit.schedule is not None
    assert fb.run(explicit, arms, rng=0).history == fb.run(algorithm, arms, rng=0).history

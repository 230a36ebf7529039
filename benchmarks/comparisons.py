"""Every job that is timed against a peer, on one thread unless it says otherwise."""

import statistics
import time
from collections.abc import Callable
from functools import cache, partial
from itertools import product
from typing import NamedTuple

import numpy as np

import fastbandit as fb
from benchmarks import (
    baselines,
    items,
    pairwise_twin,
    plays,
    racing_twin,
    scalar_baselines,
    simulators,
    thresholds,
)
from benchmarks.suite import many_arms, rules
from benchmarks.suite.workloads import (
    CLOSE_MEANS,
    DELTA,
    DRAWS,
    EPSILON,
    PAC,
    draw_means,
    every_arm_drawn,
    instance,
    unplanned,
)

instance = cache(instance)
draw_means = cache(draw_means)


class Comparison(NamedTuple):
    """Two ways to do a job. Each is a function of how many units of it to do."""

    table: str
    name: str
    ours: Callable[[int], object]
    peer: Callable[[int], object]
    units: int
    """Enough to time ours."""
    peer_units: int


def measure(comparison, repeats=7):
    """Median seconds a unit for ours and the peer, and the median ratio, from alternating runs."""

    def timed(job, units):
        start = time.perf_counter()
        job(units)
        return (time.perf_counter() - start) / units

    sides = (comparison.ours, comparison.units), (comparison.peer, comparison.peer_units)
    pairs = [[timed(*side) for side in sides] for _ in range(repeats + 1)][1:]  # One warms up.
    ours, peer = map(statistics.median, zip(*pairs, strict=True))
    return ours, peer, statistics.median(peer / ours for ours, peer in pairs)


def _simulated(algorithm, arms, workers=1):
    return lambda trials: fb.simulate(
        algorithm, unplanned(arms()), trials=trials, rng=0, workers=workers
    )


def _repeated(trial):
    def play(trials):
        rng = np.random.default_rng(0)
        return [trial(rng) for _ in range(trials)]

    return play


def _looped(baseline, arms, *parameters):
    def play(trials):
        return _repeated(partial(baseline, arms().means, *parameters))(trials)

    return play


def _draws():
    rng = np.random.default_rng(0)
    cases = [(m, "varied") for m in (1, 30, 100, 3000, 10**5, 10**9, 2**52)]
    for m, p in [*cases, (3000, 0.4), (30, 1e-4), (2**52, 1e-15), (3000, 0.0), (0, "varied")]:
        yield Comparison(
            "draws",
            f"m = {'2^52' if m == 2**52 else f'{m:,}'}, p {'' if p == 'varied' else '= '}{p}",
            lambda units, m=m, p=p: fb.binomial(m, draw_means(p)[:units], rng=0),
            lambda units, m=m, p=p: rng.binomial(m, draw_means(p)[:units]),
            DRAWS,
            DRAWS,
        )


def _against_numpy(name, algorithm, baseline, parameters, arms, units, table="trials"):
    peer = _looped(baseline, arms, *parameters)
    return Comparison(table, name, _simulated(algorithm, arms), peer, *units)


def _trials():
    for n, units in {2000: (50_000, 400), 10**6: (200, 2)}.items():
        for family in ("uniform", "normal", "segment", "clustered"):
            for k in (1, 20):
                arms, parameters = partial(instance, family, n, k), (k, EPSILON, DELTA)
                yield _against_numpy(
                    f"k-δE, k = {k}, {family}, n = {n:,}",
                    fb.DeltaElimination(k=k, **PAC),
                    baselines.delta_elimination, parameters, arms, units,
                )  # fmt: skip
            yield _against_numpy(
                f"k-δER, k = 1, {family}, n = {n:,}",
                fb.RoundLimitedElimination(**PAC, rounds=2),
                baselines.two_round_elimination, (1, EPSILON, DELTA),
                partial(instance, family, n, 1), units,
            )  # fmt: skip
    for n, units in {2000: (5000, 400), 10**6: (10, 2)}.items():
        yield _against_numpy(
            f"k-δE drawing every arm, k = 1, uniform, n = {n:,}",
            fb.DeltaElimination(**PAC), baselines.delta_elimination, (1, EPSILON, DELTA),
            _every_arm("uniform", n), units,
        )  # fmt: skip
    yield _against_numpy(
        "k-δE, a single trial with its plan, uniform, n = 1,000,000",
        fb.DeltaElimination(**PAC), baselines.delta_elimination, (1, EPSILON, DELTA),
        partial(instance, "uniform", 10**6), (1, 1),
    )  # fmt: skip
    for family in ("uniform", "segment"):
        arms = partial(instance, family, 2000)
        yield _against_numpy(
            f"Median Elimination, {family}, n = 2,000",
            fb.MedianElimination(**PAC), baselines.median_elimination, (EPSILON, DELTA),
            arms, (2000, 200),
        )  # fmt: skip
        yield _against_numpy(
            f"EG-δE, {family}, n = 2,000",
            fb.ExponentialGap(delta=DELTA), baselines.exponential_gap, (DELTA,), arms, (2000, 150),
        )  # fmt: skip


def _every_arm(family, n):
    return cache(lambda: every_arm_drawn(instance(family, n)))


def _racing():
    algorithm = fb.Racing(epsilon=0.01, delta=DELTA, rounds=4)

    @cache
    def first():
        return fb.run(algorithm, instance("segment", 2000), max_rounds=1).pulls // 2000

    for family in ("uniform", "normal", "segment"):
        yield _against_numpy(
            f"Racing in 4 rounds, ε = 0.01, {family}", algorithm,
            lambda means, rng: racing_twin.racing(means, 1, 0.01, DELTA, 4, first(), rng), (),
            partial(instance, family, 2000), (10_000, 200), "other-rounds",
        )  # fmt: skip


def _thresholding():
    algorithm = fb.Thresholding(above=0.45, epsilon=0.01, delta=DELTA)
    for family in ("uniform", "normal"):
        yield _against_numpy(
            f"Thresholding above 0.45, ε = 0.01, {family}", algorithm, thresholds.numpy_twin,
            (0.45, 0.01, DELTA), partial(instance, family, 2000), (500, 100), "other-rounds",
        )  # fmt: skip


def _other_arms():
    algorithm, parameters = fb.DeltaElimination(**PAC), (1, EPSILON, DELTA)
    for family in ("uniform", "normal"):
        yield Comparison(
            "other-rounds", f"k-δE, redrawn {family} means",
            _simulated(algorithm, partial(fb.instances.Redrawn, family, 2000)),
            _repeated(lambda rng, family=family: baselines.delta_elimination(
                baselines.redrawn_means(family, 2000, rng), *parameters, rng
            )), 10_000, 400,
        )  # fmt: skip
    means = instance("uniform", 2000).means
    yield Comparison(
        "other-rounds", "k-δE, Gaussian arms",
        _simulated(algorithm, partial(fb.Gaussian, means, 0.5)),
        _repeated(lambda rng: baselines.delta_elimination(
            means, *parameters, baselines.GaussianGenerator(rng)
        )), 50_000, 400,
    )  # fmt: skip
    values, budget = np.array([1.0, 2.0, 3.0]), 10**7
    chances = np.random.default_rng(0).dirichlet([2, 2, 2], 2000)
    ratings = partial(fb.Categorical, values, chances)
    for name, draws in {
        "multinomial": baselines.multinomial_draws,
        "chained binomials": baselines.chained_draws,
    }.items():
        yield Comparison(
            "other-rounds", f"SequentialHalving, three ratings, against {name}",
            _simulated(fb.SequentialHalving(budget=budget), ratings),
            _repeated(partial(baselines.sequential_halving, draws(values, chances), 2000, budget)),
            1500, 150,
        )  # fmt: skip


def _in_python():
    for n in (20, 2000):
        arms = partial(instance, "segment", n)
        yield _against_numpy(
            f"An uncompiled `play`, segment, n = {n:,}", rules.SuccessiveElimination(**PAC),
            baselines.successive_elimination, (EPSILON, DELTA), arms, (512, 200), "python",
        )  # fmt: skip
    algorithm = fb.DeltaElimination(**PAC)
    for n, note, prepare in [
        (20, "", lambda arms: arms), (2000, "", lambda arms: arms),
        (2000, ", the first on its arms", unplanned),
    ]:  # fmt: skip
        arms = partial(instance, "uniform", n)
        yield Comparison(
            "python", f"One `fb.run` of k-δE, uniform, n = {n:,}{note}",
            lambda runs, arms=arms, prepare=prepare: [
                fb.run(algorithm, prepare(arms()), rng=seed, workers=1) for seed in range(runs)
            ],
            _looped(baselines.delta_elimination, arms, 1, EPSILON, DELTA), 300, 600,
        )  # fmt: skip


def _vectorised(baseline, arms, *parameters):
    return lambda trials: baseline(arms().means, *parameters, trials, np.random.default_rng(0))


def _rules():
    close = partial(fb.Bernoulli, CLOSE_MEANS)
    for n, arms in {4: close, 20: partial(instance, "segment", 20)}.items():
        ours = _simulated(rules.MyUCBE(budget=2000, a=2), arms)
        for peer, baseline in {
            "NumPy across trials": baselines.ucb_e_in_full,
            "NumPy that updates one index": baselines.ucb_e,
            "scalar numba": scalar_baselines.ucb_e,
        }.items():
            name = f"A user's UCB-E, n = {n}, against {peer}"
            yield Comparison(
                "rules", name, ours, _vectorised(baseline, arms, 2000, 2.0), 4000, 1000
            )
    yield Comparison(
        "rules", "A user's top-two rule, against scalar numba",
        _simulated(rules.MyTopTwo(delta=DELTA), close),
        _vectorised(scalar_baselines.top_two, close, DELTA), 2000, 1000,
    )  # fmt: skip
    for n, units in {20: (20_000, 300), 2000: (300, 60)}.items():
        yield _against_numpy(
            f"A user's elimination rule, n = {n:,}, against NumPy", rules.MyElimination(**PAC),
            baselines.successive_elimination, (EPSILON, DELTA), partial(instance, "segment", n),
            units, "rules",
        )  # fmt: skip


def _against_numba(table, jobs):
    for name, (algorithm, arms, by_hand, trials) in jobs.items():
        ours = _simulated(algorithm, lambda arms=arms: arms)
        peer = partial(by_hand, rng=np.random.default_rng(0))
        yield Comparison(table, name, ours, peer, trials, trials)


def _plays_on_two_threads():
    for name, (algorithm, arms, _, trials) in plays.JOBS.items():
        two, one = (_simulated(algorithm, lambda arms=arms: arms, workers) for workers in (2, 1))
        yield Comparison("play-workers", name, two, one, 4 * trials, 4 * trials)


def _scalar_steps(name, n, steps):
    means, rng = many_arms.workload(name, n)[1].means, np.random.default_rng(0)
    budget, trials = many_arms.budget(n), many_arms.trials_for(steps, n)
    if name == "UCB-E":
        return scalar_baselines.ucb_e(means, budget, many_arms.A, trials, rng)
    if name == "Gaussian top-two":
        return scalar_baselines.gaussian_top_two(means, many_arms.EPSILON, budget, trials, rng)
    return scalar_baselines.top_two(means, many_arms.DELTA, trials, rng, budget)


def _many_arms():
    for name, n in product(many_arms.RULES, many_arms.SIZES):
        ours, peer = partial(many_arms.play, name, n), partial(_scalar_steps, name, n)
        a_trial = many_arms.budget(n) - n
        units = [a_trial * many_arms.trials_for(work // n, n) for work in (6 * 10**7, 2 * 10**7)]
        yield Comparison("many-arms", f"{name}, n = {n:,}", ours, peer, *units)


def _lil_ucb_as_a_rule():
    arms, rule = partial(instance, "segment", 2000), rules.MyLilUCB(delta=DELTA)
    kernel = fb.LilUCB(delta=DELTA, heuristic=True)
    yield Comparison(
        "kernel-or-rule", "lil'UCB, segment, n = 2,000",
        lambda pulls: fb.run(kernel, arms(), max_pulls=pulls, rng=0),
        lambda pulls: fb.run(rule, arms(), max_pulls=pulls, rng=0), 10**6, 10**6,
    )  # fmt: skip


def _checkpoints():
    arms = partial(instance, "segment", 20)
    for name, algorithm, most, trials in [
        ("A user's UCB-E, 2,000 pulls", rules.MyUCBE(budget=2000, a=2), 2000, 4000),
        ("EB-TC, 2,000 pulls", fb.EBTC(epsilon=0.05, delta=DELTA), 2000, 256),
        ("PairwiseRacing", fb.PairwiseRacing(**PAC), 20_000, 3000),
        ("Successive Rejects", fb.SuccessiveRejects(budget=2000), 2000, 15_000),
        ("LUCB, 20,000 pulls", fb.LUCB(**PAC), 20_000, 40),
    ]:

        def play(trials, checkpoints=None, algorithm=algorithm, most=most):
            options = {"rng": 0, "workers": 1, "max_pulls": most, "checkpoints": checkpoints}
            return fb.simulate(algorithm, arms(), trials=trials, **options)

        curve = partial(play, checkpoints=range(most // 200, most + 1, most // 200))
        yield Comparison("checkpoints", name, play, curve, trials, trials)


def _standard_methods():
    close, setting = partial(fb.Bernoulli, CLOSE_MEANS), {"delta": DELTA, "threshold": "heuristic"}
    for name, kind, baseline in [
        ("EB-TCI", fb.TopTwo, scalar_baselines.top_two),
        ("Track-and-Stop", fb.TrackAndStop, scalar_baselines.track_and_stop),
        ("KL-LUCB", fb.KLLUCB, scalar_baselines.kl_lucb),
    ]:
        peer = _vectorised(baseline, close, DELTA)
        yield Comparison("methods", name, _simulated(kind(**setting), close), peer, 2000, 600)
    arms = partial(instance, "segment", 20)
    yield Comparison(
        "methods", "Successive Rejects, experiment 1",
        _simulated(fb.SuccessiveRejects(budget=2000), arms),
        _vectorised(scalar_baselines.successive_rejects, arms, 2000), 40_000, 10_000,
    )  # fmt: skip


def _anytime():
    for family, k in product(("uniform", "segment"), (1, 20)):
        question, arms = (
            {"k": k, "epsilon": 0.01, "delta": DELTA},
            partial(instance, family, 2000, k),
        )
        racing, anytime = (
            _simulated(kind(**question), arms) for kind in (fb.Racing, fb.AnytimeRacing)
        )
        yield Comparison("anytime", f"{family}, k = {k}", racing, anytime, 1500, 500)


def _pairwise():
    for k, family in product((1, 20), ("uniform", "normal", "segment")):
        arms, units = partial(instance, family, 2000, k), 500 if k == 1 else 100
        anytime, pairwise = (
            _simulated(kind(k=k, epsilon=0.01, delta=DELTA), arms)
            for kind in (fb.AnytimeRacing, fb.PairwiseRacing)
        )
        twin = _looped(pairwise_twin.pairwise_racing, arms, k, 0.01, DELTA)
        yield Comparison("pairwise", f"{family}, k = {k}", anytime, pairwise, units, units)
        yield Comparison("pairwise-twin", f"{family}, k = {k}", pairwise, twin, units, units // 5)


def _items():
    table = cache(lambda: fb.ItemTable(items.classifiers()))
    for epsilon in (0, 0.01):
        ours = _simulated(fb.PairwiseRacing(epsilon=epsilon, delta=items.DELTA), table)
        twin = _repeated(
            lambda rng, e=epsilon: items.numpy_twin(items.classifiers(), e, items.DELTA, rng)
        )
        yield Comparison("items", f"k = 1, ε = {epsilon}", ours, twin, 1000, 60)


def _sequential():
    for family in ("uniform", "segment"):
        arms = partial(instance, family, 2000)
        yield Comparison(
            "sequential",
            f"lil'UCB, {family}, n = 2,000",
            lambda pulls, arms=arms: fb.run(fb.LilUCB(delta=DELTA), arms(), max_pulls=pulls, rng=0),
            lambda pulls, arms=arms: baselines.lil_ucb(
                arms().means, DELTA, pulls, np.random.default_rng(0)
            ),
            30_000_000,
            100_000,
        )


def _laziness():
    algorithm = fb.DeltaElimination(**PAC)
    for family in ("uniform", "equal", "low rates", "rare", "near one"):
        for n in (200, 2000):
            lazy = _simulated(algorithm, partial(instance, family, n))
            full = _simulated(algorithm, _every_arm(family, n))
            yield Comparison("laziness", f"{family}, n = {n:,}", lazy, full, *[10**7 // n] * 2)


def _workers():
    for name, algorithm, n, trials in [
        ("k-δE, 3,000,000 trials, n = 2,000", fb.DeltaElimination(k=20, **PAC), 2000, 3_000_000),
        ("the same, 300,000 trials", fb.DeltaElimination(k=20, **PAC), 2000, 300_000),
        ("k-δE, 20,000 trials, n = 1,000,000", fb.DeltaElimination(**PAC), 10**6, 20_000),
        ("the same, 2,000 trials", fb.DeltaElimination(**PAC), 10**6, 2000),
        ("Median Elimination, n = 2,000", fb.MedianElimination(**PAC), 2000, 100_000),
        ("one run of k-δE, n = 10,000,000", fb.DeltaElimination(**PAC), 10**7, 1),
        ("one run of Median Elimination, the same", fb.MedianElimination(**PAC), 10**7, 1),
    ]:
        arms = partial(instance, "uniform", n)
        two, one = (_simulated(algorithm, arms, workers) for workers in (2, 1))
        yield Comparison("workers", name, two, one, trials, trials)
    rule, arms = rules.MyTopTwo(delta=DELTA), partial(fb.Bernoulli, CLOSE_MEANS)
    two, one = (_simulated(rule, arms, workers) for workers in (2, 1))
    yield Comparison("workers", "a user's top-two rule, 20,000 trials", two, one, 20_000, 20_000)


def _calls(play, trials):
    return lambda calls: [play(trials) for _ in range(calls)]


def _default_workers():
    arms = partial(instance, "uniform", 20)
    for name, algorithm, sizes in [
        ("k-δE", fb.DeltaElimination(**PAC), (1, 100, 10**4, 10**5, 10**6)),
        ("PairwiseRacing", fb.PairwiseRacing(**PAC), (1, 100, 1000, 10**4, 10**5)),
        ("a user's UCB-E", rules.MyUCBE(budget=200, a=2), (1, 100, 1000, 10**4, 10**5)),
        ("the same with 100,000 pulls", rules.MyUCBE(budget=10**5, a=2), (1, 10, 100)),
    ]:
        for trials in sizes:
            sides = (_calls(_simulated(algorithm, arms, workers), trials) for workers in (None, 1))
            calls = min(
                max(10**5 // trials, 1), 20 if getattr(algorithm, "budget", 0) < 1000 else 2
            )
            yield Comparison("default-workers", f"{name}, {trials:,}", *sides, calls, calls)


def _listed():
    means, algorithm = np.random.default_rng(0).random((10_000, 10)), fb.DeltaElimination(**PAC)
    listed = _simulated(algorithm, partial(fb.instances.Listed, means))
    redrawn = _simulated(algorithm, partial(fb.instances.Redrawn, "uniform", 10))

    def loop(trials):
        instances = map(fb.Bernoulli, means[: trials // 100])
        return [fb.simulate(algorithm, arms, trials=100, rng=0, workers=1) for arms in instances]

    yield Comparison("listed", "`Redrawn`", listed, redrawn, 10**6, 10**6)
    yield Comparison("listed", "A call for each instance", listed, loop, 10**6, 30_000)


COMPARISONS = [
    *_draws(),
    *_trials(),
    *_sequential(),
    *_laziness(),
    *_workers(),
    *_default_workers(),
    *_listed(),
    *_racing(),
    *_thresholding(),
    *_other_arms(),
    *_in_python(),
    *_rules(),
    *_against_numba("plays", plays.JOBS),
    *_against_numba("simulators", simulators.JOBS),
    *_plays_on_two_threads(),
    *_many_arms(),
    *_checkpoints(),
    *_lil_ucb_as_a_rule(),
    *_standard_methods(),
    *_anytime(),
    *_pairwise(),
    *_items(),
]

"""PairwiseRacing on shared items: its cost, its errors, and the peers that it is set beside."""

import math
from functools import cache
from pathlib import Path

import numpy as np

import fastbandit as fb
from examples.inventory import POLICIES, daily_cost
from fastbandit.algorithms.racing.on_items import TUNING
from fastbandit.algorithms.racing.wealth import level_after
from fastbandit.reporting.text import rounded

DATA = Path(__file__).parents[2] / "shared/data"
DELTA = 0.05


@cache
def classifiers(items=10_000, n=67):
    """Made-up right and wrong answers of ImageNetV2's size, where hard items are hard for all."""
    rng = np.random.default_rng(0)
    skills = np.concatenate([[1.0] * 4, rng.uniform(-0.3, 0.9, n - 4)]).astype(np.float32)
    answers = rng.standard_normal((items, n), dtype=np.float32)
    answers *= 0.6
    answers += skills
    return answers > 1.6 * rng.standard_normal((items, 1), dtype=np.float32)


def numpy_twin(table, epsilon, delta, rng):
    """One trial at k = 1 on rewards in [0, 1], with the same rounds, blocks and stakes.

    It returns the chosen arm, the pulls and the rounds.
    """
    (total, n), level, order = table.shape, level_after(0, 1, delta), rng.permutation(len(table))
    margins = np.array([[0.0], [epsilon]] if epsilon else [[0.0]])
    live, sums, squares, bets = np.arange(n), np.zeros(n), np.zeros(n), np.zeros((len(margins), n))
    leader, weight, seen, pulls = None, 0.0, 0, 0
    count = min(TUNING.first_items, TUNING.first_share * total)
    for rounds in range(1, total + 1):
        stop = min(seen + math.ceil(count), total)
        rewards, start = table[order[seen:stop]][:, live].astype(np.float64), seen
        pulls, out = pulls + rewards.size, np.zeros(live.size, dtype=bool)
        if stop == total:
            return live[(sums + rewards.sum(0)).argmax()], pulls, rounds
        while seen < stop:
            size = max(min(int(min(max(0.35 * seen, 4), (total - seen) / 20, 256)), stop - seen), 1)
            block = rewards[seen - start : seen - start + size]
            if seen:
                lead, variance = sums[leader] - sums, (squares + TUNING.prior_squares) / weight
                ceiling, error = (
                    (-margins * total - lead) / (total - seen),
                    np.sqrt(variance / seen),
                )
                edge = lead / seen - ceiling - TUNING.caution * error
                edge = (edge + np.hypot(edge, TUNING.least_edge * error)) / 2
                stake = TUNING.kelly_fraction * edge / (variance + edge**2)
                stake = np.minimum(stake, 0.9 / np.maximum(1 + ceiling, 0.225))
                factors = 1 - stake * ceiling + stake * (block[:, [leader]] - block)[:, None]
                gains = np.where(ceiling < -1 - 1e-9, 1e3, np.log(factors.prod(0)))
                gains[:, leader] = 0
                bets += gains
                out |= bets.min(0) >= level
            sums, seen = sums + block.sum(0), seen + size
            best = np.where(out, -np.inf, sums).argmax()
            if leader is None or sums[best] - sums[leader] > TUNING.loyalty * epsilon * seen:
                squares[best if leader is None else leader] = squares[best]
                leader, bets[:], squares, weight = best, bets.min(0), squares / 2, weight / 2
            misses = block[:, [leader]] - block - (sums[leader] - sums) / seen
            squares, weight = squares + np.einsum("ij,ij->j", misses, misses), weight + size
        if np.count_nonzero(~out & (bets[-1] < level) & (np.arange(live.size) != leader)) == 0:
            break
        leader, kept = leader - np.count_nonzero(out[:leader]), ~out
        live, sums, squares, bets = live[kept], sums[kept], squares[kept], bets[:, kept]
        count = TUNING.growth * seen
    return live[leader], pulls, rounds


def kim_nelson(draw, n, epsilon, delta, first=20):
    """Their procedure of 2001. `draw(arms, count)` gives those arms' rewards on further seeds."""
    live, opening = np.arange(n), draw(np.arange(n), first)
    h2 = (first - 1) * ((2 * delta / (n - 1)) ** (-2 / (first - 1)) - 1)
    room = h2 * (opening[:, :, None] - opening[:, None, :]).var(axis=0, ddof=1) / (2 * epsilon)
    sums, seeds, pulls = opening.sum(0), first, opening.size
    while True:
        allowed = np.maximum(0, room[np.ix_(live, live)] - epsilon * seeds / 2)
        kept = ~(sums[None, :] - sums[:, None] > allowed).any(axis=1)
        live, sums = live[kept], sums[kept]
        if live.size == 1 or not allowed.any():
            return live[sums.argmax()], pulls, seeds - first + 1
        sums, seeds, pulls = sums + draw(live, 1)[0], seeds + 1, pulls + live.size


def shares():
    """The tables are other people's, and are not in this repository."""
    if not DATA.exists():
        return
    yield ["table", "k", "ε", "share of it that is scored", "rounds", "error rate"]
    for name, file in {
        "28 language models on MMLU-Pro's 12,002 questions": "mmlu-pro.csv",
        "67 classifiers on ImageNetV2's 10,000 images": "imagenet-v2.csv",
        "39 crowd workers on 108 images of bluebirds": "bluebirds-answers.csv",
    }.items():
        table = fb.read_arms(DATA / file, paired=True)
        cells = fb.run(fb.UniformAllocation(budget=10**9), table).pulls
        for k, epsilon in [(1, 0), (1, 0.01), (5, 0.01)]:
            algorithm = fb.PairwiseRacing(k=k, epsilon=epsilon, delta=DELTA)
            runs = fb.simulate(algorithm, table, trials=4000, rng=0)
            share, wrong = runs.pulls.mean() / cells, (~runs.correct).mean()
            figures = f"{share:.1%}", f"{runs.rounds.mean():.1f}", f"{wrong:.2g}"
            yield ["" if epsilon else name, k, epsilon, *figures]


def _on_a_function(draw, n, epsilon, trial):
    """Our run on the same kind of `draw`. All arms of a round get one draw, as one seed would."""
    drawn = {}

    def score(arm, seeds):
        if seeds[0] not in drawn:
            drawn[seeds[0]] = draw(np.arange(n), len(seeds))
        return drawn[seeds[0]][:, arm]

    algorithm = fb.PairwiseRacing(epsilon=epsilon, delta=DELTA)
    result = fb.run(algorithm, fb.ItemOracle(n, score, bounds=None), rng=trial)
    return result.selected[0], result.pulls, result.rounds


def _summary(runs, means, epsilon):
    chosen, pulls, rounds = np.transpose(runs)
    wrong = np.mean(means[chosen] < means.max() - epsilon)
    return f"{rounded(pulls.mean())} / {rounded(rounds.mean())} / {wrong:.2g}"


def simulators():
    rng, spread = np.random.default_rng(0), np.linspace(0, 2, 100)
    costs = -np.column_stack([daily_cost(policy, range(50_000)) for policy in POLICIES])

    def shared_noise(arms, count):
        own = rng.standard_normal((count, arms.size))
        return spread[arms] + 3 * rng.standard_normal((count, 1)) + own

    def inventory(arms, count):
        return costs[rng.integers(len(costs), size=count)][:, arms]

    yield ["pulls / rounds / error rate", "ε", "PairwiseRacing", "Kim and Nelson", "AnytimeRacing"]
    for name, draw, means, sd, epsilon in [
        ("100 means from 0 to 2, shared noise", shared_noise, spread, math.sqrt(10), 0.05),
        (f"{len(POLICIES)} inventory policies", inventory, costs.mean(0), costs.std(0), 0.1),
    ]:
        anytime = fb.AnytimeRacing(epsilon=epsilon, delta=DELTA)
        apart = fb.simulate(anytime, fb.Gaussian(means, sd), trials=200, rng=0)
        runs = (
            [_on_a_function(draw, means.size, epsilon, trial) for trial in range(200)],
            [kim_nelson(draw, means.size, epsilon, DELTA) for _ in range(200)],
            np.column_stack([apart.selected, apart.pulls, apart.rounds]),
        )
        yield [name, epsilon, *(_summary(each, means, epsilon) for each in runs)]


def skewed():
    rng, means = np.random.default_rng(0), np.array([0.1001, 0.0])
    laws = {
        "normal": rng.standard_normal,
        "Student's t with 3 degrees of freedom": lambda size: rng.standard_t(3, size) / 3**0.5,
        "exponential": lambda size: rng.standard_exponential(size) - 1,
        "log-normal": lambda size: (rng.lognormal(size=size) - math.e**0.5) / 2.161,
        "a windfall on one seed in 50": lambda size: ((rng.random(size) < 0.02) - 0.02) / 0.14,
    }
    yield ["error rate", "PairwiseRacing", "Kim and Nelson"]
    for name, noise in laws.items():

        def draw(arms, count, noise=noise):
            return means[arms] + np.outer(noise(count), arms == 0)

        row = [name]
        for runs in (
            [_on_a_function(draw, 2, 0.1, trial) for trial in range(1000)],
            [kim_nelson(draw, 2, 0.1, DELTA) for _ in range(1000)],
        ):
            row.append(f"{np.mean(np.transpose(runs)[0] != 0):.2g}")
        yield row

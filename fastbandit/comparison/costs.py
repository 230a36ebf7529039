"""What each algorithm would cost on given arms."""

import textwrap
from dataclasses import dataclass, field
from itertools import zip_longest
from statistics import fmean

from fastbandit import checks
from fastbandit.algorithms import catalogue
from fastbandit.algorithms.base import Algorithm
from fastbandit.algorithms.racing import Racing
from fastbandit.arms.base import Arms
from fastbandit.engine.drivers import paired
from fastbandit.engine.results import Trials
from fastbandit.engine.simulation import simulate
from fastbandit.engine.threads import worker_count
from fastbandit.reporting.progress import Progress, progress_reporter
from fastbandit.reporting.text import aligned, rounded

_ARMS_TO_SIMULATE = 2 * 10**7  # Sets the default number of trials: a few seconds in all.
_ROUNDS_SHOWN = 4
_PAGE_WIDTH = 100


@dataclass(frozen=True)
class Cost:
    """One row of a comparison."""

    name: str
    algorithm: Algorithm
    """Ready for `run`, `simulate` or `Experiment.create`."""
    pulls_mean: float
    pulls_p95: int
    rounds_mean: float
    rounds_max: int
    round_pulls: tuple[float, ...]
    """The mean pulls of each round, among the trials that had it."""
    guarantee: str
    error_rate: float
    unfinished: int
    """Trials that met the library's limit on pulls, as exact algorithms do on tied means."""
    trials: int
    seed: int = field(repr=False)


class Comparison(list[Cost]):
    """A list of costs, cheapest first, that prints as a table."""

    def __init__(self, costs: list[Cost], left_out: dict[str, str], limit: int | None) -> None:
        super().__init__(sorted(costs, key=lambda cost: (cost.unfinished > 0, cost.pulls_mean)))
        self._left_out, self._limit = left_out, limit

    def __repr__(self) -> str:
        promises = list(dict.fromkeys(cost.guarantee for cost in self))
        rows = [["algorithm", "mean pulls", "95% within", "rounds", "guarantee", "pulls by round"]]
        notes = [f"[{at}] {promise}" for at, promise in enumerate(promises, start=1)]
        for cost in self:
            rounds = f"{cost.rounds_mean:.3g}"
            if cost.rounds_mean != cost.rounds_max:
                rounds += f" (up to {cost.rounds_max})"
            shown = [rounded(pulls) for pulls in cost.round_pulls[:_ROUNDS_SHOWN]]
            by_round = " + ".join(shown + ["..."] * (cost.rounds_max > _ROUNDS_SHOWN))
            promise = f"[{promises.index(cost.guarantee) + 1}]"
            pulls = rounded(cost.pulls_mean), rounded(cost.pulls_p95)
            rows.append([cost.name, *pulls, rounds, promise, by_round])
            if cost.unfinished:
                notes.append(
                    f"{cost.name} did not finish in {cost.unfinished:,} of {cost.trials:,} trials: "
                    "the means at rank k are tied or nearly so. Raise epsilon."
                )
            if self._limit and cost.name == "delta-elimination":
                notes.append(f"{cost.name} kept to the round limit here, but does not promise to.")
        notes += [f"Not listed: {name}, which {why}." for name, why in self._left_out.items()]
        if self:
            notes.append(
                f"From {self[0].trials:,} simulated runs of each, with seed {self[0].seed}."
            )
        wrapped = [textwrap.fill(note, _PAGE_WIDTH, subsequent_indent="    ") for note in notes]
        return "\n".join([aligned(rows, right=(1, 2)), "", *wrapped])


def compare(
    arms: Arms,
    *,
    k: int = 1,
    epsilon: float,
    delta: float,
    rounds: int | None = None,
    rng: checks.Rng = None,
    trials: int | None = None,
    workers: int | None = None,
    progress: Progress = False,
    minimize: bool = False,
) -> list[Cost]:
    """Simulate each algorithm that can keep this guarantee, and list their costs, cheapest first.

    Args:
        arms: A pilot's data, or a guess. The costs hold as far as the real arms are like these.
        k: How many arms to choose.
        epsilon: The shortfall to tolerate, in the rewards' units. 0 asks for the exact top k.
        delta: The chance of failure.
        rounds: The most rounds to use, if there is a limit.
        rng: A seed, a Generator, or anything else that `numpy.random.default_rng` takes.
        trials: Runs of each algorithm. By default 1,000, or fewer for more than 20,000 arms.
        workers: Threads. By default, the cores that this process may use.
        progress: True for a bar on a terminal, or a function of (algorithms done, in all).
        minimize: Whether the lowest means are the best.

    >>> import fastbandit as fb
    >>> arms = fb.instances.uniform(500, rng=0)
    >>> compare(arms, k=5, epsilon=0.05, delta=0.1, rounds=3, rng=0)[0].name
    'racing'
    """
    racing = Racing(k=k, epsilon=epsilon, delta=delta, rounds=rounds)  # It accepts the most.
    paired(racing, arms, minimize, simulated=True)
    trials = min(max(_ARMS_TO_SIMULATE // len(arms), 20), 1000) if trials is None else trials
    trials = checks.whole("trials", trials, 1, 10**6)
    workers, seed = worker_count(workers), checks.seed(rng)
    costs: list[Cost] = []
    left_out: dict[str, str] = {}
    candidates = _candidates(racing)
    with progress_reporter(progress, "algorithms") as report:
        for done, (name, parameters) in enumerate(candidates.items()):
            report(done, len(candidates))
            try:
                algorithm = catalogue.build(name, {"k": k, "delta": delta, **parameters})
                runs = simulate(
                    algorithm,
                    arms,
                    trials=trials,
                    rng=seed,
                    workers=workers,
                    history=True,
                    minimize=minimize,
                )
            except ValueError as refusal:
                if name == "racing":
                    raise
                left_out[name] = f"refuses: {refusal}"
                continue
            if rounds is not None and runs.rounds.max() > rounds:
                left_out[name] = f"took up to {runs.rounds.max()} rounds"
            else:
                costs.append(_cost(name, algorithm, runs))
        report(len(candidates), len(candidates))
    if rounds is None and (epsilon or k == 1):
        left_out["lucb" if epsilon else "lil-ucb"] = "needs a round for every pull or two"
    return Comparison(costs, left_out, rounds)


def _candidates(racing: Racing) -> dict[str, dict[str, object]]:
    """The round-based algorithms that answer this question, with parameters besides k and delta."""
    pac = {"epsilon": racing.epsilon}
    found: dict[str, dict[str, object]] = {"racing": {**pac, "rounds": racing.rounds}}
    if racing.epsilon == 0:
        return {**found, "exact-elimination": {}} | (
            {"exponential-gap": {}} if racing.k == 1 else {}
        )
    found["round-limited-elimination"] = {**pac, "rounds": racing.rounds or 2}
    names = ["delta-elimination", "pac-halving", "me-as", *["median-elimination"] * (racing.k == 1)]
    return found | {name: {**pac} for name in names}


def _cost(name: str, algorithm: Algorithm, runs: Trials) -> Cost:
    summary = runs.summary()
    by_round = zip_longest(*runs.history or [])
    return Cost(
        name=name,
        algorithm=algorithm,
        round_pulls=tuple(fmean(r.pulls for r in records if r) for records in by_round),
        **{key: summary[key] for key in Cost.__dataclass_fields__ if key in summary},
    )

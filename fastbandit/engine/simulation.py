"""`run` and `simulate`."""

import numpy as np

from fastbandit import checks
from fastbandit.algorithms.base import Algorithm, SequentialAlgorithm
from fastbandit.algorithms.batch import Limits
from fastbandit.arms.base import Arms
from fastbandit.engine.drivers import Match, check_pairing
from fastbandit.engine.grading import best_means, grade
from fastbandit.engine.results import Result, Trials, only_result
from fastbandit.engine.threads import play_all, worker_count
from fastbandit.kernels.runtime.types import Floats
from fastbandit.reporting.progress import Progress, progress_reporter

_MOST_SELECTED = 10**9
_LAST_TRIAL = 2**62


def run(
    algorithm: Algorithm,
    arms: Arms,
    *,
    rng: checks.Rng = None,
    max_pulls: int | None = None,
    max_rounds: int | None = None,
    workers: int | None = None,
) -> Result:
    """Run `algorithm` once on `arms`. This is trial 0 of `simulate` with the same seed.

    Args:
        algorithm: A built-in algorithm, or your own.
        arms: `Bernoulli`, `Categorical`, `Oracle` or `instances.Redrawn`.
        rng: None, an integer, a SeedSequence or a Generator.
        max_pulls: Stop before any round that would pass this, and return the best so far.
        max_rounds: The same for rounds. To keep the guarantee, use an algorithm's `rounds`.
        workers: Threads for large rounds. By default, the cores that this process may use.

    >>> import fastbandit as fb
    >>> arms = fb.Bernoulli([0.3, 0.5, 0.4], names=["a", "b", "c"])
    >>> fb.run(fb.DeltaElimination(k=2, epsilon=0.05, delta=0.1), arms, rng=0).names
    ('b', 'c')
    """
    check_pairing(algorithm, arms, simulated=False)
    limits, threads = Limits.checked(max_pulls, max_rounds), worker_count(workers)
    seed = checks.seed(rng)
    outcome, _ = Match(algorithm, arms, seed, limits, threads).play(range(1), history=True)
    return only_result(outcome, arms.names, seed, algorithm.guarantee)


def simulate(
    algorithm: Algorithm,
    arms: Arms,
    *,
    trials: int | range,
    rng: checks.Rng = None,
    workers: int | None = None,
    max_pulls: int | None = None,
    max_rounds: int | None = None,
    progress: Progress = False,
    history: bool = False,
) -> Trials:
    """Run `algorithm` many times on `arms`, and grade each answer.

    Trial i depends only on the seed, i, the algorithm and the arms.

    Args:
        algorithm: A built-in algorithm, or your own.
        arms: `Bernoulli`, `Categorical` or `instances.Redrawn`.
        trials: How many trials, or a range of their numbers.
        rng: None, an integer, a SeedSequence or a Generator.
        workers: Threads. By default, the cores that this process may use.
        max_pulls: Stop a trial before any round that would pass this.
        max_rounds: The same for rounds.
        progress: True for a bar on a terminal, or a function of (trials done, trials in all).
        history: Whether to keep each trial's rounds.

    >>> import fastbandit as fb
    >>> algorithm = fb.RoundLimitedElimination(epsilon=0.1, delta=0.1, rounds=2)
    >>> fb.simulate(algorithm, fb.instances.segment(2000), trials=1000, rng=0)
    <Trials: 1,000 trials, 0 wrong, 1.341e+08 pulls and 2 rounds on average>
    """
    check_pairing(algorithm, arms, simulated=True)
    numbers = _trial_numbers(trials, algorithm.k)
    limits, threads = Limits.checked(max_pulls, max_rounds), worker_count(workers)
    if checks.flag("history", history) and isinstance(algorithm, SequentialAlgorithm):
        raise ValueError(f"{type(algorithm).__name__} keeps no history: it has too many rounds")
    reporter = progress_reporter(progress, "trials")
    seed, total = checks.seed(rng), len(numbers)
    workers = min(threads, total)
    match = Match(algorithm, arms, seed, limits, threads // workers)
    results = Trials(
        selected=np.empty((total, algorithm.k), dtype=np.int32),
        pulls=np.empty(total, dtype=np.int64),
        rounds=np.empty(total, dtype=np.int64),
        regret=np.empty(total),
        correct=np.empty(total, dtype=bool),
        history=[()] * total if history else None,
        seed=seed,
        guarantee=algorithm.guarantee,
        _numbers=numbers,
        _status_codes=np.empty(total, dtype=np.uint8),
    )
    graded: tuple[Floats, Floats] | None = None  # The last true means seen, and their best k.

    def play(rows: slice) -> None:
        nonlocal graded
        outcome, means = match.play(numbers[rows], history)
        assert means is not None
        known = graded
        if known is None or known[0] is not means:
            graded = known = means, best_means(means, algorithm.k)
        results.regret[rows], results.correct[rows] = grade(algorithm, outcome.selected, *known)
        results.selected[rows], results._status_codes[rows] = outcome.selected, outcome.status
        results.pulls[rows], results.rounds[rows] = outcome.pulls, outcome.rounds
        if results.history is not None and outcome.history is not None:
            results.history[rows] = outcome.history

    with reporter as report:
        play_all(match, total, workers, play, report)
    return results


def _trial_numbers(trials: int | range, k: int) -> range:
    if not isinstance(trials, range):
        trials = range(checks.whole("trials", trials, 1, _LAST_TRIAL))
    if not trials or not all(0 <= end <= _LAST_TRIAL for end in (trials[0], trials[-1])):
        raise ValueError(f"trials must be a non-empty range within 0 to 2^62, got {trials!r}")
    if len(trials) * k > _MOST_SELECTED:
        raise ValueError(
            f"trials * k must be at most {_MOST_SELECTED:,} in one simulation, got "
            f"{len(trials):,} * {k:,}; a study has no such limit"
        )
    return trials

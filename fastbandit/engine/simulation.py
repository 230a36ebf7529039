"""The entry points: `run` plays an algorithm once, and `simulate` plays and grades many trials."""

from collections.abc import Iterable

import numpy as np

from fastbandit import checks
from fastbandit.arms.base import Arms
from fastbandit.arms.source import PlayedRun, Source
from fastbandit.contract.algorithm import Algorithm
from fastbandit.contract.guarantees import NO_GUARANTEE
from fastbandit.contract.procedures import Outcomes, RoundProcedure
from fastbandit.engine.batches import play_graded, worker_count
from fastbandit.engine.drivers import CheckedInputs, Options, checked_inputs, driver_for
from fastbandit.engine.evidence import (
    USUAL_DELTA,
    GapFinder,
    RunEvidence,
    chance_or_none,
    failure_sentence,
)
from fastbandit.engine.results import Result, Trials
from fastbandit.kernels.trials import NO_ARM
from fastbandit.protocol.helpers import Helpers
from fastbandit.protocol.limits import STATUSES, Limits, Status
from fastbandit.reporting.progress_bar import ProgressOption, progress_reporter

_MOST_VALUES = 10**9  # In one array of results.


def run(
    algorithm: Algorithm,
    arms: Arms,
    *,
    rng: checks.Rng = None,
    max_pulls: int | None = None,
    max_rounds: int | None = None,
    workers: int | None = None,
    minimize: bool = False,
) -> Result:
    """Run `algorithm` once on `arms`. This is trial 0 of `simulate` with the same seed.

    Args:
        algorithm: A built-in algorithm, or your own.
        arms: `Bernoulli`, `Categorical`, `Gaussian`, `Simulator`, any of `instances`,
            `ItemTable`, `Oracle` or `ItemOracle`.
        rng: A seed, a Generator, or anything else that `numpy.random.default_rng` takes.
        max_pulls: Stop before any round that would pass this, and return the best so far.
        max_rounds: Stop after this many rounds. To keep the guarantee, use an algorithm's `rounds`.
        workers: Threads for large rounds. By default, the cores that this process may use.
        minimize: Whether the lowest means are the best.

    Returns:
        A `Result` with the chosen arms, the pulls and rounds used, and the guarantee.

    Raises:
        TypeError: If an argument has the wrong type, or the algorithm would never stop.
        ValueError: If an argument is out of range, or the algorithm does not suit the arms.

    >>> import fastbandit as fb
    >>> arms = fb.Bernoulli([0.3, 0.5, 0.4], names=["a", "b", "c"])
    >>> fb.run(fb.DeltaElimination(k=2, epsilon=0.05, delta=0.1), arms, rng=0).names
    ('b', 'c')
    """
    inputs = checked_inputs(algorithm, arms, minimize, simulated=False)
    limits, threads = Limits.checked(max_pulls, max_rounds), worker_count(workers)
    seed = checks.seed(rng)
    options = Options(seed, limits, threads, None, allocation=inputs.rewards.items is not None)
    outcome, source = driver_for(inputs, options).play(range(1), Helpers())
    return _only_result(algorithm, inputs, outcome, source, seed)


def _only_result(
    algorithm: Algorithm, inputs: CheckedInputs, outcome: Outcomes, source: Source, seed: int
) -> Result:
    """Build the `Result` that `run` returns, from the outcome of its single trial."""
    (procedure, arms, rewards, _), is_chosen = inputs, outcome.selected[0] != NO_ARM
    selected = outcome.selected[0, is_chosen].astype(np.int64)
    status = STATUSES[outcome.status_codes[0]]
    guarantee = procedure.goal.guarantee if outcome.weakened is None else outcome.weakened.guarantee
    guarantee = guarantee if status is Status.FINISHED else NO_GUARANTEE
    history = None if outcome.history is None else outcome.history[0]
    pulls = None if outcome.allocation is None else outcome.allocation[0]
    table = evidence = scores = None
    if pulls is not None:
        labels = np.arange(arms.n) if arms.names is None else np.array(arms.names, dtype=object)
        table = {"name": labels, "pulls": pulls}
    if isinstance(procedure, RoundProcedure) and (pulls is not None or not arms.simulated):
        delta = chance_or_none(getattr(algorithm, "delta", None)) or USUAL_DELTA
        items = [it.pulls // it.arms for it in history or ()]
        played = PlayedRun(
            arms.names, rewards, delta if procedure.certificate.pools_rounds else None, pulls, items
        )
        scores, failed = source.scores(played), source.failed(played)
        if table is not None:
            table["failed"] = np.zeros(arms.n, dtype=np.int64) if failed is None else failed
        if guarantee != NO_GUARANTEE:
            guarantee += failure_sentence(failed, arms.names)
        finder = GapFinder(source.observed(played), procedure.goal.question, delta)
        procedure.certificate.align_gaps(finder.observed, finder.question)
        states = RunEvidence.states_at_the_end(finder, selected, status is Status.FINISHED)
        evidence = RunEvidence(finder, arms.names, selected, states, None, guarantee, failed)
    return Result(
        selected=selected,
        names=None if arms.names is None else tuple(arms.names[arm] for arm in selected.tolist()),
        estimates=outcome.estimates[0, is_chosen],
        pulls=int(outcome.pulls[0]),
        rounds=int(outcome.rounds[0]),
        status=status,
        history=history,
        seed=seed,
        guarantee=guarantee,
        table=table,
        _evidence=evidence,
        _scores=scores,
    )


def simulate(
    algorithm: Algorithm,
    arms: Arms,
    *,
    trials: int | range,
    rng: checks.Rng = None,
    workers: int | None = None,
    max_pulls: int | None = None,
    max_rounds: int | None = None,
    checkpoints: Iterable[int] | None = None,
    progress: ProgressOption = False,
    history: bool = False,
    allocation: bool = False,
    minimize: bool = False,
) -> Trials:
    """Run `algorithm` many times on `arms`, and grade each answer.

    Trial i depends only on the seed, i, the algorithm and the arms.

    Args:
        algorithm: A built-in algorithm, or your own.
        arms: `Bernoulli`, `Categorical`, `Gaussian`, `Simulator`, any of `instances`, or
            `ItemTable`.
        trials: How many trials, or a range of their numbers.
        rng: A seed, a Generator, or anything else that `numpy.random.default_rng` takes.
        workers: The most threads. By default, the cores that this process may use.
        max_pulls: Stop a trial before any round that would pass this.
        max_rounds: Stop a trial after this many rounds.
        checkpoints: Rising numbers of pulls. The arrays whose names end in `_at` then grade each
            trial as if `max_pulls` had been each of them.
        progress: True for a bar on a terminal, or a function of (trials done, trials in all).
        history: Whether to keep each trial's rounds.
        allocation: Whether to keep how often each trial pulled each arm.
        minimize: Whether the lowest means are the best.

    Returns:
        A `Trials` with each trial's chosen arms, pulls and rounds, and whether it was right.

    Raises:
        TypeError: If an argument has the wrong type, or the algorithm would never stop.
        ValueError: If an argument is out of range, the algorithm does not suit the arms, or an
            array of results would have over 10^9 values.

    >>> import fastbandit as fb
    >>> algorithm = fb.RoundLimitedElimination(epsilon=0.1, delta=0.1, rounds=2)
    >>> fb.simulate(algorithm, fb.instances.segment(2000), trials=1000, rng=0)
    <Trials: 1,000 trials, 0 wrong, 1.341e+08 pulls and 2 rounds on average>
    """
    inputs = checked_inputs(algorithm, arms, minimize, simulated=True)
    numbers = _trial_numbers(trials, inputs.procedure.goal.most_chosen)
    limits, threads = Limits.checked(max_pulls, max_rounds, checkpoints), worker_count(workers)
    if len(numbers) * len(limits.checkpoints) > _MOST_VALUES:
        raise ValueError(
            f"trials * checkpoints must be at most {_MOST_VALUES:,} in one simulation, got "
            f"{len(numbers):,} * {len(limits.checkpoints):,}; a study has no such limit"
        )
    history, allocation = checks.flag("history", history), checks.flag("allocation", allocation)
    if allocation and len(numbers) * len(arms) > _MOST_VALUES:
        raise ValueError(
            f"with allocation=True, trials * n must be at most {_MOST_VALUES:,}, got "
            f"{len(numbers):,} * {len(arms):,}"
        )
    reporter = progress_reporter(progress, "trials")
    seed, workers = checks.seed(rng), min(threads, len(numbers))
    options = Options(
        seed, limits, threads // workers, history, allocation, len(numbers) // workers
    )
    driver = driver_for(inputs, options)
    with reporter as report:
        return play_graded(driver, numbers, workers, report)


def _trial_numbers(trials: int | range, k: int) -> range:
    if not isinstance(trials, range):
        trials = range(checks.whole("trials", trials, 1, checks.LAST_TRIAL))
    if not trials or not all(0 <= end <= checks.LAST_TRIAL for end in (trials[0], trials[-1])):
        raise ValueError(f"trials must be a non-empty range within 0 to 2^62, got {trials!r}")
    if len(trials) * k > _MOST_VALUES:
        raise ValueError(
            f"trials * k must be at most {_MOST_VALUES:,} in one simulation, got "
            f"{len(trials):,} * {k:,}; a study has no such limit"
        )
    return trials

"""An algorithm paired with arms, ready to play any batch of its trials."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError

import numpy as np

from fastbandit.algorithms.base import Algorithm, SequentialAlgorithm
from fastbandit.algorithms.batch import Batch, Limits
from fastbandit.arms.base import Arms, Source, Workspace
from fastbandit.engine.results import STATUS_CODES, Outcome
from fastbandit.engine.rounds import RoundRunner, reported
from fastbandit.kernels.runtime.types import Floats
from fastbandit.protocol.scale import Scale
from fastbandit.protocol.sets import ArmSets
from fastbandit.protocol.streams import Purpose, substreams, trial_streams

# A batch should spread Python's overhead thinly, yet keep its arrays in the processor's cache.
_ENTRIES_A_BATCH = 1 << 20
_MOST_TRIALS = 1 << 13
_MOST_TRIALS_IN_PYTHON = 1 << 7
_GROWTH = 8
_KEPT_BYTES = 31 << 20


def check_algorithm(algorithm: object) -> None:
    """Refuse what is not an algorithm."""
    if not isinstance(algorithm, Algorithm):
        raise TypeError(
            "algorithm must be an instance such as DeltaElimination(epsilon=0.05, delta=0.1), "
            f"got {algorithm!r:.80}"
        )


def check_arms(arms: object, simulated: bool) -> None:
    """Refuse what is not arms, and real arms where only `simulated` ones will do."""
    if not isinstance(arms, Arms):
        raise TypeError(f"arms must be arms such as Bernoulli([0.5, 0.4]), got {arms!r:.80}")
    if simulated and not arms._simulated:
        raise TypeError(f"simulations need arms with known means; use run() for {arms!r}")


def check_pairing(algorithm: Algorithm, arms: Arms, simulated: bool) -> None:
    """Refuse an algorithm and arms that cannot play together."""
    check_algorithm(algorithm)
    check_arms(arms, simulated)
    algorithm._check_against(len(arms), arms._scale)
    if isinstance(algorithm, SequentialAlgorithm) and not arms._bernoulli:
        raise ValueError(
            f"{type(algorithm).__name__} decides after every pull, so it runs only on simulated "
            f"Bernoulli arms, not on {arms!r}; Racing needs few pulls too, and runs on any"
        )


def check_first_round(algorithm: Algorithm, arms: Arms) -> None:
    """Refuse a built-in algorithm whose first round is past the limits, without drawing it."""
    if not (algorithm._plays_in_python or isinstance(algorithm, SequentialAlgorithm)):
        RoundRunner(
            algorithm, single_batch(len(arms), arms._scale, seed=0), Limits(), history=False
        )


def single_batch(n: int, scale: Scale, seed: int) -> Batch:
    """The batch of one that `run` plays."""
    everyone = ArmSets.shared(n, np.arange(n, dtype=np.int32), 1)
    return Batch(everyone, scale, trial_streams(seed, range(1)))


class Match:
    """Plays batches, from any number of threads."""

    def __init__(
        self, algorithm: Algorithm, arms: Arms, seed: int, limits: Limits, threads: int
    ) -> None:
        self._algorithm, self._arms, self._seed, self._limits = algorithm, arms, seed, limits
        self._workspace = Workspace(threads)
        self._every_arm = np.arange(len(arms), dtype=np.int32)
        # Freeing one large, untouched array makes glibc keep freed memory for the next batch.
        # Otherwise it goes back to the system each time, and page faults take a third of the run.
        np.empty(_KEPT_BYTES, dtype=np.uint8)
        self.cancelled = threading.Event()
        self.batch_size = self._fitting(len(arms))
        """How many trials the next batch should have. No result depends on it."""

    def play(self, trials: range, history: bool) -> tuple[Outcome, Floats | None]:
        """Play these trials to their end. Return how they went, and the true means if known."""
        streams = trial_streams(self._seed, trials)
        everyone = ArmSets.shared(len(self._arms), self._every_arm, len(trials))
        batch = Batch(everyone, self._arms._scale, streams)
        source = self._arms._source(streams, self._workspace)
        algorithm = self._algorithm
        if isinstance(algorithm, SequentialAlgorithm) and algorithm.k < batch.n:
            outcome = _play_sequential(algorithm, batch, source, self._limits, self._checkpoint)
            return outcome, source.means

        runner = RoundRunner(algorithm, batch, self._limits, history)
        widest = 0
        while runner.order is not None:
            self._checkpoint()
            answers = source.answer(runner.order)
            runner.answer(answers)
            widest = max(widest, sum(answer.held for answer in answers))
            del answers  # Or they would stay in memory while the next round is drawn.
        outcome = runner.outcome()
        # Lazy rounds hold few of the arms, so more trials fit. A guess may need them all.
        if widest and not outcome.status.any():
            self.batch_size = min(self._fitting(widest // len(trials)), _GROWTH * self.batch_size)
        return outcome, source.means

    def _fitting(self, entries_a_trial: int) -> int:
        algorithm, most = self._algorithm, _MOST_TRIALS
        if isinstance(algorithm, SequentialAlgorithm):
            return 1
        if algorithm._plays_in_python:
            most, entries_a_trial = _MOST_TRIALS_IN_PYTHON, len(self._arms)
        entries_a_trial = max(entries_a_trial, algorithm.k, self._arms._upkeep)
        return max(1, min(_ENTRIES_A_BATCH // entries_a_trial, most))

    def _checkpoint(self) -> None:
        if self.cancelled.is_set():
            raise CancelledError


def _play_sequential(
    algorithm: SequentialAlgorithm,
    batch: Batch,
    source: Source,
    limits: Limits,
    checkpoint: Callable[[], None],
) -> Outcome:
    """Play a batch of one."""
    assert source.means is not None
    (stream,) = substreams(batch.streams, Purpose.REWARDS)
    run = algorithm._play_trial(source.means[0], stream, limits, checkpoint)
    ties = substreams(batch.streams, Purpose.TIES)
    chosen = batch.everyone.scored(run.preference, ties).top(algorithm.k)
    selected, estimates = reported(batch, chosen.with_values(run.estimates[chosen.arms]))
    status = np.array([STATUS_CODES[run.status]], dtype=np.uint8)
    return Outcome(selected, estimates, np.array([run.pulls]), np.array([run.rounds]), status, None)

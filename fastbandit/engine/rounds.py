"""Steps an algorithm through its rounds, and keeps its trials within their limits."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastbandit import checks
from fastbandit.algorithms.base import Algorithm
from fastbandit.algorithms.batch import Batch, Limits, Status
from fastbandit.arms.base import SeededRequest
from fastbandit.engine.results import STATUS_CODES, Outcome, RoundRecord
from fastbandit.kernels.runtime.types import Array, Counts, Flags, Floats, Ids
from fastbandit.protocol.rounds import Answer, Sweep
from fastbandit.protocol.sets import UNKNOWN, Scores
from fastbandit.protocol.streams import Purpose, substreams

_RUNNING = STATUS_CODES[Status.FINISHED]  # A trial that no limit stops will finish.


class _RoundCost(NamedTuple):
    """What a round would cost each trial."""

    arms: Counts
    pulls: Counts
    impossible: Flags
    """Where it would pass the library's own limits. `pulls` is then 0."""


def _bill(sweeps: Sequence[Sweep], spent: Counts) -> _RoundCost:
    arms = np.zeros_like(spent)
    pulls: Array = np.zeros(spent.size)
    for sweep in sweeps:
        sizes = sweep.arms.sizes
        arms += sizes
        if sweep.by_arm:
            pulling = sizes > 0
            pulls[pulling] += np.add.reduceat(sweep.pulls, sweep.arms.offsets[:-1][pulling])
        else:
            pulls += sizes * np.minimum(sweep.pulls, 2.0 * checks.MOST_PULLS_OF_AN_ARM)
    impossible = np.zeros(spent.size, dtype=bool)
    if pulls.max() <= checks.MOST_PULLS_OF_AN_ARM and spent.max() <= checks.MOST_PULLS // 2:
        return _RoundCost(arms, pulls.astype(np.int64), impossible)
    exact = (pulls <= checks.MOST_PULLS_OF_AN_ARM) & (spent <= checks.MOST_PULLS // 2)
    costs = np.where(exact, pulls, 0).astype(np.int64)
    for trial in np.flatnonzero(~exact).tolist():  # Floats round here, and int64 may overflow.
        cost = _exact_cost(sweeps, trial)
        if cost is None or cost > checks.MOST_PULLS - int(spent[trial]):
            impossible[trial] = True
        else:
            costs[trial] = cost
    return _RoundCost(arms, costs, impossible)


def _exact_cost(sweeps: Sequence[Sweep], trial: int) -> int | None:
    """One trial's pulls as a Python integer, or None if an arm would get too many."""
    cost = 0
    for sweep in sweeps:
        start, stop = sweep.arms.offsets[trial : trial + 2].tolist()
        if start < stop:
            counts = sweep.pulls[start:stop] if sweep.by_arm else sweep.pulls[trial : trial + 1]
            if counts.max() > checks.MOST_PULLS_OF_AN_ARM:
                return None
            cost += sum(map(int, counts.tolist())) * (1 if sweep.by_arm else stop - start)
    return cost


def reported(batch: Batch, chosen: Scores) -> tuple[Ids, Floats]:
    """The chosen arms best first, with their estimates in the rewards' own units."""
    arms, means = chosen.ranked(substreams(batch.streams, Purpose.ORDER))
    return arms, np.where(means == UNKNOWN, np.nan, batch.scale.from_unit(means))


class RoundRunner:
    """One batch in play. While there is an `order`, pass its answers to `answer`."""

    def __init__(self, algorithm: Algorithm, batch: Batch, limits: Limits, history: bool) -> None:
        trials = batch.everyone.trials
        self.order: SeededRequest | None = None
        self._k, self._batch, self._limits = algorithm.k, batch, limits
        self._pulls = np.zeros(trials, dtype=np.int64)
        self._rounds = np.zeros(trials, dtype=np.int64)
        self._status = np.full(trials, _RUNNING, dtype=np.uint8)
        self._stopped = 0
        self._guess_rules_out = not algorithm._plays_in_python
        self._bills: list[_RoundCost] | None = [] if history else None
        self._chosen = batch.nobody
        if algorithm.k == batch.n:
            self._chosen = batch.everyone.unscored(batch.streams)
        else:
            self._play = algorithm._play_batch(batch)
            self._resume(None)

    def answer(self, answers: Sequence[Answer]) -> None:
        """Close the round that `order` asked for."""
        self._resume(answers)

    def best_so_far(self) -> tuple[Ids, Floats]:
        """What a limit would return now, before the open round."""
        return reported(self._batch, self._guess(self._status == _RUNNING) | self._chosen)

    def in_play(self) -> int:
        """How many arms a single run is pulling in its open round, or has not yet ruled out."""
        marks = np.zeros(self._batch.n, dtype=bool)
        sweeps = [*self._asked.sweeps]
        for ranking in self._asked.guess if self._guess_rules_out else ():
            if isinstance(ranking, Answer):
                sweeps.append(ranking.sweep)
            else:
                marks[ranking.column] = True
        for sweep in sweeps:
            marks[sweep.arms.column] = True
        return int(np.count_nonzero(marks))

    def outcome(self) -> Outcome:
        """How every trial ended."""
        selected, estimates = reported(self._batch, self._chosen)
        return Outcome(selected, estimates, self._pulls, self._rounds, self._status, self.history())

    def history(self) -> list[tuple[RoundRecord, ...]] | None:
        """Each trial's rounds, the open one included."""
        if self._bills is None:
            return None
        rounds = [(bill.arms.tolist(), bill.pulls.tolist()) for bill in self._bills]
        return [
            tuple(RoundRecord(arms[trial], pulls[trial]) for arms, pulls in rounds if arms[trial])
            for trial in range(self._pulls.size)
        ]

    def _resume(self, answers: Sequence[Answer] | None) -> None:
        first = answers is None
        self.order = None
        try:
            self._asked: Round = next(self._play) if answers is None else self._play.send(answers)
        except StopIteration as end:
            self._chosen = self._chosen | end.value.where(self._status == _RUNNING)
            return
        sweeps = self._admit(self._asked.sweeps, first)
        if self._stopped == self._status.size:
            self._play.close()
            return
        rewards = substreams(self._batch.streams, Purpose.REWARDS, self._rounds)
        ties = substreams(self._batch.streams, Purpose.TIES, self._rounds)
        self.order = SeededRequest(sweeps, rewards, ties)

    def _admit(self, sweeps: Sequence[Sweep], first: bool) -> Sequence[Sweep]:
        """Stop the trials that this round would take past a limit, and charge the others."""
        bill = _bill(sweeps, self._pulls)
        if first and bill.impossible.any():
            most = max(sweep.column.max(initial=0) for sweep in sweeps)
            raise ValueError(
                f"the first round would need {most:.3g} pulls of each of {bill.arms.max():,} arms, "
                "but the limits are 2^52 for one arm and 2^63 - 1 in all; ask for less precision"
            )
        if self._limits.rounds is not None:
            self._stop((bill.arms > 0) & (self._rounds >= self._limits.rounds), Status.ROUND_LIMIT)
        if self._limits.pulls is not None:
            self._stop(bill.pulls > self._limits.pulls - self._pulls, Status.PULL_LIMIT)
        self._stop(bill.impossible, Status.PULL_LIMIT)

        if self._stopped:
            running = self._status == _RUNNING
            sweeps = [sweep.where(running) for sweep in sweeps]
            bill = bill._replace(arms=bill.arms * running, pulls=bill.pulls * running)
        self._pulls += bill.pulls
        self._rounds += bill.arms > 0
        if self._bills is not None:
            self._bills.append(bill)
        return sweeps

    def _stop(self, trials: Flags, status: Status) -> None:
        if np.count_nonzero(trials):
            trials = trials & (self._status == _RUNNING)
            self._status[trials] = STATUS_CODES[status]
            self._stopped += int(np.count_nonzero(trials))
            self._chosen = self._chosen | self._guess(trials)

    def _guess(self, trials: Flags) -> Scores:
        """The algorithm's best k for these trials, made up at random where it has fewer."""
        wanted = self._k * trials
        chosen = self._batch.nobody
        for ranking in self._asked.guess:
            chosen = chosen | (ranking.top(wanted) - chosen).top(wanted - chosen.sizes)
        others = self._batch.everyone.where(chosen.sizes < wanted) - chosen
        ties = substreams(self._batch.streams, Purpose.TIES)
        return chosen | others.unscored(ties).top(wanted - chosen.sizes)

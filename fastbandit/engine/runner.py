"""Steps an algorithm through its rounds, and keeps its trials within their limits."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fastbandit.checks import MOST_PULLS, MOST_PULLS_OF_AN_ARM
from fastbandit.contract.procedures import Batch, Outcomes, RoundProcedure, RoundRecord, Weakened
from fastbandit.kernels.runtime.compiler import internal, kernel
from fastbandit.kernels.runtime.elementary import total_of
from fastbandit.kernels.runtime.types import Counts, Flags, Floats, Ids, Words
from fastbandit.kernels.sampling.words import word
from fastbandit.kernels.trials import FINISHED, PULL_LIMIT, ROUND_LIMIT
from fastbandit.protocol.limits import Limits
from fastbandit.protocol.rounds import Answer, RoundRequest, SeededRequest, Sweep
from fastbandit.protocol.sets import Scores
from fastbandit.protocol.streams import Purpose, substreams
from fastbandit.statistics.arm_table import ArmTable

_TOO_MANY = -1  # In place of a number of pulls that would pass the library's own limits.
_REWARDS, _TIES = Purpose.REWARDS.first_index, Purpose.TIES.first_index


class RoundCost(NamedTuple):
    """For each trial, how many arms a round would pull, and how many pulls it would take."""

    arms: Counts
    pulls: Counts


@internal
def _exact_total(counts: Floats, repeats: int) -> int:
    """`repeats` times the sum of the counts, without rounding or overflow, or `_TOO_MANY`."""
    total = 0
    for count in counts:
        if not count <= MOST_PULLS_OF_AN_ARM or int(count) > (MOST_PULLS - total) // repeats:
            return _TOO_MANY
        total += int(count) * repeats
    return total


@kernel
def _add_sweep(
    offsets: Counts, counts: Floats, by_arm: bool, spent: Counts, arms: Counts, pulls: Counts
) -> bool:
    """Add requested arms and pulls to each trial's counts. Return whether any count overflows."""
    has_too_many = False
    for trial in range(spent.size):
        size = offsets[trial + 1] - offsets[trial]
        if size:
            own = counts[offsets[trial] :][:size] if by_arm else counts[trial:][:1]
            rounded = total_of(own) if by_arm else size * counts[trial]
            is_exact = rounded <= MOST_PULLS_OF_AN_ARM
            more = int(rounded) if is_exact else _exact_total(own, 1 if by_arm else size)
            fits = pulls[trial] >= 0 and 0 <= more <= MOST_PULLS - spent[trial] - pulls[trial]
            arms[trial] += size
            pulls[trial] = pulls[trial] + more if fits else _TOO_MANY
            has_too_many |= not fits
    return has_too_many


@kernel
def _open_round(
    arms: Counts, more: Counts, pulls: Counts, rounds: Counts, streams: Words, out: Words
) -> None:
    """Add a round to each trial's pull and round counts, and derive its reward and tie seeds."""
    for trial in range(streams.size):
        pulls[trial] += more[trial]
        rounds[trial] += arms[trial] > 0
    for trial in range(streams.size):
        out[0, trial] = word(streams[trial], np.uint64(_REWARDS + rounds[trial]))
        out[1, trial] = word(streams[trial], np.uint64(_TIES + rounds[trial]))


@lru_cache(maxsize=1 << 12)
def _record(arms: int, pulls: int) -> RoundRecord | None:
    """A round's record, or None if it has no arms. Trials share records, which are slow to make."""
    return RoundRecord(arms, pulls) if arms else None


def _history(costs: list[RoundCost], trials: int) -> list[tuple[RoundRecord, ...]]:
    rounds = [map(_record, cost.arms.tolist(), cost.pulls.tolist()) for cost in costs]
    return [tuple(filter(None, own)) for own in zip(*rounds, strict=True)] or [()] * trials


class CheckpointAnswers:
    """Collects the answer that each trial would give if its pulls ended at each checkpoint."""

    def __init__(self, checkpoints: Sequence[int], trials: int, width: int) -> None:
        self._width = width
        self._checkpoints, self._passed = np.array(checkpoints), np.zeros(trials, dtype=np.int64)
        self._noted: list[tuple[Counts, Counts, Ids]] = []

    def note(self, reached: Counts, guess: Callable[[Flags], Scores]) -> None:
        """Record the best arms so far of each trial whose pulls pass a checkpoint in this round."""
        passed = np.maximum(np.searchsorted(self._checkpoints, reached), self._passed)
        if (passing := passed > self._passed).any():
            trials, arms = np.flatnonzero(passing), guess(passing).padded(self._width)[0]
            self._noted.append((trials, (passed - self._passed)[trials], arms[trials]))
            self._passed = passed

    def with_final(self, chosen: Scores) -> Ids:
        """Each trial's answer at each checkpoint. Those after its end get its `chosen` arms."""
        size, left = chosen.trials, self._checkpoints.size - self._passed
        noted = [*self._noted, (np.arange(size), left, chosen.padded(self._width)[0])]
        trials, repeats, arms = map(np.concatenate, zip(*noted, strict=True))
        order = np.argsort(trials, kind="stable")
        answers: Ids = arms[order].repeat(repeats[order], axis=0)
        return answers.reshape(size, self._checkpoints.size, -1)


class RoundRunner:
    """Steps an algorithm through a batch of trials: read `request`, pass rewards to `answer`."""

    def __init__(
        self,
        procedure: RoundProcedure,
        batch: Batch,
        limits: Limits,
        history: bool = False,
        allocation: bool = False,
    ) -> None:
        trials = batch.everyone.trials
        self.request: SeededRequest | None = None
        self._procedure, self._batch, self._limits = procedure, batch, limits
        self._pulls, self._rounds = np.zeros((2, trials), dtype=np.int64)
        self._status = np.full(trials, FINISHED, dtype=np.uint8)
        self._stopped = np.zeros(trials, dtype=bool)
        self._costs: list[RoundCost] | None = [] if history else None
        self._table = ArmTable(batch.everyone, batch.streams) if allocation else None
        self._guessed: Scores | None = None
        self._answers = None
        if limits.checkpoints:
            self._answers = CheckpointAnswers(
                limits.checkpoints, trials, procedure.goal.most_chosen
            )
        self._play = procedure.play(batch)
        self.answer(None)

    @property
    def has_stopped_any(self) -> bool:
        """Whether a limit has stopped any trial."""
        return self._guessed is not None

    def outcomes(self) -> Outcomes:
        """Each trial's chosen arms, pulls, rounds and status, once the algorithm has ended."""
        return Outcomes(
            *self._batch.reported(self._chosen, self._procedure.goal),
            self._pulls, self._rounds, self._status,
            None if self._costs is None else _history(self._costs, self._pulls.size),
            None if self._table is None else self._table.allocation(),
            selected_at=self._answers.with_final(self._chosen) if self._answers else None,
            weakened=self._chosen if isinstance(self._chosen, Weakened) else None,
        )  # fmt: skip

    def answer(self, answers: Sequence[Answer] | None) -> None:
        """Send a round's rewards to the algorithm, and set `request` to its next round or None."""
        self.request = None
        try:
            self._asked: RoundRequest = self._play.send(answers)  # type: ignore[arg-type]
        except StopIteration as end:
            self._chosen: Scores = end.value
            if self._guessed is not None:
                self._chosen = self._guessed | end.value.where(~self._stopped)
            return
        sweeps, cost = self._admit(self._asked.sweeps, first=answers is None)
        if self._guessed is not None and self._stopped.all():
            self._chosen = self._guessed
            self._play.close()
            return
        if self._table is not None:
            for sweep in sweeps:
                self._table.add_sums(sweep, np.zeros(sweep.arms.entries))
        if self._costs is not None:
            self._costs.append(cost)
        streams = np.empty((2, len(self._pulls)), dtype=np.uint64)
        _open_round(*cost, self._pulls, self._rounds, self._batch.streams, streams)
        self.request = SeededRequest(
            sweeps, streams[0], streams[1], self._batch.rewards.units, self._stopped
        )

    def _admit(self, sweeps: Sequence[Sweep], first: bool) -> tuple[Sequence[Sweep], RoundCost]:
        """Stop trials that a round would take past a limit. Return the others' pulls and counts."""
        both = np.zeros((2, len(self._pulls)), dtype=np.int64)
        cost, has_too_many = RoundCost(both[0], both[1]), False
        for sweep in sweeps:
            if sweep.arms:
                offsets = sweep.arms.offsets
                has_too_many |= _add_sweep(offsets, sweep.pulls, sweep.by_arm, self._pulls, *cost)
        if first and has_too_many:
            most = max(sweep.column.max(initial=0) for sweep in sweeps)
            raise ValueError(
                f"the first round would need {most:.3g} pulls of each of {cost.arms.max():,} arms, "
                "but the limits are 2^52 for one arm and 2^63 - 1 in all; ask for less precision"
            )
        if self._answers:
            self._answers.note(np.where(self._stopped, 0, self._pulls + cost.pulls), self._guess)
        if self._limits.rounds is not None:
            self._stop((cost.arms > 0) & (self._rounds >= self._limits.rounds), ROUND_LIMIT)
        if self._limits.pulls is not None:
            self._stop(cost.pulls > self._limits.pulls - self._pulls, PULL_LIMIT)
        if has_too_many:
            self._stop(cost.pulls == _TOO_MANY, PULL_LIMIT)
        if self._guessed is not None:
            running = ~self._stopped
            sweeps = [sweep.where(running) for sweep in sweeps]
            both *= running
        return sweeps, cost

    def _stop(self, trials: Flags, status: int) -> None:
        if np.count_nonzero(trials):
            trials = trials & ~self._stopped
            self._status[trials] = status
            self._stopped = self._stopped | trials
            guess = self._guess(trials)
            self._guessed = guess if self._guessed is None else self._guessed | guess

    def _guess(self, trials: Flags) -> Scores:
        """The algorithm's best k arms so far in these trials. Random arms fill any empty places."""
        wanted = self._procedure.goal.most_chosen * trials
        if self._procedure.goal.any_size:
            return self._asked.guess[0].top(wanted)
        chosen = self._batch.nobody
        for ranking in self._asked.guess:
            chosen = chosen | (ranking.top(wanted) - chosen).top(wanted - chosen.sizes)
        others = self._batch.everyone.where(chosen.sizes < wanted) - chosen
        ties = substreams(self._batch.streams, Purpose.TIES)
        return chosen | others.unscored(ties).top(wanted - chosen.sizes)


class LiveRunner(RoundRunner):
    """Runs an experiment's single trial, and describes its state before the pending round."""

    def best_so_far(self) -> tuple[Ids, Floats]:
        """The arms that the algorithm would choose if it were stopped now, and their means."""
        return self._batch.reported(self._guess(~self._stopped), self._procedure.goal)

    def in_play(self) -> Flags:
        """A flag for each arm: whether the pending round pulls it, or it is not yet ruled out."""
        if self._batch.rewards.items is None and (shares := self.share_beaten()) is not None:
            return ~(shares >= 1)
        marks = np.zeros(self._batch.n, dtype=bool)
        for ranking in () if self._procedure.opaque else self._asked.guess:
            marks[ranking.top(marks.size).column] = True
        for sweep in self._asked.sweeps:
            marks[sweep.arms.column] = True
        return marks

    def share_beaten(self) -> Floats | None:
        """Each arm's fraction of the evidence needed to rule it out, if the algorithm says."""
        return self._asked.share_beaten()

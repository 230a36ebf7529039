"""Runs the loops of lil'UCB and LUCB, a moment at a time, so that they can be interrupted."""

import math
import warnings
from collections.abc import Callable

import numpy as np

from fastbandit import checks
from fastbandit.algorithms.by_pull.tournament import DONE, PULLS, ROUNDS, TALLY_SIZE, LoopState
from fastbandit.contract.algorithm import Algorithm
from fastbandit.contract.procedures import Goal, LoopJob, LoopProcedure, Outcomes, Procedure
from fastbandit.kernels.runtime.types import Counts, Floats
from fastbandit.protocol.limits import STATUS_CODES, Status
from fastbandit.protocol.sets import ArmSets
from fastbandit.protocol.streams import Purpose, substreams
from fastbandit.statistics.arm_table import ArmTable

_PULLS_ON_TIES, _WORK_ON_TIES = 10**7, 10**9  # A step may have to visit every tied arm.
_ENTRIES_AT_ONCE = 1 << 18


class LoopAlgorithm(Algorithm):
    """An algorithm with a kernel of its own, whose steps take time in proportion to log n."""

    def _play_trial(self, job: LoopJob) -> Outcomes:
        raise NotImplementedError

    def _procedure(self, goal: Goal, compiled: bool) -> Procedure:
        if not compiled:
            raise ValueError(
                f"{type(self).__name__} decides after every pull or two in a compiled loop, so it "
                "runs only on simulated arms; Racing needs few pulls too, and runs on any"
            )
        return LoopProcedure(goal, self._play_trial)


def pulls_for_ties(job: LoopJob, k: int) -> int | None:
    """A limit that takes seconds to reach, if the true means at rank k tie and no run can end."""
    means = job.batch.rewards.sign * job.law.means[0]
    after, kth = np.partition(means, [-k - 1, -k])[[-k - 1, -k]]
    return means.size + min(_PULLS_ON_TIES, _WORK_ON_TIES // means.size) if kth == after else None


class LoopTrial:
    """The counts of one trial, and its limits. The loop sees bounded rewards on [0, 1]."""

    def __init__(self, job: LoopJob, default_pulls: int) -> None:
        if job.history:
            raise ValueError("lil'UCB and LUCB keep no history: they have too many rounds")
        limits, rewards = job.limits, job.batch.rewards
        default_pulls = max(default_pulls, limits.last_checkpoint)
        self.most_pulls = min(
            default_pulls if limits.pulls is None else limits.pulls, checks.MOST_PULLS_OF_AN_ARM
        )
        self.most_rounds = checks.MOST_PULLS if limits.rounds is None else limits.rounds
        self.table = ArmTable(job.batch.everyone, job.batch.streams)
        self.tally: Counts = np.zeros(TALLY_SIZE, dtype=np.int64)
        self._job, self._zero = job, rewards.worst if math.isfinite(rewards.worst) else 0.0
        self.state = LoopState(
            job.law, rewards.sign / rewards.span, -self._zero / rewards.span,
            substreams(job.batch.streams, Purpose.REWARDS)[0], *self.table.totals, self.tally,
        )  # fmt: skip

    def run(
        self, steps: Callable[[int], bool], preference: Callable[[int], Floats], first_rounds: int
    ) -> Outcomes:
        """Play the trial, which first pulls every arm.

        `steps` plays on, and says whether it has ended or come to so many pulls. `preference` then
        ranks the arms as a limit of that many would have.
        """
        table, rewards, job = self.table, self._job.batch.rewards, self._job
        n, ties = job.batch.n, substreams(job.batch.streams, Purpose.TIES)

        def preference_at(pulls: int) -> Floats:
            if self.most_rounds >= first_rounds and pulls >= n:
                while not (self.tally[DONE] or steps(pulls)):
                    job.helpers.check_in()
            return preference(pulls)

        stops = [
            min(pulls, self.most_pulls) for pulls in (*job.limits.checkpoints, self.most_pulls)
        ]
        answers, at_once = [], max(_ENTRIES_AT_ONCE // n, 1)
        for first in range(0, len(stops), at_once):
            rows = np.array([preference_at(pulls) for pulls in stops[first : first + at_once]])
            sets = ArmSets.shared(n, table.arms.arms, len(rows))
            answers.append(sets.scored(rows.ravel(), ties.repeat(len(rows))).top(job.k).column)
        selected = np.concatenate(answers).reshape(1, -1, job.k)

        at_round_limit = max(self.tally[ROUNDS], first_rounds - 1) >= self.most_rounds
        stopped = Status.ROUND_LIMIT if at_round_limit else Status.PULL_LIMIT
        status = Status.FINISHED if self.tally[DONE] else stopped
        if status is Status.PULL_LIMIT and job.limits.pulls is None:
            warnings.warn(
                f"a trial had not stopped at the default limit of {self.most_pulls:,} pulls. If "
                "that is to be expected, as on tied arms, set max_pulls",
                stacklevel=2,
            )
        table.totals.sums[:] = table.totals.sums * rewards.span + self._zero * table.totals.pulls
        table.units = rewards.units
        codes = np.array([STATUS_CODES[status]], dtype=np.uint8)
        table.streams = ties
        chosen, pulls = table.best_leaders(selected[:, -1], job.k, False), self.tally[[PULLS]]
        return job.outcomes(
            chosen, pulls, self.tally[[ROUNDS]], codes, table.allocation(), selected[:, :-1]
        )

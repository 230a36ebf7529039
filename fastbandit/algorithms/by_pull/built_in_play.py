"""The base class of lil'UCB and LUCB, the built-in algorithms written as a compiled `play`."""

import copy
import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import ClassVar

import numpy as np

from fastbandit import checks
from fastbandit.contract.algorithm import FixedConfidence
from fastbandit.contract.play.in_python import play_trials
from fastbandit.contract.procedures import Batch, Goal, LoopJob, LoopProcedure, Outcomes, Procedure
from fastbandit.kernels.trials import PULL_LIMIT, ROUND_LIMIT
from fastbandit.protocol.limits import Limits
from fastbandit.protocol.rounds import Play
from fastbandit.protocol.sets import Scores
from fastbandit.statistics.rewards import RewardModel

_PULLS_ON_TIES, _WORK_ON_TIES = 10**7, 10**9  # A step may have to visit every tied arm.


def _scale_of(rewards: RewardModel) -> dict[str, float | bool]:
    is_bounded = math.isfinite(rewards.worst)
    zero = rewards.sign * rewards.offset + (rewards.worst if is_bounded else 0.0)
    return {"_zero": float(zero), "_span": float(rewards.span), "_is_bounded": is_bounded}


class BuiltInPlay(FixedConfidence):
    """A base class for compiled pull-by-pull algorithms, with reward scaling and a pull limit."""

    compiled = True

    _default_limit: ClassVar[int]
    _counts_pulls_as_rounds: ClassVar[bool] = False

    # Set for each batch. For bounded rewards, (reward - _zero) / _span is from 0 to 1.
    _zero, _span, _is_bounded, _limit = 0.0, 1.0, False, 0.0

    def _procedure(self, goal: Goal, compiled: bool) -> Procedure:
        if not compiled:
            raise ValueError(
                f"{type(self).__name__} decides after every pull or two in a compiled loop, so it "
                "runs only on simulated arms; Racing needs few pulls too, and runs on any"
            )
        procedure = super()._procedure(goal, compiled)
        if isinstance(procedure, LoopProcedure):
            play = partial(self._play_batch, procedure.play)
            return replace(procedure, goal=goal, play=play, pull_by_pull=True)
        in_python = partial(self._play_in_python, goal)  # For a debugger.
        return replace(procedure, goal=goal, play=in_python)

    def _play_in_python(self, goal: Goal, batch: Batch) -> Play[Scores]:
        scaled = copy.copy(self)
        vars(scaled).update(_scale_of(batch.rewards))
        return play_trials(scaled.play, type(self).__name__, goal, batch)

    def _play_batch(self, play: Callable[..., Outcomes], job: LoopJob) -> Outcomes:
        if job.history:
            raise ValueError("lil'UCB and LUCB keep no history: they have too many rounds")
        given = job.limits
        default = max(self._limit_on_ties(job) or self._default_limit, given.last_checkpoint)
        pulls = min(default if given.pulls is None else given.pulls, checks.MOST_PULLS_OF_AN_ARM)
        limits, at_rounds = given._replace(pulls=pulls), False
        if self._counts_pulls_as_rounds:
            at_rounds = given.rounds is not None and given.rounds <= pulls
            limits = Limits(given.rounds if at_rounds else pulls, None, given.checkpoints)
        scale = _scale_of(job.batch.rewards)
        outcomes = play(job._replace(limits=limits), _limit=float(limits.pulls or 0), **scale)
        at_limit = outcomes.status_codes == PULL_LIMIT
        if at_rounds:
            outcomes.status_codes[at_limit] = ROUND_LIMIT
        elif given.pulls is None and at_limit.any():
            warnings.warn(
                f"a trial had not stopped at the default limit of {pulls:,} pulls. If that is to "
                "be expected, as on tied arms, set max_pulls",
                stacklevel=2,
            )
        if self._counts_pulls_as_rounds:
            return replace(outcomes, rounds=outcomes.pulls)
        return outcomes

    def _limit_on_ties(self, job: LoopJob) -> int | None:
        """A low limit on pulls if the k-th best mean ties with the next at epsilon = 0, or None."""
        means, k = np.sort(job.batch.rewards.sign * job.law.means), job.k
        if self._tolerance or not (means[:, -k] == means[:, -k - 1]).any():
            return None
        return job.batch.n + min(_PULLS_ON_TIES, _WORK_ON_TIES // job.batch.n)

"""Where an experiment stands: its table, its best arms, and what can be promised of them."""

import math
from decimal import ROUND_CEILING, Context

import numpy as np

from fastbandit.contract import guarantees
from fastbandit.contract.algorithm import NO_GUARANTEE
from fastbandit.engine.results import Result
from fastbandit.experiment.replay import Replay, record_of
from fastbandit.experiment.store import Rewards
from fastbandit.kernels.runtime.types import Array, Counts, Flags, Floats
from fastbandit.protocol.limits import STATUSES, Status
from fastbandit.statistics.intervals import AnytimeBounds

_USUAL_DELTA = 0.05  # For an algorithm that has none.
_STATES = np.array(["out", "in play", "leading", "chosen", "withdrawn"], dtype=object)


class Standing:
    """All pulls count here, those `told` in the open round too."""

    def __init__(self, replay: Replay, told: Rewards, names: tuple[str, ...] | None) -> None:
        self._replay, self._told, self._names = replay, told, names
        algorithm, n, rewards = replay.settings[:3]
        delta = getattr(algorithm, "delta", None)
        self.delta = delta if isinstance(delta, float) and 0 < delta < 1 else _USUAL_DELTA
        self._pulls, self._sums = replay.totals()
        self._pulls[told.arms] += told.pulls
        self._sums[told.arms] += told.sums
        self._means = np.divide(
            self._sums, self._pulls, out=np.full(n, np.nan), where=self._pulls > 0
        )
        self._shown = AnytimeBounds.simultaneous(n, rewards, self.delta)
        lower, upper = (replay.anytime_bounds or self._shown).turned(self._pulls, self._sums)
        upper[replay.withdrawn] = -np.inf

        from_the_table = replay.anytime_bounds and replay.asked
        self.best, self.estimates = (
            (np.empty(0, np.int64), np.empty(0)) if from_the_table else replay.best()
        )
        self._chosen = self.best if self.best.size else self._highest(lower)
        if replay.stopped or (from_the_table and self._pulls.any()):
            self.best = self._chosen[
                np.argsort(-rewards.sign * self._means[self._chosen], kind="stable")
            ]
            self.estimates = self._means[self.best]

        bar = lower[self._chosen].min()
        rival = np.delete(upper, self._chosen).max(initial=-np.inf)
        self.certified_epsilon = 0.0 if rival <= bar else float(rival - bar)
        self.in_play: Flags = np.zeros(n, dtype=bool)
        if not replay.done:
            epsilon = getattr(algorithm, "epsilon", 0.0)
            hopeful = replay.runner.in_play()
            if replay.anytime_bounds:  # A capacity may leave live arms out of a round.
                hopeful |= upper > bar + epsilon
            self.in_play = hopeful & ~replay.withdrawn
        self.in_play[self.best] = True

    def _highest(self, lower: Floats) -> Counts:
        table, k = self._replay.table, self._replay.settings.algorithm.k
        best = table.arms.scored(lower, table.streams).keep(~self._replay.withdrawn).top(k)
        return best.column.astype(np.int64)

    def table(self) -> dict[str, Array]:
        """The columns of `Progress.table`."""
        states = self.in_play.astype(np.int8)
        states[self.best] = 2 + self._replay.done
        states[self._replay.withdrawn] = 4
        lower, upper = self._shown.of(self._pulls, self._sums)
        names = (
            np.arange(states.size) if self._names is None else np.array(self._names, dtype=object)
        )
        return {
            "name": names, "pulls": self._pulls, "mean": self._means, "lower": lower,
            "upper": upper, "state": _STATES[states],
        }  # fmt: skip

    def promise_now(self) -> str:
        """What holds of the best k if the experiment stops now."""
        algorithm, _, rewards = self._replay.settings[:3]
        if self.certified_epsilon >= (rewards.span if math.isfinite(rewards.worst) else math.inf):
            return NO_GUARANTEE
        epsilon = float(Context(3, ROUND_CEILING).create_decimal(repr(self.certified_epsilon)))
        return self._among_the_rest(guarantees.by_rank(algorithm.k, epsilon, self.delta))

    def _among_the_rest(self, promise: str) -> str:
        if promise == NO_GUARANTEE or not self._replay.withdrawn.any():
            return promise
        return f"{promise} Withdrawn arms do not count."

    def guarantee(self) -> str:
        """What the result promises, or will."""
        replay = self._replay
        if replay.stopped or (replay.done and replay.lost_an_arm_in_play and not replay.was_forced):
            return self.promise_now()
        if replay.done and replay.runner.outcome().status[0]:
            return NO_GUARANTEE
        return self._among_the_rest(replay.guarantee)

    def result(self) -> Result:
        """The result of an experiment that is done. It counts the pulls that were really made."""
        replay, last = self._replay, record_of(self._told)
        history = (*replay.history, *[last] * (last.pulls > 0))
        return Result(
            selected=self.best,
            names=self._names and tuple(self._names[arm] for arm in self.best.tolist()),
            estimates=self.estimates,
            pulls=sum(record.pulls for record in history),
            rounds=len(history),
            status=Status.STOPPED
            if replay.stopped
            else STATUSES[replay.runner.outcome().status[0]],
            history=history,
            seed=replay.settings.seed,
            guarantee=self.guarantee(),
            table=self.table(),
        )

"""An experiment's algorithm, brought to where the closed rounds have taken it."""

import numpy as np

from fastbandit.contract.algorithm import NO_GUARANTEE, prepared
from fastbandit.contract.procedures import RoundProcedure
from fastbandit.engine.drivers import single_batch
from fastbandit.engine.results import RoundRecord
from fastbandit.engine.rounds import RoundRunner
from fastbandit.experiment.settings import Settings
from fastbandit.experiment.store import Rewards
from fastbandit.kernels.runtime.types import Counts, Floats
from fastbandit.protocol.limits import Limits
from fastbandit.protocol.rounds import Answer, FlatRequest, Sweep
from fastbandit.protocol.sets import ArmSets
from fastbandit.statistics.table import ArmTable


class Replay:
    """The state that is never stored, since replaying the rounds gives it again."""

    def __init__(self, settings: Settings) -> None:
        self.settings, n, rewards = settings, settings.n, settings.rewards
        batch = single_batch(n, rewards, settings.seed)
        procedure = prepared(settings.algorithm, n, rewards)
        assert isinstance(procedure, RoundProcedure)  # Real arms have no law for a loop.
        self.runner = RoundRunner(procedure, batch, Limits())
        self.anytime_bounds = procedure.anytime_bounds and procedure.anytime_bounds(n, rewards)
        """If the algorithm takes any pulls, asked for or not: the bounds that it stops on."""
        self.table = ArmTable(batch.everyone, batch.streams)
        """The pulls that were really made before the open round."""
        self.table.units = rewards.units
        self.withdrawn = np.zeros(n, dtype=bool)
        """By the user. The table also withdraws an arm that a forced round left without pulls."""
        self.history: list[RoundRecord] = []
        self.was_forced = self.lost_an_arm_in_play = self.stopped = False
        self.events_applied = 0
        self.asked = self._next_round()
        """The request of the open round, or None once the algorithm has ended."""
        if settings.earlier is not None:
            self._take(Rewards(np.arange(n), *settings.earlier))

    @property
    def round(self) -> int:
        """The number of the open round, from 1."""
        return len(self.history) + 1

    @property
    def done(self) -> bool:
        """Whether the algorithm has ended, or the user has stopped it."""
        return self.stopped or self.asked is None

    @property
    def guarantee(self) -> str:
        """The algorithm's guarantee, if all that it assumes has been kept."""
        broken = self.was_forced or self.lost_an_arm_in_play
        return NO_GUARANTEE if broken else self.settings.algorithm.guarantee

    def open_round(self) -> FlatRequest:
        """The request of the open round, of which there must be one."""
        if self.asked is None or self.stopped:
            raise ValueError(
                "the experiment is done: it needs nothing more, and its result is ready"
            )
        return self.asked

    def wanted(self) -> Counts:
        """The pulls of each arm in the open round's request, and none of a withdrawn one."""
        asked = self.open_round()
        wanted: Counts = asked.pulls * ~self.withdrawn[asked.arms]
        return wanted

    def totals(self) -> tuple[Counts, Floats]:
        """Every arm's pulls and sum before the open round."""
        rewards, pulls = self.settings.rewards, self.table.pulls
        return pulls.astype(np.int64), rewards.sign * self.table.sums + rewards.offset * pulls

    def withdraw(self, arms: Counts) -> None:
        """Rank these arms last from now on."""
        if not self.anytime_bounds:  # Others may have been ruled out for being worse than they.
            self.lost_an_arm_in_play |= bool(self.runner.may_choose()[arms].any())
        self.withdrawn[arms] = self.table.withdrawn[arms] = True

    def close_round(self, told: Rewards) -> None:
        """Answer the open round. `told` has the request's arms, unless any pulls will do."""
        if not self.anytime_bounds:
            self.was_forced |= bool((told.pulls < self.wanted()).any())
        self.history.append(record_of(told))
        self._take(told)

    def _take(self, told: Rewards) -> None:
        rewards = self.settings.rewards
        sums = told.sums - rewards.offset * told.pulls
        if self.asked is not None:
            self.runner.answer(
                self._as_told(told.arms, told.pulls, sums)
                if self.anytime_bounds
                else self._as_asked(told)
            )
        self.table.add_sums(self._sweep(told.arms, told.pulls), rewards.sign * sums)
        self.asked = self._next_round()

    def _sweep(self, arms: Counts, pulls: Counts) -> Sweep:
        sets = ArmSets.shared(self.settings.n, arms.astype(np.int32), 1)
        return Sweep(sets, pulls.astype(np.float64), by_arm=True)

    def _as_told(self, arms: Counts, pulls: Counts, sums: Floats) -> list[Answer]:
        """An answer about the pulls that were made, and about every withdrawn arm."""
        others = np.setdiff1d(np.flatnonzero(self.withdrawn), arms)
        arms, nothing = np.append(arms, others), np.zeros_like(others)
        sweep = self._sweep(arms, np.append(pulls, nothing))
        return [
            self.open_round().seeded.answer(sweep, np.append(sums, nothing), self.withdrawn[arms])
        ]

    def _as_asked(self, told: Rewards) -> list[Answer]:
        """Sums are scaled to the pulls that were asked for. An arm with none is withdrawn."""
        asked, rewards = self.open_round(), self.settings.rewards
        missing, unserved = self.withdrawn[asked.arms], told.pulls == 0
        scaled = rewards.clipped(told.sums * (asked.pulls / np.maximum(told.pulls, 1)), asked.pulls)
        scaled = scaled - rewards.offset * asked.pulls
        if self.settings.unserved_score_lowest:
            scaled = np.where(unserved, rewards.worst * asked.pulls, scaled)
        elif unserved.all():  # Nothing has been learnt, so each arm keeps the mean that it has.
            before = self.table.pulls[asked.arms]
            means = np.full(before.size, rewards.units.zero)
            np.divide(self.table.sums[asked.arms], before, out=means, where=before > 0)
            scaled = rewards.sign * means * asked.pulls
        else:
            self.table.withdrawn[asked.arms] = missing = missing | unserved
        return asked.answers(scaled, missing if missing.any() else None)

    def _next_round(self) -> FlatRequest | None:
        while self.runner.request is not None:
            asked = FlatRequest(self.runner.request)
            if asked.arms.size:
                return asked
            self.runner.answer(asked.answers(np.empty(0)))
        return None

    def best(self) -> tuple[Counts, Floats]:
        """The best arms so far and their estimates: none, until the first round closes."""
        if self.asked is None:
            (arms,), (estimates,), *_ = self.runner.outcome()
        elif self.history:
            (arms,), (estimates,) = self.runner.best_so_far()
        else:
            return np.empty(0, dtype=np.int64), np.empty(0)
        if (lost := self.table.withdrawn[arms]).any():  # The best of the others step in.
            kept = ArmSets.shared(self.settings.n, arms[~lost], 1)
            others = (self.table.means().keep(~self.withdrawn) - kept).top(lost.sum())
            (more,), (means,) = others.ranked(self.table.streams)
            arms = np.append(kept.arms, more)
            estimates = np.append(estimates[~lost], self.settings.rewards.to_rewards(means))
        return arms.astype(np.int64), np.where(self.table.pulls[arms] > 0, estimates, np.nan)


def record_of(told: Rewards) -> RoundRecord:
    """What a round really took."""
    return RoundRecord(int(np.count_nonzero(told.pulls)), sum(told.pulls.tolist()))

"""An experiment's algorithm, brought to where the closed rounds have taken it."""

from dataclasses import replace

import numpy as np

from fastbandit.algorithms.base import NO_GUARANTEE, prepared
from fastbandit.algorithms.procedures import RoundProcedure
from fastbandit.engine.drivers import single_batch
from fastbandit.engine.results import Result, RoundRecord, only_result
from fastbandit.engine.rounds import RoundRunner
from fastbandit.experiment.settings import Settings
from fastbandit.kernels.runtime.types import Counts, Floats
from fastbandit.protocol.flat_request import FlatRequest
from fastbandit.protocol.limits import Limits
from fastbandit.protocol.rounds import Answer, Sweep
from fastbandit.protocol.sets import ArmSets
from fastbandit.statistics.table import ArmTable


class Replay:
    """The state that is never stored, since replaying the rounds gives it again."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        batch = single_batch(settings.n, settings.rewards, settings.seed)
        procedure = prepared(settings.algorithm, settings.n, settings.rewards)
        assert isinstance(procedure, RoundProcedure)  # Real arms have no law for a loop.
        self.runner = RoundRunner(procedure, batch, Limits())
        self.table = ArmTable(batch.everyone, batch.streams)
        """The pulls that were really made in the closed rounds."""
        self.table.units = settings.rewards.units
        self.history: list[RoundRecord] = []
        self._forced = False
        self.asked = self._next_round()
        """The open round, or None at the end."""

    @property
    def round(self) -> int:
        """The number of the open round, from 1."""
        return len(self.history) + 1

    @property
    def guarantee(self) -> str:
        """The algorithm's guarantee, unless a round was closed with pulls still owed."""
        return NO_GUARANTEE if self._forced else self._settings.algorithm.guarantee

    def close_round(self, pulls: Counts, sums: Floats) -> None:
        """Answer the open round with what was told of each arm that it asked for."""
        asked, rewards = self.asked, self._settings.rewards
        assert asked is not None
        self.runner.answer(self._answers(asked, pulls, sums))
        arms = ArmSets.shared(self._settings.n, asked.arms.astype(np.int32), 1)
        turned = rewards.sign * (sums - rewards.offset * pulls)
        self.table.add_sums(Sweep(arms, pulls.astype(np.float64), by_arm=True), turned)
        self._forced |= bool((pulls < asked.pulls).any())
        self.history.append(RoundRecord(int(np.count_nonzero(pulls)), sum(pulls.tolist())))
        self.asked = self._next_round()

    def _answers(self, asked: FlatRequest, pulls: Counts, sums: Floats) -> list[Answer]:
        """Sums are scaled to the pulls that were asked for. An arm with none is withdrawn."""
        rewards, unserved = self._settings.rewards, pulls == 0
        scaled = rewards.clipped(sums * (asked.pulls / np.maximum(pulls, 1)), asked.pulls)
        scaled = scaled - rewards.offset * asked.pulls
        if self._settings.unserved_score_lowest:
            return asked.answers(np.where(unserved, rewards.worst * asked.pulls, scaled))
        if unserved.all():  # Nothing has been learnt, so each arm keeps the mean that it has.
            before = self.table.pulls[asked.arms]
            means = np.full(before.size, rewards.units.zero)
            np.divide(self.table.sums[asked.arms], before, out=means, where=before > 0)
            return asked.answers(rewards.sign * means * asked.pulls)
        self.table.withdrawn[asked.arms] = unserved
        return asked.answers(scaled, unserved if unserved.any() else None)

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
        if (withdrawn := self.table.withdrawn[arms]).any():  # The best of the others step in.
            kept = ArmSets.shared(self._settings.n, arms[~withdrawn], 1)
            others = (self.table.means() - kept).top(withdrawn.sum())
            (more,), (means,) = others.ranked(self.table.streams)
            arms = np.append(kept.arms, more)
            estimates = np.append(estimates[~withdrawn], self._settings.rewards.to_rewards(means))
        return arms.astype(np.int64), np.where(self.table.pulls[arms] > 0, estimates, np.nan)

    def result(self, names: tuple[str, ...] | None) -> Result:
        """The result at the end, counting the pulls that were really made."""
        selected, estimates = self.best()
        outcome = self.runner.outcome()._replace(selected=selected[None], estimates=estimates[None])
        result = only_result(outcome, names, self._settings.seed, self.guarantee)
        pulls = sum(record.pulls for record in self.history)
        return replace(result, pulls=pulls, history=tuple(self.history))

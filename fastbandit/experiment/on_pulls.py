"""An experiment on independent pulls, whose results are each arm's pulls and sum of rewards."""

from typing import Any

import numpy as np

from fastbandit import checks
from fastbandit.arms.oracle import Pull
from fastbandit.experiment.arm_list import NO_PULLS, ArmTotals
from fastbandit.experiment.counting import TableCounter
from fastbandit.experiment.file import ExperimentFile, OpenRequest
from fastbandit.experiment.result_tables import Receipt, TableInput, read_pulls
from fastbandit.kernels.runtime.types import Floats
from fastbandit.kernels.statistics.totals import Totals
from fastbandit.protocol.interrupts import HeldInterrupt
from fastbandit.statistics.rewards import LARGEST_REWARD, Binary, RewardModel, arguments_of


class PullFile(ExperimentFile):
    """An open experiment whose results are each arm's number of pulls and sum of rewards."""

    def tell_table(self, given: TableInput) -> Receipt:
        """Record a table's pulls that have not been recorded before, and say what was counted."""
        if given.options.repeats:
            raise ValueError("repeats is for an experiment with items")
        results = read_pulls(given, self.arm_list, self.rewards_with(given.bounds))
        with self.transaction(write=True):
            self._declare(results.rewards)
            return TableCounter(self, results, given).record()

    def tell_sums(self, round: int, columns: list[Any], label: str | None, bounds: object) -> str:
        """Record the arms, pulls and sums in `columns` as one batch, and return its label."""
        with self.transaction(write=True):
            (arms, pulls, sums), rewards = columns, self.rewards_with(bounds)
            batch = self.arm_list.batch(arms, pulls, sums, rewards)
            self._declare(rewards)
            return self.record_batch(round, batch, label)

    def _declare(self, rewards: RewardModel) -> None:
        """Change an experiment's rewards from binary to bounded, keeping all of its results.

        If the range changes, an algorithm that needs exactly the pulls it requests starts again
        from the open round, as it chose its sample sizes for the old range.
        """
        if isinstance(rewards, Binary) or not isinstance(self.settings.rewards, Binary):
            return
        self.require_open()
        had_results = self.pulls or self.settings.earlier is not None
        if had_results and rewards.impossible_sum(np.array([0.0, 1.0]), np.ones(2)):
            raise ValueError("bounds must hold the rewards of 0 and 1 that were told before")
        declared = arguments_of(rewards)
        starts_again = declared["bounds"] != [0, 1] and not self.decision.spec.takes_any_pulls
        self.store.add_record("bounds", rewards=declared, starts_again=starts_again)
        self.catch_up()
        self.store_decision(self.player())
        if starts_again:
            self.refuse_unasked(np.flatnonzero(self.open.pulls))

    def count_refused_sums(self, bounds: object) -> None:
        """Declare new `bounds`, and then count the sums that `run` has refused as not binary."""
        with self.transaction(write=True):
            if not self.done:
                self._declare(rewards := self.rewards_with(bounds))
                if (refused := self._refused()).arms.size:
                    batch = self.arm_list.merged(refused.arms, *refused.totals, rewards)
                    self.record_batch(self.round, batch, None)

    def _refused(self) -> ArmTotals:
        """Return the reward sums that `run` rejected as invalid, unless results came in since."""
        if self.refused and self.refused.about["after_batch"] == self.store.batches_ever():
            return ArmTotals.from_arrays(self.refused.arrays)
        return NO_PULLS

    def call_for_round(self, pull: Pull, request: OpenRequest) -> None:
        """Call the user's `pull` and store its sums. Ctrl-C interrupts only the call."""
        with HeldInterrupt() as interrupt:
            with interrupt.let_through():
                returned = pull(np.array(request.arms), request.pulls.copy())
            try:
                fault = self._keep(request, _sums_in(returned, request, self.arm_list.names))
            except Exception as error:
                error.add_note(f"Nothing was stored. The function returned {returned!r:.2000}")
                raise
        if fault:
            raise ValueError(fault)

    def _keep(self, request: OpenRequest, sums: Floats) -> str | None:
        """Store the sums from a user's `pull`. Return a message about any invalid one, or None."""
        totals = Totals(request.pulls.astype(np.float64), sums)
        batch = ArmTotals(np.asarray(request.arms), totals)
        with self.transaction(write=True):
            rewards, n, refused = self.settings.rewards, self.settings.n, self._refused()
            is_number = np.abs(sums) <= LARGEST_REWARD * totals.pulls
            if is_number.all():
                fault = rewards.impossible_sum(sums, totals.pulls)
            else:
                fault = (at := int(is_number.argmin())), f"must be a number, got {sums[at]}"
            if fault is None:
                self._count(request.round, batch)
                return None
            is_good = is_number & (rewards.clipped(sums, totals.pulls) == sums)
            if isinstance(rewards, Binary):
                is_good &= np.rint(sums) == sums
            self._count(request.round, batch.take(is_good))
            all_refused, is_refused = refused.of_every_arm(n), is_number & ~is_good
            all_refused.add_at(*batch.take(is_refused))
            kept, batches = ArmTotals.of_all(all_refused), self.store.batches_ever()
            self.store.add_record("refused batch", kept.arrays(), after_batch=batches)
        said = f"the sum of {self.arm_list.call(batch.arms[fault[0]])} {fault[1]}"
        if isinstance(rewards, Binary) and is_refused.any():
            said += ". Such sums are kept for run(pull, bounds=...)"
        return f"{said}. The other sums are stored, so the next run does not ask for them"

    def _count(self, round: int, batch: ArmTotals) -> None:
        """Record pulls that were made for `round`, even if another process has since closed it."""
        arms, (pulls, sums) = batch
        batch = ArmTotals(arms, Totals(pulls, self.settings.rewards.clipped(sums, pulls)))
        if round < self.round and not (self.done or self.decision.spec.takes_any_pulls):
            round, is_asked = self.round, np.isin(arms, self.decision.arms)
            self.store.add_record("unused batch", batch.take(~is_asked).arrays())
            batch = batch.take(is_asked)
        if batch.arms.size:
            self.store_batch(round, batch, self.store.new_label("batch"))


def _sums_in(returned: Any, request: OpenRequest, names: tuple[str, ...] | None) -> Floats:
    """Return the sums from a user's `pull` in the request's order, with NaN for missing ones."""
    if (labels := checks.labels_of(returned)) and len(labels) < request.arms.size:
        names_asked = request.names if isinstance(labels[0], str) else None
        returned = dict.fromkeys(names_asked or request.arms.tolist()) | dict(returned)
    listed = checks.aligned("sums", returned, request.arms, names)
    return checks.numbers_or_nan("sums", listed, request.arms.size)

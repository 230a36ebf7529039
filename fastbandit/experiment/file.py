"""An open experiment file, with the operations that write its batches, rounds and decisions."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from fastbandit import checks
from fastbandit.algorithms.catalogue import CATALOGUE
from fastbandit.contract.guarantees import NO_GUARANTEE
from fastbandit.experiment.arm_list import NO_PULLS, ArmTotals
from fastbandit.experiment.assessment import Assessment
from fastbandit.experiment.player import Player
from fastbandit.experiment.state import ExperimentState
from fastbandit.experiment.store import fingerprint
from fastbandit.kernels.runtime.types import Counts, Floats
from fastbandit.kernels.statistics.totals import Totals
from fastbandit.protocol.limits import Status
from fastbandit.reporting.text import json_ready
from fastbandit.statistics.diagnostics import OffPlan, arm_off_plan
from fastbandit.statistics.rewards import Binary, RewardModel, arguments_of, reward_model

_MOST_PULLS_TOLD = 2**53 - 1
"""The most pulls of one arm in one round. A float cannot count further exactly."""


@dataclass(frozen=True, eq=False)
class OpenRequest:
    """The pulls that are pending in an experiment's open round, as returned by `Experiment.ask`."""

    round: int
    """The number of the experiment's open round, counted from 1."""
    arms: Counts
    """The indices of the arms that have pending pulls, in ascending order."""
    names: tuple[str, ...] | None
    """The names of the arms that have pending pulls, or None if the arms have no names."""
    pulls: Counts
    """The number of pending pulls of each arm in `arms`."""
    items: tuple[list[Any], ...] | None = None
    """For each arm in `arms`, the test items it is still to be scored on. None without items."""

    def to_dict(self) -> dict[str, Any]:
        """Return the request's fields as a dict of plain values, which can be written as JSON."""
        fields = dict(json_ready(vars(self)))
        return {name: it for name, it in fields.items() if name != "items" or it is not None}


class ExperimentFile(ExperimentState):
    """An experiment's state, with the methods that change its file. Call them in a `transaction`.

    The subclasses take in users' results, as sums of pulls or as scores on shared items.
    """

    player_type: ClassVar[type[Player]] = Player

    def _reset(self) -> None:
        super()._reset()
        self._player: Player | None = None

    def ask(self) -> OpenRequest:
        """Return the pulls that are still pending in the experiment's open round."""
        self.require_open()
        name, stored = self.settings.algorithm["name"], self.settings.algorithm["revision"]
        now = CATALOGUE[name].kind if name in CATALOGUE else self.given_algorithm
        if getattr(now, "revision", stored) != stored:
            self.player()  # Raises now, before a round's pulls are made in vain.
        pending = self.pending()
        arms = self.decision.arms[pending > 0]
        shown = self.arm_list.for_user(arms), self.arm_list.names_of(arms)
        return OpenRequest(self.round, *shown, pending[pending > 0])

    def player(self) -> Player:
        """Return the algorithm after replaying the stored rounds, or raise if that fails."""
        kept = self._player
        if kept and kept.rounds == len(self.history) and kept.settings is self.settings:
            return kept
        name, stored = self.settings.algorithm["name"], self.settings.algorithm["revision"]
        if (algorithm := self.settings.built_in_or(self.given_algorithm)) is None:
            raise self._cannot_go_on(
                f"it runs {name!r}, which is not built into this fastbandit. If it is your own, "
                "open the file in Python with Experiment.open(path, algorithm=...)"
            )
        # A newer revision of a built-in algorithm is accepted if it makes the same requests.
        if name not in CATALOGUE and algorithm.revision != stored:
            reason = f"it was made with the algorithm's revision {stored}"
            raise self._cannot_go_on(f"{reason}, not {algorithm.revision}")
        player = self.player_type(algorithm, self.settings, self.round)
        if (round := player.catch_up(self)) is not None:
            raise self._cannot_go_on(
                f"in round {round} the algorithm no longer asks for what is stored. Its code has "
                "changed, or it uses randomness other than its rng"
            )
        self._player = player
        return player

    def _cannot_go_on(self, reason: str) -> ValueError:
        return ValueError(
            f"{self.store.name} cannot go on: {reason}. Its results can still be read, and `stop` "
            "ends the experiment with the guarantee that its confidence intervals support"
        )

    def store_decision(self, player: Player) -> None:
        """Write the algorithm's next request to the file, or its result if it has finished."""
        player.decision().store(self.store)
        self.catch_up()
        if self.decision.status is not None:
            Assessment(self).store_result(Status(self.decision.status))
        self._player = player

    def rewards_with(self, bounds: object) -> RewardModel:
        """Return the reward model with these new `bounds`. Only binary rewards may be changed."""
        with self.transaction():
            n, now = self.settings.n, self.settings.rewards
        if bounds is None:
            return now
        declared = reward_model(n, bounds=bounds, minimize=now.minimize, items=now.items)
        if not isinstance(now, Binary) and arguments_of(declared) != arguments_of(now):
            raise ValueError("this experiment's rewards were declared already, and cannot change")
        return declared

    def record_batch(
        self, round: int, batch: ArmTotals, label: str | None, late: ArmTotals = NO_PULLS
    ) -> str:
        """Record a batch of pulls and sums for `round`, unless it is a retry, and return its label.

        `late` is the part of the batch that was pulled in earlier rounds.
        """
        store, round = self.store, checks.whole("round", round, 1)
        self.catch_up()  # The same transaction may have stored another batch.
        takes_any = self.decision.spec.takes_any_pulls
        if label is not None and (found := store.find(label)):
            if found[1] == fingerprint(found[0] if takes_any else round, batch):
                return label
            raise ValueError(
                f"the label {label!r} was told in round {found[0]} with other content; use a new "
                "label, or retract that batch first"
            )
        self.require_open()
        if round > self.round or (round < self.round and not takes_any):
            raise ValueError(f"these results are for round {round}, but round {self.round} is open")
        if not takes_any:
            self.refuse_unasked(batch.arms)
        self._refuse_overflow(batch)
        if label is None and (twin := self.completing_batches.get(fingerprint(round, batch))):
            raise ValueError(
                f"these results repeat {twin!r}, which completed its arms' pulls, so they were "
                "not counted again. If they are further pulls, give them a new label"
            )
        label = label or store.new_label("batch")
        if round == self.round and self._is_completed_by(batch):
            store.add_record("completing batch", label=label, fingerprint=fingerprint(round, batch))
        self.store_batch(round, batch, label, late)
        return label

    def _is_completed_by(self, batch: ArmTotals) -> bool:
        """Whether a batch of results has all its arms' pending pulls, and is not a lone pull."""
        asked, pulls = self.decision.arms, self.decision.pulls
        places = np.searchsorted(asked[:-1], batch.arms)
        wanted = np.where(asked[places] == batch.arms, pulls[places], 0) if asked.size else 0
        pending = wanted - self.open.pulls[batch.arms]
        is_of_a_stream = batch.pulls == 1 and np.max(wanted) > 1
        has_them_all = (pending > 0).any() and (batch.totals.pulls >= pending).all()
        return bool(has_them_all and not is_of_a_stream)

    def store_batch(
        self, round: int, batch: ArmTotals, label: str, late: ArmTotals = NO_PULLS
    ) -> None:
        """Write a batch of pulls made in `round` to the experiment's open round, without checks."""
        store, late = self.store, batch if round < self.round else late
        store.add_batch(self.round, label, batch)
        if late.arms.size and self.decision.spec.certificate.sets_late_pulls_apart:
            store.add_record("late batch", late.arrays(), label=label)

    def refuse_unasked(self, arms: Counts) -> None:
        """Raise ValueError if any of `arms` is not in the open round's request."""
        asked = self.decision.arms
        if (unasked := arms[asked[np.searchsorted(asked[:-1], arms)] != arms]).size:
            raise ValueError(f"round {self.round} did not ask for {self.arm_list.call(unasked[0])}")

    def _refuse_overflow(self, batch: ArmTotals) -> None:
        too_many = batch.arms[self.open.pulls[batch.arms] + batch.totals.pulls > _MOST_PULLS_TOLD]
        if too_many.size:
            arm = self.arm_list.call(too_many[0])
            raise ValueError(f"{arm} must have fewer than 2^53 pulls in a round")
        if (total := self.pulls + batch.pulls) > checks.MOST_PULLS:
            raise ValueError(
                f"an experiment must have fewer than 2^63 pulls, and this makes {total:,}"
            )

    def awaited_arms(self) -> Counts:
        """Return the arms whose results must still arrive before the experiment's round can end.

        An algorithm with no guarantee waits only for arms that have no pulls at all in the round.
        """
        spec, is_awaited = self.decision.spec, self.pending() > 0
        if spec.guarantee == NO_GUARANTEE and self.can_be_forced:
            is_awaited &= self.served() == 0
        return self.decision.arms[is_awaited & (not spec.takes_any_pulls)]

    def close_round(self) -> OffPlan | None:
        """Write the open round to the file as closed. Return any sample ratio mismatch, or None."""
        arms, takes_any = self.decision.arms, self.decision.spec.takes_any_pulls
        served = ArmTotals.of_all(self.open) if takes_any else ArmTotals(arms, self.open.take(arms))
        off_plan = answer = None
        if self.settings.rewards.items is None:  # A round on items is served exactly as it asks.
            if arms.size > 1 and not self.awaited_arms().size:
                off_plan = arm_off_plan(arms, self.requested(), self.served(), self.round)
            answer = None if takes_any else self.sums_as_asked(served.totals)
        self.store_round(served, answer, off_plan)
        return off_plan

    def sums_as_asked(self, served: Totals) -> Floats:
        """Scale each arm's sum in the open round from the pulls made to the pulls requested.

        This is for an algorithm that needs exactly its requests. An arm without pulls gets NaN.
        """
        arms, asked, rewards = self.decision.arms, self.decision.pulls, self.settings.rewards
        missing = self.withdrawn[arms]
        if (served.pulls == asked).all():
            sums = served.sums
        elif served.pulls.any():
            sums = rewards.clipped(served.sums * (asked / np.maximum(served.pulls, 1)), asked)
            missing = missing | (served.pulls == 0)
        else:  # Nothing has been learnt, so each arm keeps the mean that it has.
            unknown = rewards.offset + rewards.sign * rewards.units.zero
            sums = self.closed.take(arms).means(unknown) * asked
        return np.where(missing, math.nan, sums)

    def store_round(
        self, served: ArmTotals, answer: Floats | None, off_plan: OffPlan | None = None
    ) -> None:
        """Store a finished round's pulls and sums, and any sums that `answer` has rescaled."""
        store, forced = self.store, False
        if answer is not None:
            forced = bool((served.totals.pulls < self.requested()).any())
            if not np.array_equal(answer, served.totals.sums):
                store.add_record("answer", {"sums": answer})
        if self.late_parts:
            store.add_record("late", ArmTotals.of_all(self.late).arrays())
        unsteady_arm = self.steadiness.unsteady_arm(*served)
        store.add_record(
            "round", served.arrays(), forced=forced, unsteady_arm=unsteady_arm, off_plan=off_plan
        )

    def store_withdrawal(self, arms: Counts) -> None:
        """Record that `arms` are withdrawn, and whether they may have ruled out other arms."""
        spec, in_play = self.decision.spec, self.decision.in_play
        any_has_left = bool(self.history) and not (in_play | self.withdrawn).all()
        is_final = not spec.takes_any_pulls or (spec.certificate.drops_for_good and any_has_left)
        may_have_beaten_others = is_final and bool(spec.opaque or in_play[arms].any())
        self.store.add_record("withdrawal", {"arms": arms}, in_play=may_have_beaten_others)
        self.catch_up()

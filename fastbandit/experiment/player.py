"""Replays an experiment's stored rounds through its algorithm, which closing a round needs."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from fastbandit.contract.algorithm import Algorithm, prepared
from fastbandit.contract.procedures import LiveBatch, RoundProcedure
from fastbandit.contract.questions import Line
from fastbandit.engine.drivers import single_batch
from fastbandit.engine.evidence import chance_or_none
from fastbandit.engine.runner import LiveRunner
from fastbandit.experiment.arm_list import ArmTotals
from fastbandit.experiment.settings import AlgorithmSpec, Decision, Settings
from fastbandit.experiment.state import ExperimentState
from fastbandit.kernels.runtime.types import Array
from fastbandit.kernels.statistics.totals import Totals
from fastbandit.kernels.trials import NO_ARM
from fastbandit.protocol.limits import STATUSES, Limits
from fastbandit.protocol.rounds import Answer, FlatRequest, Sweep
from fastbandit.protocol.sets import ArmSets

NO_ARMS, NO_MEANS = np.empty(0, dtype=np.int64), np.empty(0)


class Player:
    """Replays an experiment's rounds through its algorithm, to find the next request or result."""

    def __init__(self, algorithm: Algorithm, settings: Settings, rounds_played: int = 0) -> None:
        procedure = prepared(algorithm, settings.n, settings.rewards)
        assert isinstance(procedure, RoundProcedure)  # Compiled loops need simulated arms.
        goal, delta = procedure.goal, chance_or_none(getattr(algorithm, "delta", None))
        line = goal.question if isinstance(goal.question, Line) else None
        self.spec = AlgorithmSpec(
            k=goal.k, epsilon=float(goal.question.epsilon), delta=delta, line=line,
            guarantee=goal.guarantee, opaque=procedure.opaque, certificate=procedure.certificate,
            takes_any_pulls=procedure.certificate.takes_any_pulls and not settings.rewards.items,
        )  # fmt: skip
        self.settings, self.rounds = settings, 0
        self._last_record = self._rounds_skipped = 0
        self._withdrawn = np.zeros(settings.n, dtype=bool)
        self._of_this_round: dict[str, dict[str, Array]] = {}
        """The stored arrays that have been read for the round being replayed, by kind of record."""
        trial = vars(single_batch(settings.n, settings.rewards, settings.seed))
        self._procedure = procedure
        self._batch = LiveBatch(**trial, rounds_played=rounds_played, earlier=settings.earlier)
        self._start()

    def _start(self, **changes: Any) -> None:
        """Restart the algorithm from round 1, with `changes` to what it is told of the trial."""
        self._runner = LiveRunner(self._procedure, replace(self._batch, **changes), Limits())
        self._asked = self._next_request()
        """The algorithm's current request for pulls, or None once the algorithm has finished."""

    def _next_request(self) -> FlatRequest | None:
        while self._runner.request is not None:
            asked = FlatRequest(self._runner.request)
            if asked.arms.size or self.spec.takes_any_pulls:
                return asked
            self._runner.answer(asked.answers(np.empty(0)))
        return None

    def catch_up(self, state: ExperimentState) -> int | None:
        """Replay newly stored rounds. Return the first whose request no longer matches, or None."""
        for id, about, arrays in state.store.records(after=self._last_record):
            kind, self._last_record = about["kind"], id
            self._of_this_round[kind] = arrays
            if kind == "withdrawal":
                self._withdrawn[arrays["arms"]] = True
            elif id < state.restart_record:
                self.rounds = self._rounds_skipped = self.rounds + (kind == "round")
                self._of_this_round = {}
            elif kind == "decision" and not self._asks_for(arrays):
                return self.rounds + 1
            elif kind == "round":
                assert self._asked is not None
                self._runner.answer(self._answers(self._asked))
                self.rounds, self._asked = self.rounds + 1, self._next_request()
                self._of_this_round = {}
        return None

    def _asks_for(self, stored: dict[str, Array]) -> bool:
        arms, pulls = (self._asked.arms, self._asked.pulls) if self._asked else (NO_ARMS, NO_ARMS)
        is_same = np.array_equal(arms, stored["arms"]) and np.array_equal(pulls, stored["pulls"])
        return is_same or self.spec.takes_any_pulls

    def _answers(self, asked: FlatRequest) -> list[Answer]:
        """Convert a finished round's stored results to the reward sums that the algorithm gets."""
        records, n = self._of_this_round, self.settings.n
        if self.spec.takes_any_pulls:
            parts = [ArmTotals.from_arrays(records["round"]).of_every_arm(n)]
            if "late" in records:
                late = ArmTotals.from_arrays(records["late"]).of_every_arm(n)
                parts = [parts[0].minus(late), late]
            return [self._answer_as_served(asked, part) for part in parts]
        sums = records.get("answer", records["round"])["sums"]
        sums, missing = sums - self.settings.rewards.offset * asked.pulls, np.isnan(sums)
        return asked.answers(sums, missing if missing.any() else None)

    def _answer_as_served(self, asked: FlatRequest, totals: Totals) -> Answer:
        """Package the pulls actually made, their sums and any withdrawals for the algorithm."""
        arms = np.flatnonzero((totals.pulls > 0) | self._withdrawn)
        pulls, sums = totals.take(arms)
        sweep = Sweep(ArmSets.shared(self.settings.n, arms.astype(np.int32), 1), pulls, by_arm=True)
        sums = sums - self.settings.rewards.offset * pulls
        return asked.seeded.answer(sweep, sums, self._withdrawn[arms])

    def decision(self) -> Decision:
        """Return the algorithm's best arms and its next request, after the replayed rounds."""
        runner, asked = self._runner, self._asked
        if asked is None:
            end, nobody = runner.outcomes(), np.zeros(self.settings.n, dtype=bool)
            spec = self.spec
            if (weak := end.weakened) is not None:
                epsilon = weak.epsilon if weak.epsilon < math.inf else spec.epsilon
                spec = spec._replace(epsilon=epsilon, guarantee=weak.guarantee)
            status, chosen = STATUSES[end.status_codes[0]], _unpadded(end.selected, end.estimates)
            return Decision(spec, status, NO_ARMS, NO_ARMS, *chosen, nobody)
        has_replayed = self.rounds > self._rounds_skipped
        best, estimates = _unpadded(*runner.best_so_far()) if has_replayed else (NO_ARMS, NO_MEANS)
        in_play, beaten = runner.in_play(), runner.share_beaten()
        return Decision(self.spec, None, asked.arms, asked.pulls, best, estimates, in_play, beaten)


def _unpadded(arms: Array, estimates: Array) -> tuple[Array, Array]:
    """Return one trial's chosen arms and their estimated means, without `NO_ARM` padding."""
    return arms[arms != NO_ARM], estimates[arms != NO_ARM]

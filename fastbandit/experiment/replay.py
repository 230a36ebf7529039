"""An experiment's algorithm, brought to where the closed rounds have taken it."""

from dataclasses import replace

import numpy as np

from fastbandit.algorithms.base import NO_GUARANTEE
from fastbandit.algorithms.batch import Limits
from fastbandit.arms.oracle import FlatRequest
from fastbandit.engine.drivers import single_batch
from fastbandit.engine.results import Result, RoundRecord, only_result
from fastbandit.engine.rounds import RoundRunner
from fastbandit.experiment.settings import Settings
from fastbandit.kernels.runtime.types import Counts, Floats


class Replay:
    """The state that is never stored, since replaying the rounds gives it again."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        batch = single_batch(settings.n, settings.scale, settings.seed)
        self.runner = RoundRunner(settings.algorithm, batch, Limits(), history=False)
        self.history: list[RoundRecord] = []
        self._forced = False
        self._ever_pulled = np.zeros(settings.n, dtype=bool)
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
        """Answer the open round. Sums are scaled to the pulls asked for; no pulls score lowest."""
        asked, scale = self.asked, self._settings.scale
        assert asked is not None
        least, most = asked.pulls * scale.low, asked.pulls * scale.high
        scaled = np.where(pulls > 0, sums * (asked.pulls / np.maximum(pulls, 1)), least)
        self.runner.answer(asked.answers(np.clip(scaled, least, most), scale))
        self._forced |= bool((pulls < asked.pulls).any())
        self._ever_pulled[asked.arms[pulls > 0]] = True
        self.history.append(RoundRecord(int(np.count_nonzero(pulls)), sum(pulls.tolist())))
        self.asked = self._next_round()

    def _next_round(self) -> FlatRequest | None:
        while self.runner.order is not None:
            asked = FlatRequest(self.runner.order)
            if asked.arms.size:
                return asked
            self.runner.answer(asked.answers(np.empty(0), self._settings.scale))
        return None

    def best(self) -> tuple[Counts, Floats]:
        """The best arms so far and their estimates: none, until the first round closes."""
        if self.asked is None:
            arms, estimates, *_ = self.runner.outcome()
        elif self.history:
            arms, estimates = self.runner.best_so_far()
        else:
            return np.empty(0, dtype=np.int64), np.empty(0)
        return arms[0].astype(np.int64), np.where(self._ever_pulled[arms[0]], estimates[0], np.nan)

    def result(self, names: tuple[str, ...] | None) -> Result:
        """The result at the end, counting the pulls that were really made."""
        result = only_result(self.runner.outcome(), names, self._settings.seed, self.guarantee)
        pulls = sum(record.pulls for record in self.history)
        return replace(result, estimates=self.best()[1], pulls=pulls, history=tuple(self.history))

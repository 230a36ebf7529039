"""An experiment's algorithm in play. Only going on to another round needs it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fastbandit.algorithms import catalogue
from fastbandit.contract.algorithm import Algorithm, checked_algorithm, prepared
from fastbandit.contract.procedures import RoundProcedure
from fastbandit.engine.drivers import single_batch
from fastbandit.engine.rounds import RoundRunner
from fastbandit.experiment.facts import Outcome, Settings, Terms
from fastbandit.experiment.items import ItemRound
from fastbandit.experiment.store import NOTHING, Store, Told
from fastbandit.kernels.runtime.types import Counts, Flags, Floats
from fastbandit.kernels.statistics.totals import Totals
from fastbandit.protocol.items import ItemAnswer, Shuffle
from fastbandit.protocol.limits import STATUSES, Limits
from fastbandit.protocol.rounds import Answer, FlatRequest, Sweep
from fastbandit.protocol.sets import ArmSets

NO_ARMS, NO_MEANS = np.empty(0, dtype=np.int64), np.empty(0)


class CannotGoOnError(ValueError):
    """The algorithm is missing, or is no longer the one that played the stored rounds."""

    def __init__(self, file: str, reason: str) -> None:
        super().__init__(
            f"{file} cannot go on: {reason}. All that it holds can still be read, and `stop` ends "
            "it with what the intervals can promise"
        )


def chance_or_none(delta: object) -> float | None:
    """A user's algorithm may mean something else by its delta."""
    return delta if isinstance(delta, float) and 0 < delta < 1 else None


def described(algorithm: Algorithm) -> dict[str, Any]:
    """An algorithm as the settings store it."""
    name, parameters = catalogue.name_of(algorithm), catalogue.parameters_of(algorithm)
    return {"name": name, "parameters": parameters, "revision": algorithm.revision}


def check_is_the_stored_one(given: object, settings: Settings, file: str) -> None:
    """Refuse an algorithm of another name, or with other parameters."""
    algorithm, stored = checked_algorithm(given), settings.algorithm
    parameters = catalogue.as_stored_beside(algorithm, stored["parameters"])
    if stored["name"] in catalogue.CATALOGUE:  # A default has the stored value, however retuned.
        unset = [name for name, value in parameters.items() if value is None]
        parameters |= {name: stored["parameters"].get(name) for name in unset}
    for key, value in {"name": catalogue.name_of(algorithm), "parameters": parameters}.items():
        if stored[key] != value:
            raise ValueError(
                f"{file} was made with the algorithm's {key} {stored[key]!r}, not {value!r}"
            )


def algorithm_for(settings: Settings, given: Algorithm | None) -> Algorithm | None:
    """The built-in algorithm that the settings name, or else the user's own if it is `given`."""
    name, parameters = settings.algorithm["name"], settings.algorithm["parameters"]
    return catalogue.build(name, parameters) if name in catalogue.CATALOGUE else given


class Player:
    """Hears each round, and says what comes of it."""

    def __init__(self, algorithm: Algorithm, settings: Settings, rounds_played: int = 0) -> None:
        self.settings, self.rounds, self._rounds_skipped = settings, 0, 0
        procedure = prepared(algorithm, settings.n, settings.rewards)
        assert isinstance(procedure, RoundProcedure)  # Real arms have no law for a loop.
        goal, delta = procedure.goal, chance_or_none(getattr(algorithm, "delta", None))
        self.terms = Terms(
            goal.k, float(goal.epsilon), delta, goal.guarantee,
            procedure.opaque, procedure.takes_any_pulls, procedure.certificate,
        )  # fmt: skip
        batch = single_batch(settings.n, settings.rewards, settings.seed)
        batch = replace(batch, is_live=True, rounds_played=rounds_played, earlier=settings.earlier)
        self._runner = RoundRunner(procedure, batch, Limits())
        items = settings.rewards.items
        self._shuffle = None if items is None else Shuffle(int(items), batch.streams)
        self._places: Counts | None = None
        self.asked = self._next_request()
        """None once the algorithm has ended."""

    def _next_request(self) -> FlatRequest | None:
        while self._runner.request is not None:
            asked = FlatRequest(self._runner.request)
            if asked.arms.size or self.terms.takes_any_pulls:
                if self._shuffle is not None:
                    self._places = self._shuffle.next_of_one(asked.pulls[0]).astype(np.int64)
                return asked
            self._runner.answer(asked.answers(np.empty(0)))
        return None

    def hear_answer(self, sums: Floats, pulls: Counts) -> None:
        """Close a round with a sum for so many pulls of each arm that was asked for, or NaN."""
        assert self.asked is not None
        missing, offset = np.isnan(sums), self.settings.rewards.offset
        sums = (sums - offset * pulls) * (self.asked.pulls / pulls)
        self._runner.answer(self.asked.answers(sums, missing if missing.any() else None))
        self.rounds, self.asked = self.rounds + 1, self._next_request()

    def hear_items(self, round: ItemRound, withdrawn: Flags) -> None:
        """Close a round in which every arm that is not withdrawn has all its rewards."""
        assert self.asked is not None
        table = round.rewards - self.settings.rewards.offset
        table[:, withdrawn[round.arms]] = np.nan
        self._runner.answer([ItemAnswer.of_one(self.asked.seeded, table)])
        self.rounds, self.asked = self.rounds + 1, self._next_request()

    def hear_any(self, told: Told, late: Told, withdrawn: Flags) -> None:
        """Close a round with whatever was pulled, and with word of every withdrawn arm.

        `late` is the part of `told` that belongs to earlier rounds.
        """
        n = self.settings.n
        parts = [told.of_every_arm(n)]
        if late.arms.size and self.terms.certificate == "pairwise":
            parts = [parts[0].minus(late.of_every_arm(n)), late.of_every_arm(n)]
        self._runner.answer([self._answer_of(part, withdrawn) for part in parts])
        self.rounds, self.asked = self.rounds + 1, self._next_request()

    def _answer_of(self, totals: Totals, withdrawn: Flags) -> Answer:
        assert self.asked is not None
        n, offset = self.settings.n, self.settings.rewards.offset
        arms = np.flatnonzero((totals.pulls > 0) | withdrawn)
        pulls, sums = totals.take(arms)
        sweep = Sweep(ArmSets.shared(n, arms.astype(np.int32), 1), pulls, by_arm=True)
        return self.asked.seeded.answer(sweep, sums - offset * pulls, withdrawn[arms])

    def replay(
        self, store: Store, same_pulls: bool = True, item_rounds: Sequence[ItemRound] = (),
        first_record: int = 0,
    ) -> int | None:  # fmt: skip
        """Hear the file's rounds. Return the first in which it asks for something else, if any.

        Without `same_pulls`, it need only ask for the same arms.
        """
        withdrawn, answer, request = np.zeros(self.settings.n, dtype=bool), None, {}
        late = NOTHING
        for id, about, arrays in store.records():
            if about["kind"] == "withdrawal":
                withdrawn[arrays["arms"]] = True
            elif id < first_record:
                self.rounds = self._rounds_skipped = self.rounds + (about["kind"] == "round")
            elif about["kind"] == "late":
                late = Told.from_arrays(arrays)
            elif about["kind"] == "answer":
                answer = arrays["sums"]
            elif about["kind"] == "outcome" and not self.terms.takes_any_pulls:
                request, asked = arrays, self.asked
                arms, pulls = (asked.arms, asked.pulls) if asked else (NO_ARMS, NO_ARMS)
                if not np.array_equal(arms, request["arms"]) or (
                    same_pulls and not np.array_equal(pulls, request["pulls"])
                ):
                    return self.rounds + 1
                if "places" in request and not np.array_equal(request["places"], self._places):  # type: ignore[arg-type]
                    return self.rounds + 1
            elif about["kind"] == "round" and item_rounds:
                self.hear_items(item_rounds[self.rounds], withdrawn)
            elif about["kind"] == "round" and self.terms.takes_any_pulls:
                self.hear_any(Told.from_arrays(arrays), late, withdrawn)
                late = NOTHING
            elif about["kind"] == "round":
                self.hear_answer(arrays["sums"] if answer is None else answer, request["pulls"])
                answer = None
        return None

    def outcome(self) -> Outcome:
        """What it has made of the rounds so far."""
        runner, nobody = self._runner, np.zeros(self.settings.n, dtype=bool)
        if self.asked is None:
            end = runner.outcomes()
            assert end.estimates is not None
            status, chosen = STATUSES[end.status_codes[0]], (end.selected[0], end.estimates[0])
            return Outcome(self.terms, status, NO_ARMS, NO_ARMS, *chosen, nobody)
        has_heard = self.rounds > self._rounds_skipped
        (best,), (estimates,) = runner.best_so_far() if has_heard else ([NO_ARMS], [NO_MEANS])
        request = self.asked.arms, self.asked.pulls
        return Outcome(
            self.terms,
            None,
            *request,
            best,
            estimates,
            runner.in_play(),
            runner.nearness(),
            self._places,
        )

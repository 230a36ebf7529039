"""Ask and tell."""

import os
import secrets
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from types import EllipsisType
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastbandit import checks
from fastbandit.algorithms.catalogue import name_of
from fastbandit.arms.item_oracle import NEEDS_BOUNDS, Score, Scorer
from fastbandit.arms.oracle import Pull, checked_sums
from fastbandit.contract.algorithm import Algorithm, prepared, resolved
from fastbandit.engine.results import Result
from fastbandit.experiment.facts import Settings
from fastbandit.experiment.intake.item_counting import hand_in_scored
from fastbandit.experiment.intake.item_tables import read_scored
from fastbandit.experiment.intake.result_tables import read_results
from fastbandit.experiment.items import ItemList, Scored
from fastbandit.experiment.ledger import Ledger
from fastbandit.experiment.player import described
from fastbandit.experiment.roster import Roster, check_names
from fastbandit.experiment.standing import OpenRequest, Progress
from fastbandit.experiment.store import MOST_ARMS, Told
from fastbandit.kernels.statistics.totals import Totals
from fastbandit.statistics.rewards import Binary, RewardModel, Unbounded, reward_model
from fastbandit.tables.columns import ColumnNames
from fastbandit.tables.table import ReadOptions
from fastbandit.version import __version__


class Experiment:
    """An algorithm that waits for real rewards. Make one with `create` or `open`.

    Every call is saved before it returns, and several processes may share the file.

    >>> import fastbandit as fb
    >>> world, means = np.random.default_rng(0), np.array([0.2, 0.7, 0.4])
    >>> algorithm = fb.Racing(epsilon=0.05, delta=0.1, rounds=3)
    >>> experiment = Experiment.create(None, algorithm, ["a", "b", "c"], rng=0)
    >>> while not experiment.done:
    ...     owed = experiment.ask()
    ...     sums = world.binomial(owed.pulls, means[owed.arms])
    ...     label = experiment.tell(round=owed.round, arms=owed.arms, pulls=owed.pulls, sums=sums)
    ...     experiment.advance()
    >>> experiment.result.names
    ('b',)
    """

    def __init__(self, ledger: Ledger) -> None:
        if not isinstance(ledger, Ledger):
            raise TypeError("make an experiment with Experiment.create or Experiment.open")
        self._ledger = ledger

    @classmethod
    def create(
        cls,
        path: str | os.PathLike[str] | None,
        algorithm: Algorithm,
        n_or_names: int | Iterable[object],
        *,
        rng: checks.Rng = None,
        bounds: tuple[float, float] | EllipsisType | None = ...,
        sd: ArrayLike | None = None,
        minimize: bool = False,
        earlier: tuple[Any, Any] | None = None,
        items: Any = None,
    ) -> Self:
        """Start an experiment.

        Args:
            path: A file that does not exist yet, or None to keep the experiment in memory.
            algorithm: Any round-based algorithm, or your own.
            n_or_names: The number of arms, or a distinct name for each.
            rng: Seeds the algorithm's own random choices.
            bounds: The least and the greatest reward of one pull. With neither this nor `sd`, each
                pull is a success or a failure. Rewards on `items` are from 0 to 1 by default.
            sd: In place of `bounds`, for normal or sub-Gaussian rewards: the standard deviation
                of one pull, as one number or one for each arm.
            minimize: Whether the lowest means are the best.
            earlier: For `PairwiseRacing` and `AnytimeRacing`: each arm's pulls and sum of rewards
                from before. They steer the pulls, and are never evidence.
            items: The items that all arms are to be scored on: distinct texts or whole numbers, or
                how many there are. Results are then told for each arm and item.
        """
        roster = Roster(*checks.count_and_names(n_or_names))
        sd = checks.in_order_of(roster.names, "sd", sd)
        listed = None if items is None else ItemList.checked(items)
        if listed and bounds is None:
            raise ValueError(NEEDS_BOUNDS)
        rewards = reward_model(
            roster.n,
            bounds=None if bounds is ... else bounds,
            sd=sd,
            minimize=minimize,
            items=listed.count if listed else None,
        )
        totals = None if earlier is None else _checked_earlier(earlier, roster, rewards)
        settings, algorithm = checked_settings(algorithm, roster, rewards, rng, totals, listed)
        return cls(Ledger.create(path, settings, roster.names, algorithm))

    @classmethod
    def open(cls, path: str | os.PathLike[str], *, algorithm: Algorithm | None = None) -> Self:
        """Open an experiment. Pass your own `algorithm` again if it is to `advance`."""
        return cls(Ledger.open(path, algorithm))

    @property
    def done(self) -> bool:
        """Whether the algorithm has ended, or has been stopped."""
        with self._ledger.facts() as facts:
            return facts.done

    @property
    def result(self) -> Result | None:
        """The result, or None until the experiment is done."""
        with self._ledger.facts() as facts:
            return self._ledger.standing().result() if facts.done else None

    def ask(self) -> OpenRequest:
        """List the pulls that the open round still needs. Asking changes nothing."""
        return self._ledger.ask()

    def tell(
        self,
        table: Any = None,
        /,
        *,
        round: int | None = None,
        arms: Any = None,
        pulls: Any = None,
        sums: Any = None,
        label: str | None = None,
        bounds: tuple[float, float] | None = None,
        name_column: str | None = None,
        successes_column: str | None = None,
        pulls_column: str | None = None,
        reward_column: str | None = None,
        item_column: str | None = None,
        where: Mapping[str, object] | None = None,
        blank_is_zero: bool = False,
        skip_blank: bool = False,
    ) -> str:
        """Record results for the open round, or any part of it: all of them, or on an error none.

        Args:
            table: A DataFrame in place of `arms`, `pulls` and `sums`. It has the arms' names, and
                either pulls and sums or a reward for each pull, in columns that say so.
                With `items` it has a name, an item and a reward in each row. A pair that was told
                before changes nothing, and one that no round has asked for is left out.
            round: The round that they belong to. A table goes to its own, or else to the open one.
            arms: Indices, or names.
            pulls: How often each was pulled. More than was asked for is fine, provided that the
                count did not depend on the rewards. `AnytimeRacing` and `PairwiseRacing` take any.
            sums: The sum of each one's rewards. A dict or a pandas Series, here or as `pulls`, is
                matched to the arms by its labels.
            label: Makes a retry safe: told again with the same content, it changes nothing.
                Without one, a repeat of a batch that paid all that its arms owed is refused.
            bounds: The range of one pull's reward, for an experiment that was created without.
            name_column: This and the keywords below say how to read `table`, as in `read_arms`.
            successes_column: The summed rewards.
            pulls_column: The pulls.
            reward_column: The reward of each pull.
            item_column: The item of each reward.
            where: The values of the rows that count.
            blank_is_zero: A missing number means 0.
            skip_blank: A missing number means that there is no result.

        Returns:
            The batch's label, which is made up if none was given. It is empty if a table of items
            has nothing new.
        """
        ledger, rewards = self._ledger, self._ledger.rewards_with(bounds)
        given = [column is not None for column in (arms, pulls, sums)]
        if table is None and round is not None and all(given):
            told = ledger.roster.batch(arms, pulls, sums, rewards)
            with ledger.facts(write=True):
                ledger.declare(rewards)
                return ledger.tell(round, told, label)
        if table is None or any(given) or isinstance(table, str | os.PathLike):
            raise TypeError("tell needs round, arms, pulls and sums, or else a DataFrame")
        columns = ColumnNames(name_column, None, successes_column, pulls_column, reward_column)
        options = ReadOptions(where, None, blank_is_zero, skip_blank)
        if ledger.items is not None:
            scored = read_scored(table, ledger, columns, item_column, options)
            return "".join(hand_in_scored(ledger, scored, round, label).labels) or label or ""
        results = read_results(table, ledger.roster, rewards, columns, options)
        results.refuse_running_totals("tell only what each arm has gained since it was last told")
        with ledger.facts(write=True):
            ledger.declare(rewards)
            return results.tell(ledger, results.round_for(ledger, round, label), label)

    def retract(self, label: str) -> None:
        """Take back a batch of the open round. Its label can then be used again."""
        self._ledger.retract(label)

    def advance(self, *, force: bool = False, round: int | None = None) -> None:
        """Close the open round, and let the algorithm decide on the next.

        Args:
            force: Go on though pulls are owed, at the cost of the guarantee. An arm with too few
                pulls keeps its mean, and one with none drops out. Some algorithms need no force.
            round: The round to close. If it is closed already, nothing changes: a retry is safe.
        """
        self._ledger.advance(checks.flag("force", force), round)

    def withdraw(self, arms: Any) -> None:
        """Never ask for or choose these arms again. Give names or indices.

        Unless the algorithm is `AnytimeRacing`, the decision must not depend on the rewards.
        """
        self._ledger.withdraw(
            self._ledger.roster.indices([arms] if np.isscalar(arms) else arms).astype(np.int64)
        )

    def stop(self) -> Result:
        """End the experiment now. The result promises `Progress.certified_epsilon`."""
        with self._ledger.facts(write=True):
            self._ledger.stop()
            return self._ledger.standing().result()

    def run(
        self, pull: Pull | Score, *, executor: Executor | None = None,
        bounds: tuple[float, float] | None = None,
    ) -> Result:  # fmt: skip
        """Ask, call `pull` and tell, until the experiment is done. It may be killed and run again.

        Args:
            pull: As for `Oracle`: given arrays of arm indices and of pull counts, it returns each
                arm's sum of rewards. If a run is killed inside it, those pulls are asked for again.
                With `items`, it is `ItemOracle`'s `score`, and each call is saved as it returns.
            executor: With `items`, it scores several arms at once.
            bounds: As for `tell`. Sums that were refused for want of them are then counted.
        """
        scorer = None
        if self._ledger.items is not None:
            scorer = Scorer.checked(pull, executor, self._ledger.settings.rewards)
        elif not callable(pull):
            raise TypeError(f"pull must be a function of (arms, pulls), got {pull!r:.80}")
        elif executor is not None:
            raise ValueError("an executor is for an experiment with items")
        if bounds is not None and not self.done:
            self._declare_and_count_the_refused(self._ledger.rewards_with(bounds))
        with self._ledger.facts() as facts:
            if not facts.done:
                self._ledger.player(facts)  # If it cannot go on, no pull is wasted.
        while (result := self.result) is None:
            owed = self.ask()
            if scorer is not None:
                self._score(scorer)
            elif owed.arms.size:
                self._tell_or_keep(owed, pull(np.array(owed.arms), owed.pulls.copy()))
            self.advance(round=owed.round)
        return result

    def _tell_or_keep(self, owed: OpenRequest, sums: Any) -> None:
        """Sums that are not binary are refused. They have been paid for, so they are kept."""
        ledger = self._ledger
        if not isinstance(ledger.settings.rewards, Binary):
            self.tell(round=owed.round, arms=owed.arms, pulls=owed.pulls, sums=sums)
            return
        told = ledger.roster.batch(owed.arms, owed.pulls, sums, Unbounded())
        try:
            told = ledger.roster.merged(told.arms, *told.totals, ledger.settings.rewards)
        except ValueError as error:
            with ledger.facts(write=True):
                batches = ledger.store.batches_ever()
                ledger.store.add_record("refused batch", told.arrays(), after_batch=batches)
            raise ValueError(f"{error}. These sums are kept for run(pull, bounds=...)") from None
        ledger.tell(owed.round, told, None)

    def _declare_and_count_the_refused(self, rewards: RewardModel) -> None:
        ledger = self._ledger
        with ledger.facts(write=True) as facts:
            ledger.declare(rewards)
            if facts.refused and facts.refused.about["after_batch"] == ledger.store.batches_ever():
                arms, totals = Told.from_arrays(facts.refused.arrays)
                ledger.tell(facts.round, ledger.roster.merged(arms, *totals, rewards), None)

    def _score(self, scorer: Scorer) -> None:
        ledger = self._ledger
        assert ledger.items is not None
        with ledger.facts() as facts:
            arms, places = facts.outcome.arms[facts.owed() > 0], facts.owed_places()
        names = ledger.roster.names_of(arms) or arms.tolist()
        calls = list(zip(names, map(ledger.items.at, places), strict=True))
        for at, rewards in scorer.results(calls):
            hand_in_scored(
                ledger, Scored(np.full(rewards.size, arms[at]), places[at], rewards), None, None
            )

    def progress(self) -> Progress:
        """Where the experiment stands."""
        with self._ledger.facts():
            return self._ledger.standing().progress()

    def __repr__(self) -> str:
        settings = self._ledger.settings
        return f"<Experiment: {settings.algorithm['name']} on {settings.n:,} arms>"


def checked_settings(
    algorithm: Algorithm, roster: Roster, rewards: RewardModel, rng: checks.Rng,
    earlier: Totals | None, items: ItemList | None,
) -> tuple[Settings, Algorithm]:  # fmt: skip
    """The settings of a new experiment, and its algorithm with all defaults spelled out."""
    checks.whole("the number of arms in an experiment", roster.n, 1, MOST_ARMS)
    if roster.names:
        check_names(roster.names)
    procedure = prepared(algorithm, roster.n, rewards)
    if procedure.goal.never_stops:
        raise TypeError(procedure.goal.never_stops)
    takes_any_pulls = getattr(procedure, "takes_any_pulls", False)
    if earlier is not None and items is not None:
        raise ValueError("an experiment with items takes no earlier data")
    if earlier is not None and algorithm.k < roster.n and not takes_any_pulls:
        raise ValueError(
            f"only AnytimeRacing and PairwiseRacing can use earlier data, not {name_of(algorithm)}"
        )
    algorithm, token = resolved(algorithm, roster.n, rewards), secrets.token_hex(8)
    made_by = f"fastbandit {__version__}"
    stored = described(algorithm), roster.n, rewards, checks.seed(rng), earlier, token, made_by
    return Settings(*stored, items.labels if items else None), algorithm


def _checked_earlier(earlier: Any, roster: Roster, rewards: RewardModel) -> Totals:
    if not isinstance(earlier, tuple | list) or len(earlier) != 2:
        raise TypeError(f"earlier must be a pair (pulls, sums), got {earlier!r:.80}")
    everyone = np.arange(roster.n)
    pulls, sums = (checks.aligned("earlier", column, everyone, roster.names) for column in earlier)
    counts = checks.pull_counts(pulls, roster.n, checks.MOST_PULLS_OF_AN_ARM)
    return Totals(counts, checked_sums(sums, counts, rewards, roster.call))

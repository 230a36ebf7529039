"""Arms that a user's function scores on shared items."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import Any, ClassVar

import numpy as np

from fastbandit import checks
from fastbandit.arms.base import Arms
from fastbandit.arms.item_list import OracleItems
from fastbandit.arms.known_scores import KnownScores, Scored, read_known
from fastbandit.arms.scoring import GIVE_BOUNDS, Call, Score, Scorer, ScoringRound
from fastbandit.arms.source import PlayedRun, Resources, ScoreTable, Source
from fastbandit.kernels.runtime.types import Array, Counts, Words
from fastbandit.protocol.items import ENDLESS, ItemAnswer, Seeds, Shuffle, items_asked
from fastbandit.protocol.rounds import Answer, SeededRequest
from fastbandit.statistics.gaps import Observed
from fastbandit.statistics.rewards import Unbounded, reward_model

NEEDS_BOUNDS = f"a finite set of items needs bounds, and None declares none. {GIVE_BOUNDS}"


class ItemOracle(Arms):
    """Real arms that a function scores on shared items, such as questions, test cases or seeds.

    `run` shuffles the items, and never scores an arm twice on one.

    Args:
        names: A distinct name for each arm, or the number of arms.
        score: Given an arm's name and some items, returns a reward for each item: in order, or
            in a dict or a pandas Series that is labelled with the items. The name is the object
            in `names`, or an index. None or NaN marks one item as failed. `score` may be a
            coroutine function. `run` raises any exception that `score` raises.
        items: Any sequence. `score` gets a slice of an array or a pandas object in the same type,
            and other items as a list. None gives endless seeds: distinct integers below 2^31.
            In tables of scores, an item is known by its content, and never by its position.
        bounds: The least and the greatest reward. None, with endless items only, is for rewards
            with no known range. The guarantee then says what it assumes.
        executor: Makes several calls at once, such as a `ThreadPoolExecutor` or a Dask client.
        known: Scores that exist already, as a table of name, item and reward, such as an earlier
            result's `scores`. Each replaces a call of `score` when the run needs that pair.
        chunk: The most items in one call of `score`.
        retries: How often an item that failed is asked for again.
        failed: The reward for an item that fails in every retry. Without `failed`, such an item
            makes the run raise ValueError. The result counts these rewards for each arm.

    >>> import fastbandit as fb
    >>> def score(rule, numbers):
    ...     return [(number % 7 == 0) == (number % rule == 0) for number in numbers]
    >>> rules = ItemOracle([3, 7, 14], score, items=range(10_000))
    >>> fb.run(fb.PairwiseRacing(epsilon=0, delta=0.05), rules, rng=0).names
    ('7',)
    """

    _simulated: ClassVar[bool] = False

    def __init__(
        self,
        names: int | Iterable[object],
        score: Score,
        items: Any = None,
        bounds: tuple[float, float] | None = (0, 1),
        executor: Executor | None = None,
        *,
        known: Any = None,
        chunk: int | None = None,
        retries: int = 0,
        failed: float | None = None,
    ) -> None:
        names = list(names) if isinstance(names, Iterator) else names
        n, self._names = checks.count_and_names(names)
        self._called: Sequence[object] = list(names) if isinstance(names, Iterable) else range(n)
        self._items = OracleItems(items)
        if bounds is None and items is not None:
            raise ValueError(NEEDS_BOUNDS)
        count = ENDLESS if items is None else self._items.count
        rewards = Unbounded() if bounds is None else reward_model(n, bounds=bounds, items=count)
        self._rewards = rewards
        self._scorer = Scorer(score, self._rewards, executor, chunk, retries, failed)
        self._known = Scored.joined([])
        if known is not None:
            called = self._names or [*map(str, range(n))]
            self._known = read_known(known, called, self._items, self._rewards)
        self._returned: list[Scored] = []

    def __len__(self) -> int:
        return len(self._called)

    @property
    def scores(self) -> dict[str, Array]:
        """All the arms' scores on items so far: those given in advance, and those of every run.

        This is a dict of the columns name, item, reward and failed. Pass it as `known` to reuse the
        scores. If an arm was scored twice on an item, the later reward is given.
        """
        latest = Scored.joined([self._known, *self._returned]).latest()
        return latest.table(self._names, self._items)

    def _source(self, streams: Words, resources: Resources) -> Source:  # noqa: ARG002
        is_endless = self._rewards.items == ENDLESS
        order = Seeds(streams) if is_endless else Shuffle(self._items.count, streams)
        return _ScoringSource(
            self._scorer, self._called, self._items, order, self._known, self._returned
        )


class _ScoringSource(Source):
    def __init__(
        self, scorer: Scorer, called: Sequence[object], items: OracleItems, order: Seeds | Shuffle,
        known: Scored, returned: list[Scored],
    ) -> None:  # fmt: skip
        self._scorer, self._items, self._order, self._returned = scorer, items, order, returned
        self._known = KnownScores()
        self._known.add(known)
        self._called, self._places = called, [np.empty(0, dtype=np.int64)]

    def answer(self, request: SeededRequest) -> list[Answer]:
        arms = np.sort(request.sweeps[0].arms.column)
        places = self._order.next_of_one(items_asked(request)[0]).astype(np.int64)
        self._places.append(places)
        lacks = np.isnan(self._known.look_up(arms[:, None], places))
        calls = (Call(arm, places[own]) for arm, own in zip(arms.tolist(), lacks, strict=True))
        try:
            ScoringRound(self._scorer, self._called, self._items.for_score, self._keep).make(calls)
        except BaseException as error:
            error.add_note("The ItemOracle's `scores` has all scores so far. Pass it as known=.")
            raise
        table = self._known.look_up(arms[:, None], places).T - self._scorer.rewards.offset
        return [ItemAnswer.of_one(request, table)]

    def _keep(self, scored: Scored) -> tuple[()]:
        self._returned.append(scored)
        self._known.add(scored.take(np.isnan(self._known.look_up(*scored[:2]))))
        return ()

    def observed(self, run: PlayedRun) -> Observed:
        return run.on_items(self._known.starts(len(self._called), np.concatenate(self._places)))

    def failed(self, run: PlayedRun) -> Counts:
        assert run.pulls is not None
        return self._known.failures(run.pulls, np.concatenate(self._places))

    def scores(self, run: PlayedRun) -> ScoreTable:
        return partial(self._known.all().table, run.names, self._items)

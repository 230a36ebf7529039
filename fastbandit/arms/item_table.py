"""Arms whose rewards on a finite set of shared items are all known."""

import reprlib
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fastbandit import checks
from fastbandit.arms.item_list import ItemNames
from fastbandit.arms.known import KnownArms
from fastbandit.arms.known_scores import Scored
from fastbandit.arms.source import PlayedRun, Resources, ScoreTable, Source
from fastbandit.kernels.runtime.types import Array, Floats, Words
from fastbandit.kernels.sampling.item_rewards import ItemRewards
from fastbandit.protocol.items import MOST_ITEMS, ItemAnswer, Shuffle, items_asked
from fastbandit.protocol.rounds import Answer, SeededRequest
from fastbandit.statistics.gaps import Observed
from fastbandit.statistics.rewards import LARGEST_REWARD, UNIT_INTERVAL, Bounded, arguments_of
from fastbandit.tables.paired import read_wide_items
from fastbandit.tables.table import ReadOptions
from fastbandit.tables.wide import open_wide

_CELLS_AT_A_TIME = 1 << 20


class ItemTable(KnownArms):
    """Simulated arms that replay a table of every arm's reward on every shared item.

    Each trial shuffles the items anew. A missing reward, or one outside `bounds`, is a ValueError.

    Args:
        scores: A row for each item and a column for each arm, as an array or a DataFrame. It is
            copied. A DataFrame is read as `read_arms` reads it, so a column of ids is no arm.
        names: A distinct name for each column, which makes every one an arm.
        bounds: The least and the greatest reward that the algorithm is told to expect. By default
            0 and 1, or the table's extremes if it goes beyond those.

    >>> import fastbandit as fb
    >>> answers = np.random.default_rng(0).random((5000, 3)) < [0.6, 0.8, 0.5]
    >>> table = ItemTable(answers, names=["a", "b", "c"])
    >>> result = fb.run(fb.PairwiseRacing(epsilon=0, delta=0.05), table, rng=0)
    >>> result.names, result.pulls < answers.size / 10
    (('b',), True)
    """

    _rewards: Bounded

    def __init__(
        self,
        scores: Any,
        names: Iterable[object] | None = None,
        *,
        bounds: tuple[float, float] | None = None,
    ) -> None:
        if hasattr(scores, "columns"):
            scores, names = _read(scores, names, bounds is not None)
        given = checks.numeric("scores", scores, dimensions=2)
        items, n = given.shape
        checks.whole("the number of items", items, 1, MOST_ITEMS)
        checks.arm_count(n)
        self._names = None if names is None else checks.arm_names(names, n)
        self._rewards = self._checked_range(given, bounds)
        if given.min() < self._rewards.low or given.max() > self._rewards.high:
            given = given.astype(np.float64).clip(self._rewards.low, self._rewards.high)
        self._table = _compact_copy(given, self._rewards.offset)
        self._means = self._table.mean(axis=0, dtype=np.float64)[None]
        self._extra_entries, self._attributes = items, {"items": items}

    def _checked_range(self, scores: Array, bounds: object) -> Bounded:
        low, high = float(scores.min()), float(scores.max())
        if np.isnan(low):
            missing = np.isnan(scores)
            raise ValueError(
                f"every arm needs a reward on every item, but {missing.sum():,} cell(s) are "
                f"missing, such as {self._cell(missing)}. Drop those items, or fill the cells in"
            )
        if bounds is None:
            checks.reals("the extremes of scores", [low, high], -LARGEST_REWARD, LARGEST_REWARD)
            bounds = (min(low, 0), max(high, 1)) if low == high else (low, high)
            bounds = bounds if UNIT_INTERVAL.excludes(np.array([low, high])).any() else (0, 1)
        rewards = replace(Bounded.checked(bounds), items=len(scores))
        for outside in filter(rewards.excludes, (low, high)):
            raise ValueError(
                f"the reward of {self._cell(scores == outside)} is {outside:.15g}, outside "
                f"the bounds {rewards.low:.15g} and {rewards.high:.15g}; give wider bounds"
            )
        return rewards

    def _cell(self, marked: Array) -> str:
        item, arm = np.unravel_index(marked.argmax(), marked.shape)
        return f"arm {self._names[arm] if self._names else int(arm)!r} in row {item}"

    def _source(self, streams: Words, resources: Resources) -> Source:  # noqa: ARG002
        return _TableSource(self._table, self._means, Shuffle(len(self._table), streams))

    def _identity(self) -> list[Any]:
        return ["item table", str(len(self)), self._table, repr(arguments_of(self._rewards))]

    def __repr__(self) -> str:
        named = f" {reprlib.repr(self._names)}" if self._names else ""
        return f"<ItemTable: {len(self):,} arms{named} on {len(self._table):,} items>"


def _read(
    frame: Any, names: Iterable[object] | None, bounded: bool
) -> tuple[Floats, Iterable[object] | None]:
    """Return a data frame's rewards, with NaN for missing ones, and the names of its arms."""
    finds_arms = names is None and type(frame.columns).__name__ != "RangeIndex"
    options = ReadOptions(arm_columns=None if finds_arms else [*map(str, frame.columns)])
    cells = read_wide_items(open_wide(frame, options), bounded)
    return np.where(cells.present, cells.rewards, np.nan), cells.names if finds_arms else names


def _compact_copy(scores: Array, offset: float) -> Array:
    """Copy a table of rewards less `offset`, as bytes if that is exact, and else as doubles."""
    parts = np.array_split(scores, -(-scores.size // _CELLS_AT_A_TIME))
    are_bytes = (np.array_equal(part, np.clip(part, 0, 255.0).astype(np.uint8)) for part in parts)
    if not offset and all(are_bytes):
        return np.array(scores, np.uint8, order="C")
    return np.subtract(scores, offset, dtype=np.float64, order="C")


class _TableSource(Source):
    def __init__(self, table: Array, means: Floats, shuffle: Shuffle) -> None:
        self._table, self.means, self._shuffle = table, means, shuffle

    def answer(self, request: SeededRequest) -> list[Answer]:
        arms, (starts, stops) = request.sweeps[0].arms, self._shuffle.next(items_asked(request))
        rows = self._shuffle.order
        rewards = ItemRewards(self._table, rows, starts, stops, arms.offsets, arms.column)
        return [ItemAnswer(request, rewards)]

    def _scored(self, run: PlayedRun) -> Scored:
        assert run.pulls is not None
        arms = np.arange(run.pulls.size).repeat(run.pulls)
        places = np.concatenate([self._shuffle.order[0, :count] for count in run.pulls.tolist()])
        return Scored.of(arms, places, self._table[places, arms] + run.rewards.offset)

    def observed(self, run: PlayedRun) -> Observed:
        assert run.pulls is not None
        return run.on_items(np.split(self._scored(run).rewards, np.cumsum(run.pulls)[:-1]))

    def scores(self, run: PlayedRun) -> ScoreTable:
        return partial(self._scored(run).table, run.names, ItemNames(len(self._table), None))

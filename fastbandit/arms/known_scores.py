"""Stores the rewards of arms on shared items, and looks them up by arm and item."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastbandit.arms.item_list import ItemNames
from fastbandit.kernels.runtime.types import Array, Counts, Flags, Floats
from fastbandit.statistics.rewards import RewardModel
from fastbandit.tables.columns import NAMES_OF_ARMS
from fastbandit.tables.numbers import Kind
from fastbandit.tables.paired import ITEM_NAMES
from fastbandit.tables.table import ReadOptions, Table, cell_value

_PLACE_BITS = 31
_REWARD_NAMES = ["reward", "rewards", "score"]


class Scored(NamedTuple):
    """Parallel arrays of scores: each entry has an arm, an item's position, and the reward."""

    arms: Counts
    places: Counts
    rewards: Floats
    failed: Flags
    """A mask of the rewards that are substitutes, as the user's function failed on the item."""

    @staticmethod
    def of(arms: Array, places: Array, rewards: Floats, failed: Array | None = None) -> "Scored":
        """Make a `Scored` from arrays of any numeric type. By default no score is `failed`."""
        flags = np.zeros(rewards.size, bool) if failed is None else failed.astype(bool)
        return Scored(np.asarray(arms, np.int64), np.asarray(places, np.int64), rewards, flags)

    @staticmethod
    def joined(parts: Sequence["Scored"]) -> "Scored":
        """Concatenate several `Scored` records, in their order, into one."""
        nothing = Scored.of(*np.empty((3, 0)))
        return Scored(*map(np.concatenate, zip(nothing, *parts, strict=True)))

    def take(self, rows: Flags | Counts) -> "Scored":
        """Return only the scores that a mask or an array of indices selects."""
        return Scored._make(column[rows] for column in self)

    def latest(self) -> "Scored":
        """Keep the last reward of each (arm, item) pair, preferring real rewards to failed ones."""
        preferred = self.take(np.lexsort((-np.arange(self.arms.size), self.failed)))
        return preferred.take(np.unique(_keys(*preferred[:2]), return_index=True)[1])

    def once_each(self, table: Table, reward_at: int, rows: Counts) -> "Scored":
        """Drop repeats of (arm, item) pairs read from `table`, or raise if their rewards differ."""
        _, firsts, pairs = np.unique(_keys(*self[:2]), return_index=True, return_inverse=True)
        if (differs := self.rewards != self.rewards[firsts][pairs]).any():
            first = rows[firsts[pairs[differs.argmax()]]]
            problem = f"this arm has another reward on this item on {table.place(first)}"
            raise table.error(rows[differs.argmax()], reward_at, problem)
        return self.take(firsts)

    def means_of_repeats(self) -> "Scored":
        """Return each (arm, item) pair once, with the mean of that pair's rewards."""
        _, firsts, pairs = np.unique(_keys(*self[:2]), return_index=True, return_inverse=True)
        means = np.bincount(pairs, self.rewards) / np.bincount(pairs)
        return self.take(firsts)._replace(rewards=means, failed=np.bincount(pairs, self.failed) > 0)

    def table(self, names: tuple[str, ...] | None, items: ItemNames) -> dict[str, Array]:
        """Return the scores as a dict of the columns name, item, reward and failed, for users."""
        places, entries = np.unique(self.places, return_inverse=True)
        labels = items.at(places)
        are_numbers = all(isinstance(label, int) and abs(label) < 2**63 for label in labels)
        return {
            "name": self.arms if names is None else np.array(names, dtype=object)[self.arms],
            "item": np.array(labels, dtype=np.int64 if are_numbers else object)[entries],
            "reward": self.rewards,
            "failed": self.failed,
        }


def _keys(arms: Any, places: Any) -> Counts:
    keys: Counts = np.left_shift(arms, _PLACE_BITS, dtype=np.int64) | places
    return keys


class KnownScores:
    """A set of rewards that can be looked up by arm and by item position.

    The rewards are kept in sorted arrays, each under half as long as the last, so adding is fast.
    """

    def __init__(self) -> None:
        self._runs: list[tuple[Array, ...]] = []
        """Sorted blocks of scores, each with its (arm, item) keys, rewards and failure flags."""

    def add(self, scored: Scored) -> None:
        """Store the scores of new (arm, item) pairs. If this is interrupted, none is stored."""
        run, kept = [_keys(*scored[:2]), scored.rewards, scored.failed], len(self._runs)
        while kept and self._runs[kept - 1][0].size < 2 * run[0].size:
            kept -= 1
            run = [*map(np.append, self._runs[kept], run)]
        order = np.argsort(run[0], kind="stable")
        self._runs[kept:] = [tuple(column[order] for column in run)] if order.size else []

    def remove(self, scored: Scored) -> None:
        """Delete the stored scores of the (arm, item) pairs in `scored`."""
        known, self._runs = self.all(), []
        self.add(known.take(~np.isin(_keys(*known[:2]), _keys(*scored[:2]))))

    def look_up(self, arms: Any, places: Array) -> Floats:
        """Return each pair's stored reward, or NaN. A column of `arms` gives a row for each arm."""
        asked = _keys(arms, places)
        order = np.argsort(places if asked.ndim > 1 else asked)  # A search in order is faster.
        wanted, found = asked.take(order, axis=-1), np.full(asked.shape, np.nan)
        for keys, rewards, _ in self._runs:
            at = np.searchsorted(keys[:-1], wanted)
            np.copyto(found, rewards[at], where=keys[at] == wanted)
        as_asked = np.empty_like(found)
        as_asked[..., order] = found
        return as_asked

    def all(self, only_failed: bool = False) -> Scored:
        """Return the stored scores, with their arms and their items' positions."""
        parts, mask = [], (1 << _PLACE_BITS) - 1
        for run in self._runs:
            keys, rewards, failed = (column[run[2]] for column in run) if only_failed else run
            parts.append(Scored(keys >> _PLACE_BITS, keys & mask, rewards, failed))
        return Scored.joined(parts)

    def counts(self, n: int) -> Counts:
        """Return the number of stored scores of each of `n` arms."""
        starts = _keys(np.arange(n + 1), 0)
        in_runs = (np.diff(np.searchsorted(keys, starts)) for keys, _, _ in self._runs)
        return sum(in_runs, np.zeros(n, dtype=np.int64))

    def failures(self, pulls: Counts, order: Array) -> Counts:
        """Count each arm's failed scores among its first `pulls` items in the item `order`."""
        failed, turns = self.all(only_failed=True), order.argsort()
        failed = failed.take(np.isin(failed.places, order))
        is_used = turns[np.searchsorted(order[turns], failed.places)] < pulls[failed.arms]
        return np.bincount(failed.arms[is_used], minlength=pulls.size)

    def starts(self, n: int, order: Array) -> list[Floats]:
        """List each arm's rewards on the items in `order`, up to its first unscored item."""
        found = (self.look_up(arm, order[:count]) for arm, count in enumerate(self.counts(n)))
        return [own[: np.append(np.isnan(own), True).argmax()] for own in found]


def read_failed(table: Table) -> Flags:
    """Return a mask of a table's rows that are true in its column "failed", if it has one."""
    if (at := table.like(["failed"])) is None:
        return np.zeros(len(table), dtype=bool)
    return table.columns[at].mapped(lambda text: cell_value(text) in {"true", "1"})


def read_known(source: Any, names: Sequence[str], items: ItemNames, rewards: RewardModel) -> Scored:
    """Read a user's table of existing scores, without rows of other arms or items, or blanks."""
    if isinstance(source, dict) and source and not any(map(len, source.values())):
        return Scored.joined([])
    table = Table(source, ReadOptions(), [*NAMES_OF_ARMS, *ITEM_NAMES, *_REWARD_NAMES])
    name_at, item_at, reward_at = map(table.like, (NAMES_OF_ARMS, ITEM_NAMES, _REWARD_NAMES))
    if name_at is None or item_at is None or reward_at is None:
        raise ValueError(f"known needs the columns name, item and reward, but {table.listing()}")
    index_of = {name: arm for arm, name in enumerate(names)}
    arms = table.columns[name_at].mapped(lambda text: index_of.get(text, -1), np.int64)
    places = table.columns[item_at].mapped(items.place_of, np.int64)
    if not (is_ours := (arms >= 0) & (places >= 0)).any():
        raise ValueError(
            f"no row of known has one of these arms and items. Its names are "
            f"{table.values_in(name_at)}, and its items {table.values_in(item_at)}; the first item "
            f"here is called {items.at(np.zeros(1, dtype=np.int64))[0]!r:.100}. An item that is "
            "no text or whole number is known by its whole content, or by a named pandas index"
        )
    is_ours &= ~table.columns[reward_at].missing
    rows, values = np.flatnonzero(is_ours), table.numbers(reward_at, Kind.REAL, is_ours)[is_ours]
    if fault := rewards.impossible_sum(values, np.ones(values.size)):
        raise table.error(rows[fault[0]], reward_at, f"the reward {fault[1]}")
    values = rewards.clipped(values, np.ones(values.size))
    scored = Scored(arms[rows], places[rows], values, read_failed(table)[rows])
    return scored.once_each(table, reward_at, rows)

"""Recognises the rows of a file that was handed in before, in a file that is handed in now."""

import hashlib
from typing import NamedTuple

import numpy as np

from fastbandit.experiment.result_tables import ResultTable
from fastbandit.kernels.runtime.types import Array, Counts, Words

_MIXER = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio
_FEWEST_ROWS = 8  # Fewer rows of 0s and 1s may well come again by chance.
_MANY_ROWS = 30


def _mixed(hashes: Words, values: Array) -> Words:
    mixed: Words = (hashes ^ values.view(np.uint64)) * _MIXER
    mixed = (mixed ^ (mixed >> np.uint64(32))) * _MIXER
    return mixed ^ (mixed >> np.uint64(29))


def _hash_of(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.strip().encode(errors="replace")).digest()[:8])


def result_hashes(results: ResultTable) -> Words:
    """A hash of each row's arm, pulls, sum and round."""
    hashes = np.full(results.arms.size, _MIXER)
    for values in (results.arms, results.pulls, results.sums + 0.0, results.rounds):
        hashes = _mixed(hashes, values)
    return hashes


def context_hashes(results: ResultTable, columns: list[int]) -> Words:
    """A hash of each row's arm, and of its cells in other columns, such as a time or an id."""
    hashes = _mixed(np.full(results.arms.size, _MIXER), results.arms)
    for at in columns:
        hashes = _mixed(hashes, results.table.columns[at].mapped(_hash_of, np.uint64))
    return hashes


class Rows(NamedTuple):
    """A file's rows, as hashes."""

    results: Words
    contexts: Words
    identified: bool
    """Whether the context has a time or an id, and tells every row from all others."""
    row_is_a_pull: bool


class Match(NamedTuple):
    """Which rows of a new file are which rows of an old one."""

    new: Counts
    old: Counts
    doubt: str = ""
    """Why they may be other pulls all the same."""


def match(old: Rows, new: Rows, start: int, stop: int, batch_ends: set[int]) -> Match | None:
    """Find the old rows among the new ones from `start` to `stop`, which are not yet accounted for.

    The old file once ended at each of `batch_ends`.
    """
    before, now = _mixed(old.results, old.contexts), _mixed(new.results, new.contexts)[start:stop]
    size, everything = before.size, np.arange(before.size)
    for at in (0, now.size - size) if size <= now.size else ():
        if np.array_equal(now[at : at + size], before):
            sure = start + at == 0 or size >= _FEWEST_ROWS or old.identified
            return Match(start + at + everything, everything, "" if sure else "too few to be sure")
    if now.size == new.results.size < size:  # It may be an earlier state of the old file.
        for at in (0, size - now.size):
            sure = now.size >= _MANY_ROWS or old.identified or (at or now.size) in batch_ends
            if sure and np.array_equal(before[at : at + now.size], now):
                return Match(np.arange(now.size), at + np.arange(now.size))
    return _match_in_any_order(old, new, before, now, start)


def _match_in_any_order(
    old: Rows, new: Rows, before: Words, now: Words, start: int
) -> Match | None:
    own = slice(start, start + now.size)
    if old.identified and new.identified:
        _, here, there = np.intersect1d(new.contexts[own], old.contexts, True, return_indices=True)
        agree = now[here] == before[there]
        if agree.all():
            return Match(start + here, there) if here.size else None
        if agree.mean() > 0.9 or (agree.any() and not new.row_is_a_pull):
            return Match(start + here, there, "though some now have other numbers")
        return None
    if not _FEWEST_ROWS <= before.size <= now.size:
        return None
    distinct, firsts = np.unique(before, return_index=True)
    if (
        distinct.size == before.size
        and np.count_nonzero(found := np.isin(now, distinct)) == before.size
    ):
        here = np.flatnonzero(found)
        if np.unique(now[here]).size == before.size:  # Every row is back once, in another place.
            return Match(
                start + here, firsts[np.searchsorted(distinct, now[here])], "in another order"
            )
    everything = np.arange(before.size)
    if before.size >= _MANY_ROWS and np.unique(old.results).size > 2:
        for at in (start, start + now.size - before.size) if now.size > before.size else ():
            if np.array_equal(new.results[at : at + before.size], old.results):
                return Match(at + everything, everything, "though another column has changed")
    return None

"""Finds each lane's highest arms, by a pass over all of them."""

import math
from collections.abc import Iterator

import numpy as np

from fastbandit.kernels.runtime.bits import bit_after, bit_count
from fastbandit.kernels.runtime.compiler import inline
from fastbandit.kernels.runtime.intrinsics import block_of, interleave, row_of_wholes, row_slice
from fastbandit.kernels.runtime.types import Counts
from fastbandit.rules.engine import lanes as at
from fastbandit.rules.engine.lanes import ARMS_A_PASS, Lanes, place
from fastbandit.rules.engine.stages import Call, Stage, ask_for_each_trial, ask_rule
from fastbandit.rules.engine.ties import first_tie_word, tie_to_take

_ARMS_A_WORD = 64
_LANES_A_VECTOR_IS_WORTH = 12  # With a tie in fewer lanes than one in so many, they go one by one.


def find_leading(ranking: int, marked: int) -> Iterator[Call]:
    """Find the leader by mean or by index, and mark and list the first so many arms."""
    yield _pick_highest, ranking, 0
    if marked:
        yield _mark_leader, ranking, 0
    for rank in range(1, marked):
        yield _pick_highest, ranking, rank


def find_rival(rank: int, outside: int) -> Iterator[Call]:
    """Find the rival of the leader at this rank, `outside` the first k of a ranking, if any."""
    yield ask_for_each_trial, at.RIVAL_PHASE, 0
    if outside != at.NO_RANKING:
        yield _hide_rivals, outside, 0
    yield _pick_highest, at.BY_RIVAL_INDEX, rank


@Stage
def find_indices(lanes: Lanes, _a: int, _b: int) -> None:
    """Bring `INDICES` up to date."""
    indexed, active = lanes.counts[at.SETTINGS, at.INDEXED], lanes.counts[at.SETTINGS, at.ACTIVE]
    if indexed and not ask_rule(lanes, at.REFRESH_PHASE, 0, indexed):
        return
    if indexed < active:
        ask_rule(lanes, at.INDEX_PHASE, indexed, active)


@inline
def _draw_ties(lanes: Lanes, first_word: int, tied: Counts, skipped: Counts) -> None:
    counts, with_ties = lanes.counts, 0
    n, active = counts[at.SETTINGS, at.N], counts[at.SETTINGS, at.ACTIVE]
    for lane in range(active):
        with_ties += int(tied[lane] > 1)
        skipped[lane] = 0
    if with_ties * _LANES_A_VECTOR_IS_WORTH > active:
        for lane in range(active):
            index = first_word + counts[at.ROUND, lane] * n
            skipped[lane] = tie_to_take(counts[at.STREAM, lane], index, float(np.int32(tied[lane])))
            interleave()
        return
    lane = 0
    for _ in range(with_ties):
        while tied[lane] <= 1:
            lane += 1
        index = first_word + counts[at.ROUND, lane] * n
        skipped[lane] = tie_to_take(counts[at.STREAM, lane], index, float(tied[lane]))
        lane += 1


@Stage
def _pick_highest(lanes: Lanes, ranking: int, rank: int) -> None:
    """Take each lane's highest arm as its rival or leader, or list it at a later rank."""
    counts, columns = lanes.counts, lanes.columns
    n, active = counts[at.SETTINGS, at.N], counts[at.SETTINGS, at.ACTIVE]
    is_rival, stride = ranking == at.BY_RIVAL_INDEX, counts[at.SETTINGS, at.STRIDE]
    column = at.SPARE if rank else at.INDICES if ranking == at.BY_INDEX else at.MEANS
    values = row_slice(columns, at.VALUES if is_rival else column, 0, n * stride)
    highest, tied, winner = block_of(np.float64), block_of(np.int64), block_of(np.int64)
    for lane in range(active):
        highest[lane], tied[lane] = -math.inf, 0
    for first in range(0, n, ARMS_A_PASS):
        for lane in range(active):
            best = highest[lane]
            for step in range(ARMS_A_PASS):
                value = values[np.uint64(min(first + step, n - 1) * stride + lane)]
                best = value if value > best else best  # NaN never wins.
            highest[lane] = best

    # Each lane gets a bit for each of its highest arms, and draws how many of them to pass over.
    words, bits = row_of_wholes(columns, at.TIE_BITS, 0, n * stride), block_of(np.int64)
    for start in range(0, n, _ARMS_A_WORD):
        for lane in range(active):
            bits[lane] = 0
        for first in range(start, min(start + _ARMS_A_WORD, n), ARMS_A_PASS):
            for lane in range(active):
                found = bits[lane]
                for step in range(ARMS_A_PASS):
                    arm = min(first + step, n - 1)
                    is_highest = values[np.uint64(arm * stride + lane)] == highest[lane]
                    found |= 1 << (arm - start) if is_highest else 0
                bits[lane] = found
        for lane in range(active):
            words[np.uint64(start * stride + lane)] = bits[lane]
            tied[lane] += bit_count(bits[lane])
    skipped = block_of(np.int64)
    _draw_ties(lanes, first_tie_word(ranking) + rank, tied, skipped)
    for lane in range(active):
        winner[lane] = bit_after(words[lane], skipped[lane]) & (_ARMS_A_WORD - 1)
    for start in range(_ARMS_A_WORD, n, _ARMS_A_WORD):
        for lane in range(active):
            skipped[lane] -= bit_count(words[np.uint64((start - _ARMS_A_WORD) * stride + lane)])
            later = bit_after(words[np.uint64(start * stride + lane)], skipped[lane])
            is_later = (skipped[lane] >= 0) & (later < _ARMS_A_WORD)
            winner[lane] = start + later if is_later else winner[lane]

    if rank and not is_rival:
        listed = row_of_wholes(columns, at.TOP_ARMS + ranking, rank * stride, active)
        for lane in range(active):
            values[place(lanes, winner[lane], lane)] = math.nan
            columns[at.IN_TOP + ranking, place(lanes, winner[lane], lane)] = 1.0
            listed[lane] = winner[lane]
    else:
        arms = row_slice(counts, at.RIVAL if is_rival else at.LEADER, 0, active)
        indices = row_slice(
            lanes.numbers, at.RIVAL_INDEX if is_rival else at.LEADER_INDEX, 0, active
        )
        for lane in range(active):
            arms[lane], indices[lane] = winner[lane], highest[lane]


@Stage
def _mark_leader(lanes: Lanes, ranking: int, _: int) -> None:
    """Start a ranking's marks and list. `SPARE` gets the values of the other arms."""
    counts, columns = lanes.counts, lanes.columns
    stride, active = counts[at.SETTINGS, at.STRIDE], counts[at.SETTINGS, at.ACTIVE]
    column = at.INDICES if ranking == at.BY_INDEX else at.MEANS
    goes_on = counts[at.SETTINGS, at.K] > 1
    for arm in range(counts[at.SETTINGS, at.N]):
        values = row_slice(columns, column, arm * stride, active)
        left = row_slice(columns, at.SPARE, arm * stride, active)
        marks = row_slice(columns, at.IN_TOP + ranking, arm * stride, active)
        for lane in range(active):
            marks[lane] = 1.0 if counts[at.LEADER, lane] == arm else 0.0
        for lane in range(active if goes_on else 0):
            left[lane] = math.nan if counts[at.LEADER, lane] == arm else values[lane]
    listed = row_of_wholes(columns, at.TOP_ARMS + ranking, 0, active if goes_on else 0)
    for lane in range(listed.size):
        listed[lane] = counts[at.LEADER, lane]


@Stage
def _hide_rivals(lanes: Lanes, ranking: int, _: int) -> None:
    counts = lanes.counts
    stride, active = counts[at.SETTINGS, at.STRIDE], counts[at.SETTINGS, at.ACTIVE]
    for arm in range(counts[at.SETTINGS, at.N]):
        values = row_slice(lanes.columns, at.VALUES, arm * stride, active)
        marks = row_slice(lanes.columns, at.IN_TOP + ranking, arm * stride, active)
        for lane in range(active):
            values[lane] = math.nan if marks[lane] else values[lane]

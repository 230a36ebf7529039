"""Goes through a round of shared items: names leaders, forecasts, bets and learns, block by block.

The items came in a random order, so whatever is chosen from the blocks before is chosen without
having seen the next.
"""

import math
from typing import NamedTuple

import numpy as np

from fastbandit.kernels.runtime.compiler import inline, kernel, reduction, stage
from fastbandit.kernels.runtime.types import Array, Flags, Floats, Ids, Words
from fastbandit.kernels.sampling.items import ItemRewards, total_of
from fastbandit.kernels.sampling.words import word
from fastbandit.kernels.statistics.item_bets import LONGEST_BLOCK, Claim, ceiling_under, log_bet
from fastbandit.kernels.statistics.pairwise_bets import carry_over

REWARDS_IN_A_BLOCK = 1 << 16
"""At most, unless one item has more."""
_BLOCK_GROWTH = 0.35
_SHORTEST_BLOCK = 4
_BLOCKS_IN_THE_REST = 20  # A block's ceiling stays as it was at its start, so it must be short.
_ITEMS_FOR_A_SCALE = 12  # Without bounds, a variance that is far too low would lose without limit.
_SPREAD_A_STAKE = 0.7  # Without bounds, a larger stake would lean harder on the symmetry.


class Style(NamedTuple):
    """How boldly to bet, and how readily to change leaders. Any values keep the guarantee."""

    trust: float
    """The share of the forecast edge that is staked on."""
    caution: float
    """Standard errors that are taken off the forecast gap."""
    hope: float
    """A bet counts only if its arm is behind. So this many standard errors keep it above 0."""
    prior_squares: float
    """For bounded rewards: as if earlier items had had these squared differences."""
    loyalty: float
    """A leader stays until it is behind by this share of epsilon."""


class Terms(NamedTuple):
    """What all trials have in common."""

    items: float
    bounded: bool
    margin: float
    level: float
    """The evidence that beats an arm."""
    scale: float
    shift: float
    """A reward times the scale, plus this, is in standard units."""
    style: Style


class Standings(NamedTuple):
    """Each field has a row for each trial."""

    leaders: Ids
    """(trials, k). Before the first block they are -1."""
    out: Flags
    """(trials, n) the arms that have left for good."""
    sums: Floats
    """(trials, n) over all items seen."""
    seen: Floats
    plain: Floats
    """(trials, k, n) each arm's bets without the margin, against each seat."""
    evidence: Floats
    """The same with the margin. The lesser of the two is its *sure* sum."""
    squares: Floats
    """(trials, k, n) the squared errors of the forecast differences, older ones fading."""
    weights: Floats
    """(trials, k) how many items those stand for."""


class Room(NamedTuple):
    """All of it is overwritten."""

    block: Floats
    """Each entry's rewards in turn."""
    places: Ids
    """(n,) each arm's place among its trial's entries."""
    old_leaders: Ids
    """(1, k)"""
    columns: Floats
    """(3, n)"""


@inline
def _block_size(seen: float, left_in_round: int, arms: int, items: float) -> int:
    size = min(max(_BLOCK_GROWTH * seen, _SHORTEST_BLOCK), (items - seen) / _BLOCKS_IN_THE_REST)
    return max(min(int(min(size, LONGEST_BLOCK)), left_in_round, REWARDS_IN_A_BLOCK // arms), 1)


@stage
def _gather(table: Array, rows: Ids, columns: Ids, terms: Terms, block: Floats) -> None:
    for entry in range(columns.size):
        column, out = np.uint32(columns[entry]), block[entry * rows.size :]
        for i in range(rows.size):
            out[i] = table[np.uint32(rows[i]), column]
    for i in range(rows.size * columns.size):
        block[i] = block[i] * terms.scale + terms.shift


@inline
def _stake(edge: float, variance: float, seen: float, terms: Terms) -> float:
    """About the stake that gains most, for a difference that is forecast to pass its ceiling."""
    style, error = terms.style, math.sqrt(variance / seen)
    edge -= style.caution * error
    edge = (edge + math.sqrt(edge * edge + (style.hope * error) ** 2)) / 2.0
    square = variance + edge * edge
    if square == 0:
        return 0.0
    stake = style.trust * edge / square
    return stake if terms.bounded else min(stake, _SPREAD_A_STAKE / math.sqrt(square))


@reduction
def _squared_errors(leader: Floats, arm: Floats, forecast: float) -> float:
    total = 0.0
    for i in range(arm.size):
        total += (leader[i] - arm[i] - forecast) ** 2
    return total


@stage
def _settle(
    trial: int, arms: Ids, size: int, standings: Standings, terms: Terms, room: Room
) -> None:
    """Add a block's bets, and put out the arms whose sure sums have all reached the level."""
    seats, sums, seen = standings.leaders[trial], standings.sums[trial], standings.seen[trial]
    prior = terms.style.prior_squares if terms.bounded else 0.0
    for entry in range(arms.size):
        arm = arms[entry]
        if standings.out[trial, arm] or _leads(seats, arm):
            continue
        own, least = room.block[entry * size : (entry + 1) * size], math.inf
        for seat in range(seats.size):
            start, at = room.places[seats[seat]] * size, (trial, seat, arm)
            leader, lead = room.block[start : start + size], sums[seats[seat]] - sums[arm]
            variance = (standings.squares[at] + prior) / standings.weights[trial, seat]
            gain = 0.0
            for helped in range(2):
                if terms.margin or not helped:
                    ceiling = ceiling_under(Claim(helped * terms.margin, terms.items, seen, lead))
                    stake = _stake(lead / seen - ceiling, variance, seen, terms)
                    gain = log_bet(leader, own, stake, ceiling, terms.bounded)
                (standings.evidence if helped else standings.plain)[at] += gain
            least = min(least, standings.plain[at], standings.evidence[at])
        standings.out[trial, arm] = least >= terms.level


@inline
def _leads(seats: Ids, arm: int) -> bool:
    found = False
    for seat in range(seats.size):
        found |= seats[seat] == arm
    return found


@inline
def _ranks_above(sums: Floats, arm: int, other: int, ties: np.uint64) -> bool:
    if sums[arm] != sums[other]:
        return bool(sums[arm] > sums[other])
    return bool(word(ties, np.uint64(arm)) > word(ties, np.uint64(other)))


@stage
def _name_leaders(
    trial: int, arms: Ids, ties: np.uint64, standings: Standings, terms: Terms, room: Room
) -> None:
    """The best other arm takes an empty seat, or the worst leader's if it is clearly ahead."""
    seats, out, sums = standings.leaders[trial], standings.out[trial], standings.sums[trial]
    seen, changed = standings.seen[trial], False
    loyalty = terms.style.loyalty * terms.margin * seen if seen < terms.items else 0.0
    for seat in range(seats.size):
        room.old_leaders[0, seat] = seats[seat]
        if seats[seat] >= 0 and out[seats[seat]]:  # It has been withdrawn.
            seats[seat] = -1
    while True:
        best, worst = -1, 0
        for arm in arms:
            if not out[arm] and (best < 0 or _ranks_above(sums, arm, best, ties)):
                best = best if _leads(seats, arm) else arm
        for seat in range(1, seats.size):
            if seats[worst] >= 0 and (
                seats[seat] < 0 or _ranks_above(sums, seats[worst], seats[seat], ties)
            ):
                worst = seat
        if best < 0:
            break
        if seats[worst] >= 0 and not sums[best] - sums[seats[worst]] > loyalty:
            break
        seats[worst], changed = best, True
    if changed:
        _change_seats(trial, arms, standings, room)


@stage
def _change_seats(trial: int, arms: Ids, standings: Standings, room: Room) -> None:
    """Carry the sums over. What was known of the variances against an old leader counts less."""
    for seat in range(standings.leaders.shape[1]):
        old, new = room.old_leaders[0, seat], standings.leaders[trial, seat]
        fading = 0.5 if new != old else 1.0
        if old >= 0:  # It is the same pair, the other way round.
            standings.squares[trial, seat, old] = standings.squares[trial, seat, new]
        standings.weights[trial, seat] *= fading
        for arm in arms:
            at = trial, seat, arm
            standings.plain[at] = min(standings.plain[at], standings.evidence[at])
            standings.squares[at] *= fading
    one = slice(trial, trial + 1)
    carry_over(
        room.old_leaders, standings.leaders[one], standings.plain[one], standings.evidence[one],
        room.columns,
    )  # fmt: skip


@stage
def _learn_variances(trial: int, arms: Ids, size: int, standings: Standings, room: Room) -> None:
    seats, sums, seen = standings.leaders[trial], standings.sums[trial], standings.seen[trial]
    for seat in range(seats.size):
        start = room.places[seats[seat]] * size
        leader = room.block[start : start + size]
        standings.weights[trial, seat] += size
        for entry in range(arms.size):
            own, arm = room.block[entry * size : (entry + 1) * size], arms[entry]
            gap = (sums[seats[seat]] - sums[arm]) / seen
            standings.squares[trial, seat, arm] += _squared_errors(leader, own, gap)


@kernel
def play_round(
    rewards: ItemRewards, every_arm: Ids, ties: Words, standings: Standings, terms: Terms,
    room: Room,
) -> None:  # fmt: skip
    """Take in a round. `every_arm` has the arm of each entry, and at least k are not out."""
    for trial in range(ties.size):
        first, last = rewards.offsets[trial], rewards.offsets[trial + 1]
        arms, columns = every_arm[first:last], rewards.columns[first:last]
        start, stop = rewards.starts[trial], rewards.stops[trial]
        seats, out = standings.leaders[trial], standings.out[trial]
        is_last = standings.seen[trial] + (stop - start) == terms.items  # Its sums will be exact.
        for entry in range(arms.size):
            room.places[arms[entry]] = entry
            if out[arms[entry]] and _leads(seats, arms[entry]):
                _name_leaders(trial, arms, ties[trial], standings, terms, room)
        while start < stop:
            seen = standings.seen[trial]
            size = _block_size(seen, stop - start, arms.size, math.inf if is_last else terms.items)
            rows = rewards.rows[trial, start : start + size]
            _gather(rewards.table, rows, columns, terms, room.block)
            if seen >= (1 if terms.bounded else _ITEMS_FOR_A_SCALE) and not is_last:
                _settle(trial, arms, size, standings, terms, room)
            for entry in range(arms.size):
                own = room.block[entry * size : (entry + 1) * size]
                standings.sums[trial, arms[entry]] += total_of(own)
            start, standings.seen[trial] = start + size, seen + size
            if start == stop or not is_last:
                _name_leaders(trial, arms, ties[trial], standings, terms, room)
                _learn_variances(trial, arms, size, standings, room)

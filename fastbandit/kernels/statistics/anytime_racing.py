"""One step of AnytimeRacing for each trial of a batch. It depends on the per-arm table alone."""

import math
from typing import NamedTuple

import numpy as np

from fastbandit.kernels.runtime.compiler import inline, kernel, stage
from fastbandit.kernels.runtime.types import Counts, Flags, Floats, Ids, Words
from fastbandit.kernels.sampling.words import uniform, word
from fastbandit.kernels.statistics.anytime_allocation import LiveArms, Pace, allocate
from fastbandit.kernels.statistics.anytime_bounds import Bounds, empty_memo, find_bounds
from fastbandit.kernels.statistics.certificate import bar_and_rival, find_highest
from fastbandit.kernels.statistics.shares import MOST_EARLIER_PULLS, RANK_BINS, round_to_total
from fastbandit.kernels.statistics.totals import Totals


class Race(NamedTuple):
    """What all trials share."""

    epsilon: float
    closing_pulls: float
    """After so many, no interval is wider than epsilon."""
    capacity: float
    bounds: Bounds
    pace: Pace
    earlier: Totals
    """Empty if there are no earlier data."""


class Scratch(NamedTuple):
    """Room for one trial."""

    columns: Floats
    live: Ids
    best: Ids
    shares: Floats
    memo: Floats


def scratch_for(n: int, k: int, trials: int) -> Scratch:
    """Room for n arms."""
    ids = np.empty(n, dtype=np.int32), np.empty(k, dtype=np.int32)
    return Scratch(np.empty(7 * n), *ids, np.empty(RANK_BINS), empty_memo(n * trials))


@stage
def _list_live(
    lower: Floats, upper: Floats, leaders: Ids, bar: float, rival: float, epsilon: float, out: Ids
) -> tuple[np.int64, np.int64]:
    """List the arms that may pass the bar, and then the leaders that are not clear of the rival.

    Return how many of the first there are, and how many in all. It overwrites the leaders' `upper`.
    """
    for leader in leaders:
        upper[leader] = -math.inf
    rivals = np.uint64(0)
    for arm in range(upper.size):
        out[rivals] = arm
        rivals += np.uint64(upper[arm] > bar + epsilon)
    size = np.int64(rivals)
    for leader in leaders:
        if lower[leader] + epsilon < rival:
            out[size], size = leader, size + 1
    return np.int64(rivals), size


@inline
def _steered_sum(pulls: float, total: float, race: Race, arm: int) -> float:
    """A sum that is drawn towards the earlier data. Those fade as the arm's own pulls grow."""
    earlier = race.earlier.pulls[arm]
    weight = min(earlier, MOST_EARLIER_PULLS)
    mean = (total + weight * race.earlier.sums[arm] / max(earlier, 1.0)) / max(pulls + weight, 1.0)
    return mean * max(pulls, 1.0)


@stage
def _add_the_neglected(
    pulls: Floats,
    gone: Flags,
    pace: Pace,
    listed: Ids,
    wanted: Floats,
    size: np.int64,
    spare: Floats,
) -> np.int64:
    """Double the pulls of each arm that is out and far behind in pulls, and return the new size.

    An arm that ill luck has put out thus comes back. Otherwise the others might tie for ever.
    """
    total = 0.0
    for arm in range(pulls.size):
        total, spare[arm] = total + pulls[arm], pulls[arm]
    for i in range(size):
        spare[listed[i]] = math.inf
    for arm in range(pulls.size):
        if spare[arm] < pace.to_the_beaten * total / pulls.size and not gone[arm]:
            listed[size], wanted[size], size = arm, max(pulls[arm], 1.0), size + 1
    return size


@kernel
def plan_round(
    race: Race, everyone: Ids, totals: Totals, withdrawn: Flags, streams: Words,
    scratch: Scratch, ended: Flags, all_leaders: Ids,
    out_offsets: Counts, out_arms: Ids, out_pulls: Floats,
) -> None:  # fmt: skip
    """For each trial that has not `ended`, find its leaders, and end it or list its next pulls."""
    n, k, room = scratch.live.size, scratch.best.size, scratch.columns
    lower, upper, bounds, listed = room[:n], room[n : 2 * n], race.bounds, np.uint64(0)
    gaussian = bounds.worst == -math.inf
    for trial in range(ended.size):
        out_offsets[trial] = listed
        if ended[trial]:
            continue
        entries, leaders = (
            slice(trial * n, (trial + 1) * n),
            all_leaders[trial * k : (trial + 1) * k],
        )
        pulls, sums, gone = totals.pulls[entries], totals.sums[entries], withdrawn[entries]
        stream = streams[trial]
        find_bounds(pulls, sums, bounds, scratch.memo, lower, upper)
        for arm in range(n):  # A withdrawn arm ranks below even one that has no bound yet.
            lower[arm] = -math.inf if gone[arm] else max(lower[arm], -1e300)
            upper[arm] = -math.inf if gone[arm] else upper[arm]
        find_highest(lower, everyone, stream, leaders)
        bar, rival = bar_and_rival(lower, upper, leaders, room[2 * n :])
        if rival <= bar + race.epsilon:
            ended[trial] = True
            continue

        rivals, size = _list_live(lower, upper, leaders, bar, rival, race.epsilon, scratch.live)
        live = LiveArms(
            room[2 * n : 2 * n + size], room[3 * n : 3 * n + size], room[4 * n : 4 * n + size],
            room[5 * n : 5 * n + size], room[6 * n : 6 * n + size],
        )  # fmt: skip
        for i in range(size):
            at = np.uint32(scratch.live[i])
            live.pulls[i], live.means[i], live.sds[i] = pulls[at], sums[at], bounds.sds[at]
        for i in range(size if race.earlier.pulls.size else 0):
            live.means[i] = _steered_sum(live.pulls[i], live.means[i], race, scratch.live[i])
        for i in range(size):
            m, total = live.pulls[i], live.means[i]
            live.means[i] = (
                total / max(m, 1.0) if gaussian else (total - bounds.worst * m + 0.5) / (m + 1.0)
            )
        best = scratch.best[: size - rivals]
        find_highest(live.means, everyone, word(stream, np.uint64(n + 1)), best)  # With new lots.
        allocate(live, best, race.epsilon, bounds, race.pace, scratch.shares)

        wanted = live.targets
        for i in range(size):  # A rival always gets a pull, so rounding cannot stall a race.
            wanted[i] = max(min(wanted[i], race.closing_pulls) - live.pulls[i], 1.0 * (i < rivals))
        if race.epsilon == 0:
            size = _add_the_neglected(
                pulls, gone, race.pace, scratch.live, room[6 * n :], size, upper
            )
            wanted = room[6 * n : 6 * n + size]
        if race.capacity < math.inf and wanted.sum() > race.capacity:
            round_to_total(wanted, race.capacity, uniform(word(stream, np.uint64(n))))
        for i in range(size):
            out_arms[listed], out_pulls[listed] = scratch.live[i], wanted[i]
            listed += np.uint64(wanted[i] > 0)
    out_offsets[ended.size] = listed

"""One step of a rule for all lanes: from the totals so far to what it wants to pull."""

import math

import numpy as np

from fastbandit.kernels.runtime.compiler import inline, kernel, stage
from fastbandit.kernels.runtime.intrinsics import block_of, call_at
from fastbandit.kernels.runtime.types import Counts
from fastbandit.rules.engine import lanes as at
from fastbandit.rules.engine.lanes import Lanes, of_arm, place, uses
from fastbandit.rules.engine.optimal_shares import find_optimal_shares
from fastbandit.rules.engine.ranking import mark_highest, pick_highest, tie_to_take
from fastbandit.rules.engine.statistics import draw_posteriors, fill_bounds, fill_costs, find_glr


@stage
def ask_rule(rule: int, phase: int, lanes: Lanes, first: int, last: int) -> bool:
    """Run a phase for these lanes, and return whether all went well. `rule` is its address."""
    settings = lanes.counts[at.SETTINGS]
    settings[at.PHASE], settings[at.FIRST_LANE], settings[at.LAST_LANE] = phase, first, last
    flags = call_at(rule, phase, first, last, lanes.counts, lanes.numbers, lanes.columns)
    settings[at.FLAGS] = flags
    if flags & at.READ_OTHER_ARM and phase <= at.REFRESH_PHASE:
        settings[at.USES] &= ~at.HAS_LOCAL_INDEX
    return not flags & at.FAULT


@stage
def _find_statistics(lanes: Lanes) -> None:
    """All that a rule may use before it has an index."""
    if uses(lanes, at.USES_TOP) or (uses(lanes, at.USES_LEADER) and not uses(lanes, at.USES_INDEX)):
        pick_highest(lanes, at.MEANS, at.TOP_TIES, 0, at.BEST, at.LEADER_INDEX)
    if uses(lanes, at.USES_TOP):
        mark_highest(lanes, at.MEANS, at.TOP_TIES, at.BEST, at.IN_TOP)
    if uses(lanes, at.USES_GLR):
        find_glr(lanes)
    if uses(lanes, at.USES_SHARES):
        find_optimal_shares(lanes)
    if uses(lanes, at.USES_POSTERIOR):
        draw_posteriors(lanes)


@stage
def _find_pair(rule: int, lanes: Lanes) -> bool:
    """Give each leading arm a turn as the leader, and keep the one with the highest rival."""
    counts, numbers, settings = lanes.counts, lanes.numbers, lanes.counts[at.SETTINGS]
    n, active = settings[at.N], settings[at.ACTIVE]
    leading = at.IN_LEAD if uses(lanes, at.USES_INDEX) else at.IN_TOP
    indices = at.INDICES if uses(lanes, at.USES_INDEX) else at.MEANS
    leader, rival = block_of(np.int64), block_of(np.int64)
    highest, tied = block_of(np.float64), block_of(np.float64)
    for rank in range(settings[at.K]):
        if rank:
            listed = of_arm(lanes, at.TOP_ARMS, rank)
            for lane in range(active):
                counts[at.LEADER, lane] = arm = int(listed[lane])
                numbers[at.LEADER_INDEX, lane] = lanes.columns[indices, place(lanes, arm, lane)]
            if uses(lanes, at.USES_COSTS):
                fill_costs(lanes, at.LEADER, at.COSTS)
        if not ask_rule(rule, at.RIVAL_PHASE, lanes, 0, active):
            return False
        for arm in range(n):
            values, leads = of_arm(lanes, at.VALUES, arm), of_arm(lanes, leading, arm)
            for lane in range(active):
                values[lane] = math.nan if leads[lane] else values[lane]
        pick_highest(lanes, at.VALUES, at.RIVAL_TIES, rank, at.RIVAL, at.RIVAL_INDEX)
        for lane in range(active):
            value = numbers[at.RIVAL_INDEX, lane]
            if rank == 0 or value >= highest[lane]:
                tied[lane] = tied[lane] + 1 if rank and value == highest[lane] else 1.0
                index = at.PAIR_TIES + counts[at.ROUND, lane] * n + rank
                if tied[lane] == 1 or tie_to_take(counts[at.STREAM, lane], index, tied[lane]) == 0:
                    leader[lane], rival[lane] = counts[at.LEADER, lane], counts[at.RIVAL, lane]
                highest[lane] = value
    for lane in range(active):
        counts[at.LEADER, lane], counts[at.RIVAL, lane] = leader[lane], rival[lane]
        numbers[at.LEADER_INDEX, lane] = lanes.columns[indices, place(lanes, leader[lane], lane)]
        numbers[at.RIVAL_INDEX, lane] = highest[lane]
    if uses(lanes, at.USES_COSTS):
        fill_costs(lanes, at.LEADER, at.COSTS)
    return True


@kernel
def decide(rule: int, lanes: Lanes) -> bool:
    """Find out which lanes are `DONE`, and what the others want. Return whether all went well."""
    counts = lanes.counts
    active = counts[at.SETTINGS, at.ACTIVE]
    leaders, best = counts[at.LEADER], counts[at.BEST]
    _find_statistics(lanes)
    if uses(lanes, at.USES_LEVEL) and not ask_rule(rule, at.LEVEL_PHASE, lanes, 0, active):
        return False
    if uses(lanes, at.USES_BOUNDS):
        fill_bounds(lanes)

    if uses(lanes, at.USES_INDEX):
        indexed = counts[at.SETTINGS, at.INDEXED]
        if indexed and not ask_rule(rule, at.REFRESH_PHASE, lanes, 0, indexed):
            return False
        if indexed < active and not ask_rule(rule, at.INDEX_PHASE, lanes, indexed, active):
            return False
        pick_highest(lanes, at.INDICES, at.LEADER_TIES, 0, at.LEADER, at.LEADER_INDEX)
        if uses(lanes, at.USES_LEAD):
            mark_highest(lanes, at.INDICES, at.LEADER_TIES, at.LEADER, at.IN_LEAD)
    else:
        for lane in range(active):
            leaders[lane] = best[lane]
    if uses(lanes, at.USES_COSTS):
        others_lead = not uses(lanes, at.USES_GLR)  # Else the costs of the best arms are there.
        for lane in range(active):
            others_lead |= leaders[lane] != best[lane]
        if others_lead:
            fill_costs(lanes, at.LEADER, at.COSTS)

    if uses(lanes, at.USES_PAIRS) and counts[at.SETTINGS, at.K] > 1:
        if not _find_pair(rule, lanes):
            return False
    elif uses(lanes, at.USES_RIVAL):
        if not ask_rule(rule, at.RIVAL_PHASE, lanes, 0, active):
            return False
        pick_highest(lanes, at.VALUES, at.RIVAL_TIES, 0, at.RIVAL, at.RIVAL_INDEX)

    asking = at.ALLOCATE_PHASE if uses(lanes, at.USES_ALLOCATE) else at.CHOOSE_PHASE
    return ask_rule(rule, asking, lanes, 0, active)


@kernel
def score(rule: int, lanes: Lanes, lane: int) -> bool:
    """Fill one lane of `VALUES` with its arms' scores, and return whether all went well."""
    if uses(lanes, at.USES_SCORE):
        return ask_rule(rule, at.SCORE_PHASE, lanes, lane, lane + 1)
    for arm in range(lanes.counts[at.SETTINGS, at.N]):
        entry = place(lanes, arm, lane)
        mean = lanes.columns[at.MEANS, entry]
        # The rule stopped for the arms that it saw as the best, so ties must fall as they did then.
        if uses(lanes, at.USES_TOP):
            seen_as_best = lanes.columns[at.IN_TOP, entry] != 0
        else:
            leads_by_mean = uses(lanes, at.USES_LEADER) and not uses(lanes, at.USES_INDEX)
            seen_as_best = leads_by_mean and arm == lanes.counts[at.BEST, lane]
        if seen_as_best:
            mean = np.nextafter(mean, math.inf)
        lanes.columns[at.VALUES, entry] = mean if lanes.columns[at.PULLS, entry] else -math.inf
    return True


@kernel
def clear(lanes: Lanes, lane: int, trial: int, streams: Counts) -> None:
    """Give a lane to a new trial."""
    counts, columns = lanes.counts, lanes.columns
    for row in range(at.TRIAL, at.COUNT_ROWS):
        counts[row, lane] = 0
    for row in range(at.GLR, at.NUMBER_ROWS):
        lanes.numbers[row, lane] = 0.0
    counts[at.TRIAL, lane], counts[at.STREAM, lane] = trial, streams[trial]
    counts[at.RIVAL, lane] = at.NO_ARM
    for column in range(at.COLUMN_ROWS):
        if is_kept(lanes, column):
            for arm in range(counts[at.SETTINGS, at.N]):
                columns[column, place(lanes, arm, lane)] = 1.0 if column == at.RATIOS else 0.0


@inline
def is_kept(lanes: Lanes, column: int) -> bool:
    """Whether a column carries anything from one step to the next."""
    if column >= at.ARM_MEMORY:
        return uses(lanes, at.USES_MEMORY)
    if column == at.RATIOS:
        return uses(lanes, at.USES_SHARES)
    if column == at.INDICES:
        return uses(lanes, at.HAS_LOCAL_INDEX)
    return column <= at.MEANS or (column == at.REQUESTED and uses(lanes, at.USES_ALLOCATE))


@inline
def add_pulls(lanes: Lanes, arm: int, lane: int, pulls: float, total: float) -> None:
    """Count pulls of one arm, whose rewards have been multiplied by the sign."""
    columns, entry = lanes.columns, place(lanes, arm, lane)
    pulls, total = columns[at.PULLS, entry] + pulls, columns[at.SUMS, entry] + total
    columns[at.PULLS, entry], columns[at.SUMS, entry] = pulls, total
    columns[at.MEANS, entry] = total / pulls

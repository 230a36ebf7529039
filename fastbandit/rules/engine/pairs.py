"""The stages that give each of k arms a turn as the leader, in either layout."""

from fastbandit.kernels.runtime.intrinsics import row_of_wholes
from fastbandit.rules.engine import lanes as at
from fastbandit.rules.engine.lanes import Lanes, place
from fastbandit.rules.engine.stages import Stage
from fastbandit.rules.engine.ties import tie_to_take


@Stage
def give_the_lead(lanes: Lanes, ranking: int, rank: int) -> None:
    """Make the arm at this rank, by mean or by index, the leader."""
    counts, columns = lanes.counts, lanes.columns
    listed = row_of_wholes(columns, at.TOP_ARMS + ranking, 0, columns.shape[1])
    values = at.INDICES if ranking == at.BY_INDEX else at.MEANS
    for lane in range(counts[at.SETTINGS, at.ACTIVE]):
        arm = listed[place(lanes, rank, lane)]
        counts[at.LEADER, lane] = arm
        lanes.numbers[at.LEADER_INDEX, lane] = columns[values, place(lanes, arm, lane)]


@Stage
def keep_closest_pair(lanes: Lanes, ranking: int, rank: int) -> None:
    """Note the turn with the highest rival index so far. After the last, it leads again."""
    counts, numbers = lanes.counts, lanes.numbers
    n, is_last = counts[at.SETTINGS, at.N], rank == counts[at.SETTINGS, at.K] - 1
    values = at.INDICES if ranking == at.BY_INDEX else at.MEANS
    for lane in range(counts[at.SETTINGS, at.ACTIVE]):
        value, highest = numbers[at.RIVAL_INDEX, lane], numbers[at.PAIR_INDEX, lane]
        if rank == 0 or value >= highest:
            tied = numbers[at.PAIRS_TIED, lane] + 1 if rank and value == highest else 1.0
            index = at.PAIR_TIES + counts[at.ROUND, lane] * n + rank
            if tied == 1 or tie_to_take(counts[at.STREAM, lane], index, tied) == 0:
                counts[at.PAIR_LEADER, lane] = counts[at.LEADER, lane]
                counts[at.PAIR_RIVAL, lane] = counts[at.RIVAL, lane]
            numbers[at.PAIR_INDEX, lane], numbers[at.PAIRS_TIED, lane] = value, tied
        if is_last:
            leader = counts[at.PAIR_LEADER, lane]
            counts[at.LEADER, lane], counts[at.RIVAL, lane] = leader, counts[at.PAIR_RIVAL, lane]
            numbers[at.LEADER_INDEX, lane] = lanes.columns[values, place(lanes, leader, lane)]
            numbers[at.RIVAL_INDEX, lane] = numbers[at.PAIR_INDEX, lane]

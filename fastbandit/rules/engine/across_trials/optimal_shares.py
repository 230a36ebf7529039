"""Each lane's w*, if its empirical means were true."""

import numpy as np

from fastbandit.kernels.runtime.intrinsics import block_of, row_slice
from fastbandit.kernels.statistics.optimal_shares import Problems, solve
from fastbandit.rules.engine import lanes as at
from fastbandit.rules.engine.lanes import Lanes, place
from fastbandit.rules.engine.stages import Stage

_TOLERANCE = 1e-4
_GROUP = 32  # A group steps until its slowest lane is there, so small groups waste fewer steps.
_ROWS = at.MEANS, at.SDS, at.RATIOS, at.VALUES, at.SPARE


@Stage
def find_optimal_shares(lanes: Lanes, _a: int, _b: int) -> None:
    """Fill `SHARES`. Where several arms have the best mean, they share all pulls equally."""
    n, active = lanes.counts[at.SETTINGS, at.N], lanes.counts[at.SETTINGS, at.ACTIVE]
    columns, stride = lanes.columns, lanes.counts[at.SETTINGS, at.STRIDE]
    best, total, tied = block_of(np.float64), block_of(np.float64), block_of(np.float64)
    for lane in range(active):
        best[lane] = lanes.columns[at.MEANS, place(lanes, lanes.counts[at.LEADER, lane], lane)]
        tied[lane] = total[lane] = 0.0
    for arm in range(n):
        means = row_slice(columns, at.MEANS, arm * stride, active)
        for lane in range(active):
            tied[lane] += 1.0 if means[lane] == best[lane] else 0.0
    is_gaussian, going = lanes.counts[at.SETTINGS, at.IS_GAUSSIAN] != 0, block_of(np.float64)
    worst, per_span = lanes.numbers[at.SETTINGS, at.WORST], lanes.numbers[at.SETTINGS, at.PER_SPAN]
    problems = Problems(_ROWS, n, stride, is_gaussian, 0.0, worst, per_span)
    for first in range(0, active, _GROUP):  # Each starts from its last step's answer.
        leaders = row_slice(lanes.counts, at.LEADER, first, min(_GROUP, active - first))
        for i in range(leaders.size):
            going[i] = tied[first + i] == 1
        solve(columns, problems, first, leaders, going[: leaders.size], going[:0], _TOLERANCE)
    for arm in range(n):
        means = row_slice(columns, at.MEANS, arm * stride, active)
        x = row_slice(columns, at.RATIOS, arm * stride, active)
        shares = row_slice(columns, at.SHARES, arm * stride, active)
        for lane in range(active):
            shares[lane] = 1.0 if means[lane] == best[lane] else x[lane] if tied[lane] == 1 else 0.0
            total[lane] += shares[lane]
    for arm in range(n):
        shares = row_slice(columns, at.SHARES, arm * stride, active)
        for lane in range(active):
            shares[lane] /= total[lane]

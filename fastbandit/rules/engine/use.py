"""Bit flags for the methods and statistics that an algorithm uses. Only those are computed."""

(
    INDEX, RIVAL, SCORE, ALLOCATE, DONE, LEADER, TOP, LEAD, GLR, COSTS, POSTERIOR, SHARES, MEMORY,
    RANDOM, LEVEL, BOUNDS, PAIRS, VARIANCE, LOCAL_INDEX, LOCAL_RIVAL_INDEX, ACROSS_ARMS, FOR_AN_ARM,
    IN_ALLOCATE, LOOPS,
) = (1 << bit for bit in range(24))  # fmt: skip
"""Bit flags for what an algorithm uses. LOCAL_INDEX: an arm's index reads only that arm's totals.

LOCAL_RIVAL_INDEX: its score as a challenger reads only those and the leading arm's. FOR_AN_ARM and
IN_ALLOCATE mark a state that is passed to a method of one arm, or to `allocate`. LOOPS: one of
the algorithm's own methods has a loop.
"""

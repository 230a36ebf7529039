"""Loops for the algorithms that keep a planned number of the best arms after each round."""

from collections.abc import Callable, Iterable

import numpy as np

from fastbandit.contract.procedures import Batch
from fastbandit.protocol.rounds import Guess, Play, pull
from fastbandit.protocol.sets import ArmSets, PerTrial, Scores
from fastbandit.statistics.arm_table import ArmTable


def halve(
    batch: Batch, live: ArmSets, pulls_in: Callable[[int], PerTrial], *, until: int, least: int = 1
) -> Play[Scores]:
    """Halve each trial's arms by mean each round, keeping at least `least`. Return those kept.

    A trial ends with `until` arms or fewer. Round r, from 0, pulls each arm `pulls_in(r)` times.
    """
    few_enough, live = live.split_by_size(until)
    done = few_enough.unscored(batch.streams)
    guess: Guess = []
    r = 0
    while live:
        sweep = yield from pull(live, pulls_in(r), guess)
        kept = sweep.top(np.maximum(least, (live.sizes + 1) // 2))
        ended, live = kept.split_by_size(until)
        done, guess = done | ended, [kept]
        r += 1
    return done


def follow(batch: Batch, schedule: Iterable[tuple[PerTrial, int]]) -> Play[Scores]:
    """Play a round for each (pulls per arm, arms to keep), ranking arms on that round alone."""
    live: ArmSets = batch.everyone
    kept = batch.nobody
    for pulls, size in schedule:
        live = kept = (yield from pull(live, pulls, [kept], batch.top_query(live, size))).top(size)
    return kept


def follow_pooled(batch: Batch, schedule: Iterable[tuple[float, int]]) -> Play[Scores]:
    """Play a round for each (pulls of each arm, arms to keep), ranking on all pulls so far."""
    table = ArmTable(batch.everyone, batch.streams)
    for pulls, size in schedule:
        table.add_round((yield from pull(table.arms, pulls, [table])))
        table.keep_best(size)
    return table.means()

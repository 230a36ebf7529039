"""Draws a round's reward sums for arms whose rewards come from a user's compiled function."""

import numpy as np

from fastbandit.kernels.runtime.compiler import kernel
from fastbandit.kernels.runtime.intrinsics import block_of
from fastbandit.kernels.sampling.rounds import Draws, load_block
from fastbandit.kernels.sampling.single_pulls import Law, PullBlock, run_simulator


@kernel
def draw_simulated_sums(draws: Draws, law: Law, use_total: bool, first: int, stop: int) -> None:
    """Draw reward sums with a user's simulator: whole sums if `use_total`, else pull by pull."""
    words, lane_arms, arms = block_of(np.uint64), block_of(np.uint64), block_of(np.int64)
    pulls, means, squares = block_of(np.float64), block_of(np.float64), block_of(np.float64)
    while first < stop:
        last = load_block(draws, law.means, range(first, stop), lane_arms, words, pulls, means)
        for i in range(last - first):
            arms[i] = lane_arms[i]
        wanted = squares[: 0 if use_total else last - first]  # Only single pulls give squares.
        run_simulator(law, PullBlock(words, arms, means, pulls, draws.sums[first:last], wanted))
        first = last

"""SHAdaVar (Lalitha et al., 2023) beside sequential halving, on Gaussian arms drawn anew."""

import math
from dataclasses import dataclass

import numpy as np

import fastbandit as fb

STAGE, PULLS, SUM, SQUARES = range(4)  # An arm's last stage, and its totals when that began.


def in_stage(state, arm):
    """An arm's pulls, mean and variance since its stage began."""
    pulls, mean = state.pulls(arm), state.mean(arm)
    new = pulls - state.arm_memory(arm, PULLS)
    total = pulls * mean - state.arm_memory(arm, SUM)
    squares = (pulls - 1) * state.variance(arm) + pulls * mean**2 - state.arm_memory(arm, SQUARES)
    return new, total / max(new, 1), (squares - total**2 / max(new, 1)) / max(new - 1, 1)


@dataclass(frozen=True, kw_only=True)
class SHAdaVar(fb.Rule):
    """Halve the arms in stages. Within a stage, pull the arm whose mean is least certain."""

    budget: int
    risk: float = 0.05

    def setup(self, n):
        stages = math.ceil(math.log2(n))
        return {"stages": stages, "length": self.budget // stages, "log": -math.log(self.risk)}

    def level(self, state):
        """The stage. As one ends, its better half go on."""
        stage = state.t // self.length
        if 0 < stage < self.stages and state.t % self.length == 0:
            live = [arm for arm in range(state.n) if state.arm_memory(arm, STAGE) == stage - 1]
            ranked = sorted([(-in_stage(state, arm)[1], arm) for arm in live])
            for _, arm in ranked[: (len(live) + 1) // 2]:
                pulls, mean = state.pulls(arm), state.mean(arm)
                state.set_arm_memory(arm, stage, STAGE)
                state.set_arm_memory(arm, pulls, PULLS)
                state.set_arm_memory(arm, pulls * mean, SUM)
                squares = (pulls - 1) * state.variance(arm) + pulls * mean**2
                state.set_arm_memory(arm, squares, SQUARES)
        return min(stage, self.stages - 1)

    def index(self, state, arm):
        pulls, _, variance = in_stage(state, arm)
        if state.arm_memory(arm, STAGE) < state.level:
            return -math.inf
        if pulls <= 4 * self.log + 1:  # Too few for a bound on its variance.
            return 1e9 - pulls
        return variance / (1 - 2 * math.sqrt(self.log / (pulls - 1))) / pulls

    def done(self, state):
        return state.t >= self.stages * self.length

    def score(self, state, arm):
        return in_stage(state, arm)[1] if state.arm_memory(arm, STAGE) == state.level else -math.inf


def draw(rng, n):
    """The paper's instance: means and sds."""
    means = 1 - np.sqrt(np.arange(n) / n) + rng.normal(0, 0.05, n)
    variances = np.where(np.arange(n) % 2, 0.1, 0.9 * means**2 + 0.1) * rng.uniform(0.5, 1.5, n)
    return means, np.sqrt(variances)


if __name__ == "__main__":
    kinds, budgets = [SHAdaVar, fb.SequentialHalving], [1000, 2000, 3000, 4500, 6000]
    algorithms = [kind(budget=budget) for kind in kinds for budget in budgets]
    arms = {"64 Gaussian arms, drawn anew in each trial": fb.instances.Redrawn(draw, 64)}
    results = fb.study.run(algorithms, arms, trials=4000, out="variances")
    results.plot("error_rate", x="budget").savefig("variances.png")

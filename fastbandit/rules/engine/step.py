"""One step of a rule, from the totals so far to what it wants to pull, as a list of stages."""

from collections.abc import Iterator
from functools import lru_cache

from fastbandit.kernels.runtime.types import Counts
from fastbandit.rules.engine import bounds, posteriors
from fastbandit.rules.engine import lanes as at
from fastbandit.rules.engine.across_arms import costs as arms_costs
from fastbandit.rules.engine.across_arms import ranking as arms_ranking
from fastbandit.rules.engine.across_trials import costs as trials_costs
from fastbandit.rules.engine.across_trials import ranking as trials_ranking
from fastbandit.rules.engine.across_trials.optimal_shares import find_optimal_shares
from fastbandit.rules.engine.lanes import Lanes
from fastbandit.rules.engine.pairs import give_the_lead, keep_closest_pair
from fastbandit.rules.engine.stages import Call, as_plan, ask_for_each_trial


def plan_for(lanes: Lanes) -> Counts:
    """The stages that `decide` runs for the rule in these lanes. They are compiled if need be."""
    return _plan(*lanes.counts[at.SETTINGS, [at.USES, at.K, at.IS_GAUSSIAN]].tolist())


@lru_cache(maxsize=256)
def _plan(uses: int, k: int, gaussian: bool) -> Counts:
    return as_plan(_step(uses, k, gaussian))


def _step(uses: int, k: int, gaussian: bool) -> Iterator[Call]:
    across_arms, has_index = uses & at.ACROSS_ARMS, uses & at.USES_INDEX
    ranking, costs = (arms_ranking, arms_costs) if across_arms else (trials_ranking, trials_costs)
    find_costs = costs.find_gaussian_costs if gaussian else costs.find_bounded_costs, 0, 0

    if uses & at.USES_TOP or (uses & at.USES_LEADER and not has_index):
        yield from ranking.find_leading(at.BY_MEAN, k if uses & at.USES_TOP else 0)
    if uses & at.USES_GLR:
        for rank in reversed(range(k)):  # The best arm comes last, and keeps the lead.
            if k > 1:
                yield give_the_lead, at.BY_MEAN, rank
            yield find_costs
            yield costs.lower_glr, rank, 0
    if uses & at.USES_SHARES:
        yield find_optimal_shares, 0, 0
    if uses & at.USES_POSTERIOR:
        yield posteriors.draw_normals if gaussian else posteriors.draw_betas, 0, 0
    if uses & at.USES_LEVEL:
        yield ask_for_each_trial, at.LEVEL_PHASE, 0
    if uses & at.USES_BOUNDS:
        yield bounds.find_gaussian_bounds if gaussian else bounds.find_kl_bounds, 0, 0
    if has_index:
        yield ranking.find_indices, 0, 0
        yield from ranking.find_leading(at.BY_INDEX, k if uses & at.USES_LEAD else 0)

    costs_of_the_leader = [find_costs] if uses & at.USES_COSTS else []
    if uses & at.USES_PAIRS:
        leading = at.BY_INDEX if has_index else at.BY_MEAN
        for rank in range(k):
            yield give_the_lead, leading, rank
            yield from costs_of_the_leader
            yield from ranking.find_rival(rank, outside=leading)
            yield keep_closest_pair, leading, rank
        yield from costs_of_the_leader
    else:
        if has_index or not uses & at.USES_GLR:
            yield from costs_of_the_leader
        if uses & at.USES_RIVAL:
            yield from ranking.find_rival(0, outside=at.NO_RANKING)
    yield ask_for_each_trial, at.ALLOCATE_PHASE if uses & at.USES_ALLOCATE else at.CHOOSE_PHASE, 0

"""`compare`: simulates each suitable algorithm on given arms, and lists their costs."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from statistics import fmean
from typing import Any

import numpy as np

from fastbandit import checks
from fastbandit.algorithms import catalogue
from fastbandit.algorithms.fixed_budget.uniform_allocation import UniformAllocation
from fastbandit.algorithms.racing.staged.algorithm import Racing
from fastbandit.algorithms.thresholding.algorithm import Thresholding
from fastbandit.arms.base import Arms, ArmsInfo, info_of
from fastbandit.arms.bernoulli import Bernoulli
from fastbandit.arms.categorical import Categorical
from fastbandit.arms.gaussian import Gaussian
from fastbandit.arms.known import KnownArms
from fastbandit.comparison.bound import bound_if_any
from fastbandit.comparison.rows import Comparison, Cost, percent
from fastbandit.contract.algorithm import Algorithm, most_pulls, takes_items
from fastbandit.engine.batches import worker_count
from fastbandit.engine.drivers import checked_inputs
from fastbandit.engine.results import Trials
from fastbandit.engine.simulation import simulate
from fastbandit.reporting.progress_bar import ProgressOption, with_progress
from fastbandit.reporting.text import rounded
from fastbandit.statistics.rewards import Bounded, reward_model

_ARMS_TO_SIMULATE = 2 * 10**7  # Sets the default number of trials: a few seconds in all.
_FEWER_WITH_MANY_ROUNDS = 30
_MOST_ROUNDS_AT_A_CAPACITY = 10_000
_MANY_ARMS = 2000  # Beyond this, a round for each arm is slow to simulate.
_FEW_ROUNDS = 40
_FEWER_ROUNDS = 16, 8, 4, 3, 2, 1  # Racing is also tried with these limits on its rounds.

_FIRST_TRIAL = 1 << 40  # No simulation that grades the fit reaches these trials.
_STEPS_A_DOUBLING = 4
_STEPS = range(-6 * _STEPS_A_DOUBLING, 6 * _STEPS_A_DOUBLING + 1)
_STAGES = (1 / 40, 8), (1 / 10, 3), (1 / 2, 1)  # The share of the trials, and the sizes that stay.
_FEWEST_TRIALS = 4


def compare(
    arms: Arms | int,
    *,
    k: int = 1,
    above: float | None = None,
    control: str | int | None = None,
    epsilon: float | None = None,
    delta: float | None = None,
    budget: int | None = None,
    rounds: int | None = None,
    capacity: int | None = None,
    all: bool = False,
    rng: checks.Rng = None,
    trials: int | None = None,
    workers: int | None = None,
    progress: ProgressOption = False,
    minimize: bool = False,
    bounds: tuple[float, float] | None = None,
    sd: float | None = None,
) -> list[Cost]:
    """Simulate each algorithm that can give the guarantee asked for, and list their costs.

    Give either `epsilon` and `delta`, or a `budget` of pulls. Racing is also listed with fewer
    rounds, or with a first round fitted to the arms, where that is cheaper. If no algorithm always
    stays within `rounds` and `capacity`, those that come nearest are listed.

    Args:
        arms: Simulated arms like the real ones, from a pilot or a guess. A number stands for so
            many equal arms, which gives a sample size when nothing is known of the means.
        k: How many arms to choose.
        above: In place of `k`, choose every arm that beats this number, as `Thresholding` does.
        control: In place of `k`, choose every arm that beats the arm with this name or index.
        epsilon: How far a chosen mean may fall short, in the rewards' units. 0 is the exact top k.
        delta: The largest probability of a wrong answer.
        budget: The pulls to spend in all.
        rounds: The most rounds to use, if there is a limit.
        capacity: The most pulls in one round, if there is a limit.
        all: Also list the algorithms that decide after every pull, which take longer to simulate.
        rng: A seed, a Generator, or anything else that `numpy.random.default_rng` takes.
        trials: Runs of each algorithm. By default 1,000, or fewer for more than 20,000 arms.
        workers: The most threads. By default, the cores that this process may use.
        progress: True for a bar on a terminal, or a function of (algorithms done, in all).
        minimize: Whether the lowest means are the best.
        bounds: If `arms` is a number, the least and greatest reward. By default rewards are 0 or 1.
        sd: In place of `bounds`, for normal rewards: the standard deviation of one pull.

    Returns:
        A list of `Cost` that prints as a table: fewest pulls first or, for a budget, fewest errors.

    Raises:
        TypeError: The arguments give neither a guarantee nor a budget, or give both.
        ValueError: An argument is out of range.

    >>> import fastbandit as fb
    >>> arms = fb.instances.uniform(500, rng=0)
    >>> compare(arms, k=5, epsilon=0.05, delta=0.1, rounds=3, rng=0)[0].name
    'racing'
    """
    if isinstance(arms, int | np.integer):
        if not epsilon:
            raise ValueError("a bare number of arms needs epsilon > 0; otherwise give their means")
        arms = noisiest_arms(checks.arm_count(arms), bounds, sd)
    elif bounds is not None or sd is not None:
        raise TypeError(
            "bounds and sd are for a bare number of arms. Other arms have their own, so give them "
            "to read_arms, or use Gaussian or Categorical"
        )
    info = info_of(arms, simulated=True)
    capacity = capacity if capacity is None else checks.whole("capacity", capacity, 1)
    rounds = rounds if rounds is None else checks.whole("rounds", rounds, 1)
    promise: dict[str, Any] = {"epsilon": epsilon, "delta": delta}
    has_promise = budget is None and None not in promise.values()
    most_tolerant: Algorithm  # Its checks refuse only what every algorithm would refuse.
    if above is not None or control is not None:
        if k != 1 or not has_promise:
            raise TypeError("with above or control, compare needs epsilon and delta, and no k")
        most_tolerant = Thresholding(above=above, control=control, **promise)
    elif has_promise:
        most_tolerant = Racing(k=k, rounds=rounds, **promise)
    elif budget is not None and epsilon is None and delta is None:
        most_tolerant = UniformAllocation(k=k, budget=budget)
    else:
        raise TypeError("compare needs epsilon and delta, or else a budget")
    checked_inputs(most_tolerant, arms, minimize, simulated=True)
    racing = most_tolerant if isinstance(most_tolerant, Racing) else None
    question = {"k": 1, **catalogue.parameters_of(most_tolerant)}
    listed = list(_candidates(question | {"rounds": rounds, "capacity": capacity}, info))
    usual = min(max(_ARMS_TO_SIMULATE // len(arms), 20), 1000)
    count = usual if trials is None else checks.whole("trials", trials, 1, 10**6)
    play = partial(
        simulate, arms=arms, rng=checks.seed(rng), workers=worker_count(workers), minimize=minimize
    )
    few = count if trials else max(usual // _FEWER_WITH_MANY_ROUNDS, 8)

    notes: list[str] = []
    if not checks.flag("all", all):
        slow = [name for name, _, pull_by_pull in listed if pull_by_pull]
        listed = [candidate for candidate in listed if candidate[0] not in slow]
        if slow and rounds is None and capacity is None:
            notes.append(
                f"Not listed, as they need very many rounds: {', '.join(slow)}. Add --all "
                "(all=True)."
            )
    are_alike = isinstance(arms, KnownArms) and not info.item_cells and np.ptp(arms.means) == 0
    excesses: dict[Algorithm, str] = {}

    def cost_of(algorithm: Algorithm, pull_by_pull: bool = False) -> Cost:
        if pull_by_pull:
            runs = play(algorithm, trials=few, max_rounds=rounds)
        elif not getattr(algorithm, "capacity", None):
            runs = play(algorithm, trials=count, history=True)
        else:  # A capacity may cause very many rounds, and then a few trials must do.
            capped = partial(play, algorithm, history=True, max_rounds=_MOST_ROUNDS_AT_A_CAPACITY)
            if (runs := capped(trials=few)).rounds.mean() <= _FEW_ROUNDS and few < count:
                runs = capped(trials=count)
        within_limits, excesses[algorithm] = _against_limits(runs, rounds, capacity)
        return _cost(algorithm, runs, info, within_limits)

    tried: list[Cost] = []
    refusals: dict[str, list[str]] = defaultdict(list)
    for name, parameters, pull_by_pull in with_progress(listed, progress, "algorithms"):
        try:
            tried.append(cost_of(catalogue.build(name, parameters), pull_by_pull))
        except ValueError as refusal:
            if name in {"racing", "thresholding"}:
                raise
            refusals[str(refusal)].append(name)
        if name == "racing" and racing is not None and k < info.n:
            fewer = [it for it in _FEWER_ROUNDS if it < (rounds or _FEWER_ROUNDS[1])]
            others = [replace(racing, rounds=it) for it in fewer if racing.epsilon]
            if rounds != 1 and not are_alike:
                others.append(fitted_racing(racing, play, count))
            tried += _cheaper([*map(cost_of, others)], tried[-1])
    notes += [f"Not listed: {', '.join(names)}, as {why}." for why, names in refusals.items()]
    if not (costs := [cost for cost in tried if cost.within_limits == 1]):
        whole = [cost for cost in tried if cost.round_pulls]  # The others met the limit early.
        costs = [cost for cost in whole if cost.within_limits] or whole
        notes.insert(0, "No algorithm kept to the limits in every run. These came nearest.")
    if left_out := [f"{it.label} ({excesses[it.algorithm]})" for it in tried if it not in costs]:
        notes.append(f"Not listed, as they exceed the limits: {', '.join(left_out)}.")
    if racing is not None:
        if bound := bound_if_any(arms, racing.k, racing.epsilon, racing.delta, minimize):
            notes.insert(0, f"Lower bound: {bound}.")
        if are_alike and rounds != 1:
            notes.append("These means are all equal. Unequal means usually cost less.")
    if budget is None:
        notes[:0] = _remarks(costs, rounds, info.n)
    if info.wide_cells and any(cost.pulls_mean > info.wide_cells for cost in costs):
        notes.append(
            f"That is up to {rounded(max(cost.pulls_mean for cost in costs))} pulls, but the table "
            f"has only {info.wide_cells:,} cells. If its rows are items that all arms share, add "
            "--paired (paired=True), which never costs more than the table."
        )
    return Comparison(costs, notes, budget is not None, cells=info.item_cells)


def noisiest_arms(n: int, bounds: tuple[float, float] | None, sd: float | None) -> Arms:
    """Make n arms with equal means, whose rewards vary as much as `bounds` or `sd` allows."""
    rewards = reward_model(n, bounds=bounds, sd=sd)
    if not isinstance(rewards, Bounded):
        return Gaussian(np.zeros(n), rewards.span / 2)
    if bounds is None:
        return Bernoulli(np.full(n, 0.5))
    return Categorical(bounds, np.full((n, 2), 0.5))


def fitted_racing(racing: Racing, simulate: Callable[..., Trials], trials: int) -> Racing:
    """A copy of `racing` whose first round has the size that gives the fewest pulls in all.

    The cost can have several minima, and the lowest may be narrow. So this tries a fine grid of
    sizes on a few trials each, and gives more trials to fewer sizes in each pass.
    """
    history = simulate(racing, trials=range(_FIRST_TRIAL, _FIRST_TRIAL + 1), history=True).history
    assert history is not None
    arms, pulls = history[0][0]
    steps = (pulls / arms * 2 ** (step / _STEPS_A_DOUBLING) for step in _STEPS)
    sizes = sorted({min(math.ceil(size), 1 << 40) for size in steps})
    for share, kept in _STAGES:
        numbers = range(_FIRST_TRIAL, _FIRST_TRIAL + max(int(share * trials), _FEWEST_TRIALS))
        costs: dict[int, float] = {}
        for size in sizes:
            if arms * size < min(costs.values(), default=math.inf):  # Else this round costs more.
                runs = simulate(replace(racing, schedule=[size]), trials=numbers)
                costs[size] = runs.pulls.mean()
        sizes = sorted(costs, key=costs.__getitem__)[:kept]
    return replace(racing, schedule=sizes)


def _cheaper(designs: list[Cost], usual: Cost) -> list[Cost]:
    """The variants of the Racing algorithm that meet the limits with fewer pulls than `usual`.

    Each must also beat the variants kept before it, in mean pulls or in the worst case.
    """
    kept: list[Cost] = []
    for cost in designs:
        rivals = [rival for rival in [usual, *kept] if rival.within_limits == 1]
        on_average = all(cost.pulls_mean < rival.pulls_mean for rival in rivals)
        at_worst = all((cost.pulls_most or math.inf) < (rival.pulls_most or 0) for rival in rivals)
        if cost.within_limits == 1 and (on_average or at_worst):
            kept.append(cost)
    return kept


def _candidates(question: Mapping[str, Any], arms: ArmsInfo) -> Iterator[tuple[str, Any, bool]]:
    """The algorithms that give the guarantee asked for, without being told the true means.

    Yields each one's name, its parameters, and whether it takes about a round for each pull.
    """
    for name, traits in catalogue.CATALOGUE.items():
        settings = traits.settings_for(question)
        too_few_rounds = traits.plans_as_it_goes and question["rounds"] and not question["capacity"]
        unsuited = too_few_rounds if arms.rewards.items is None else not takes_items(traits.kind)
        if settings is None or traits.lacks(settings) or unsuited:
            continue
        if traits.kind is Thresholding and (question["capacity"] or not arms.item_cells):
            settings["rounds"] = None  # It takes `rounds` only on a finite table of items.
        slow = traits.by_pull or (traits.round_for_each_arm and arms.n > _MANY_ARMS)
        for variant in traits.variants.values() if "budget" in question else [{}]:
            yield name, {**settings, **variant}, slow
        can_fill = name in {"pairwise-racing", "thresholding"}
        if can_fill and question["rounds"] and question["capacity"]:
            yield name, {**settings, "fill": True}, slow


def _against_limits(runs: Trials, rounds: int | None, capacity: int | None) -> tuple[float, str]:
    """The share of the trials within the limits on rounds, and how the others exceeded them."""
    widest = np.zeros(len(runs))
    if capacity and runs.history:
        widest[:] = [max((it.pulls for it in trial), default=0) for trial in runs.history]
    was_cut = (runs.status == "round_limit") & (rounds is not None)
    is_late = was_cut | (runs.rounds > (rounds or math.inf))
    share = float(np.mean(~is_late & (widest <= (capacity or math.inf))))
    excess = f"{rounded(widest.max())} pulls in a round"
    if is_late.any():
        excess = f"{'more than' if was_cut.any() else 'up to'} {runs.rounds.max():,} rounds"
    return share, excess + f", but within them in {percent(share)} of runs" * bool(share)


def _cost(algorithm: Algorithm, runs: Trials, arms: ArmsInfo, within_limits: float) -> Cost:
    summary, by_round = runs.summary(), zip_longest(*runs.history or [])
    summary["error_interval"] = tuple(summary["error_interval"])
    return Cost(
        name=catalogue.name_of(algorithm),
        algorithm=algorithm,
        pulls_most=most_pulls(algorithm, arms.n, arms.rewards),
        within_limits=within_limits,
        round_pulls=tuple(fmean(it.pulls for it in records if it) for records in by_round),
        **{key: summary[key] for key in Cost.__dataclass_fields__ if key in summary},
    )


def _remarks(costs: list[Cost], rounds: int | None, n: int) -> Iterator[str]:
    if cut := [cost.label for cost in costs if cost.unfinished]:
        yield (
            f"Stopped by a limit in some runs: {', '.join(cut)}. If the means at rank k are tied "
            "or nearly so, raise epsilon."
        )
    within = [cost for cost in costs if rounds and cost.within_limits == 1]
    if lucky := [cost.label for cost in within if not getattr(cost.algorithm, "rounds", None)]:
        yield f"Within the limit on rounds here, but with no guarantee of that: {', '.join(lucky)}."
    if any(getattr(cost.algorithm, "schedule", None) for cost in costs):
        yield "--schedule is each arm's pulls in the first round, fitted to these arms."
    for cost in costs:
        if isinstance(cost.algorithm, Racing) and rounds == 1 and cost.round_pulls:
            each = cost.round_pulls[0] / n
            average = "" if each.is_integer() else " on average"
            yield f"racing takes {math.ceil(each):,} pulls of each arm{average}."

"""What each algorithm would cost on given arms."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from fastbandit import checks
from fastbandit.algorithms import catalogue
from fastbandit.algorithms.fixed_budget.uniform_allocation import UniformAllocation
from fastbandit.algorithms.racing.pairwise.algorithm import PairwiseRacing
from fastbandit.algorithms.racing.staged.algorithm import Racing
from fastbandit.arms.base import Arms, ArmsInfo, info_of
from fastbandit.comparison.bound import bound_if_any
from fastbandit.comparison.rows import Comparison, Cost, cost_of
from fastbandit.contract.algorithm import takes_items
from fastbandit.engine.batches import worker_count
from fastbandit.engine.drivers import checked_inputs
from fastbandit.engine.results import Trials
from fastbandit.engine.simulation import simulate
from fastbandit.reporting.progress_bar import ProgressOption, progress_reporter
from fastbandit.reporting.text import rounded

_ARMS_TO_SIMULATE = 2 * 10**7  # Sets the default number of trials: a few seconds in all.
_FEWER_WITH_MANY_ROUNDS = 30
_MOST_ROUNDS_AT_A_CAPACITY = 10_000
_MOST_ARMS_FOR_A_ROUND_EACH = 2000
_CLEARLY_CHEAPER = 0.9


def compare(
    arms: Arms,
    *,
    k: int = 1,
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
) -> list[Cost]:
    """Simulate each algorithm that can keep this guarantee, and list their costs, cheapest first.

    With a `budget` in place of `epsilon` and `delta`, list what it buys, fewest errors first.

    Args:
        arms: A pilot's data, or a guess. The costs hold as far as the real arms are like these.
        k: How many arms to choose.
        epsilon: The shortfall to tolerate, in the rewards' units. 0 asks for the exact top k.
        delta: The chance of failure.
        budget: The pulls to spend in all.
        rounds: The most rounds to use, if there is a limit.
        capacity: The most pulls in one round, if there is a limit.
        all: Also list the algorithms that go pull by pull, which take longer to simulate.
        rng: A seed, a Generator, or anything else that `numpy.random.default_rng` takes.
        trials: Runs of each algorithm. By default 1,000, or fewer for more than 20,000 arms.
        workers: Threads. By default, the cores that this process may use.
        progress: True for a bar on a terminal, or a function of (algorithms done, in all).
        minimize: Whether the lowest means are the best.

    >>> import fastbandit as fb
    >>> arms = fb.instances.uniform(500, rng=0)
    >>> compare(arms, k=5, epsilon=0.05, delta=0.1, rounds=3, rng=0)[0].name
    'racing'
    """
    info = info_of(arms, simulated=True)
    capacity = capacity if capacity is None else checks.whole("capacity", capacity, 1)
    if budget is None and epsilon is not None and delta is not None:
        racing = Racing(k=k, epsilon=epsilon, delta=delta, rounds=rounds)  # It accepts the most.
        checked_inputs(
            PairwiseRacing(k=k, epsilon=epsilon, delta=delta) if info.item_cells else racing,
            arms,
            minimize,
            simulated=True,
        )
        question = {"k": racing.k, "epsilon": racing.epsilon, "delta": racing.delta}
    elif budget is not None and epsilon is None and delta is None:
        checked_inputs(UniformAllocation(k=k, budget=budget), arms, minimize, simulated=True)
        rounds = rounds if rounds is None else checks.whole("rounds", rounds, 1)
        racing, question = None, {"k": k, "budget": budget}
    else:
        raise TypeError("compare needs epsilon and delta, or else a budget")
    listed = list(_candidates(question | {"rounds": rounds, "capacity": capacity}, info))
    usual = min(max(_ARMS_TO_SIMULATE // len(arms), 20), 1000)
    count = usual if trials is None else checks.whole("trials", trials, 1, 10**6)
    few = count if trials else max(usual // _FEWER_WITH_MANY_ROUNDS, 8)
    play = partial(
        simulate, arms=arms, rng=checks.seed(rng), workers=worker_count(workers), minimize=minimize
    )

    costs: list[Cost] = []
    notes: list[str] = []
    if not checks.flag("all", all):
        slow = [candidate.name for candidate in listed if candidate.pull_by_pull]
        listed = [candidate for candidate in listed if not candidate.pull_by_pull]
        if slow and rounds is None and capacity is None:
            notes.append(
                f"Not listed, as they need very many rounds: {', '.join(slow)}. Add --all "
                "(all=True)."
            )
    with progress_reporter(progress, "algorithms") as report:
        for done, (name, parameters, pull_by_pull) in enumerate(listed):
            report(done, len(listed))
            try:
                algorithm = catalogue.build(name, parameters)
                has_many = pull_by_pull or parameters.get("capacity")
                most = rounds if pull_by_pull else _MOST_ROUNDS_AT_A_CAPACITY if has_many else None
                runs = play(
                    algorithm,
                    trials=few if has_many else count,
                    history=not pull_by_pull,
                    max_rounds=most,
                )
            except ValueError as refusal:
                if catalogue.CATALOGUE[name].kind is Racing:
                    raise
                notes.append(f"Not listed: {name}, which refuses: {refusal}.")
                continue
            if fault := _past_a_limit(runs, rounds, capacity):
                notes.append(f"Not listed: {name}, which {fault}.")
            else:
                costs.append(cost_of(name, algorithm, runs))
        report(len(listed), len(listed))
    if racing is not None:
        bound = bound_if_any(arms, racing.k, racing.epsilon, racing.delta, minimize)
        if bound is not None:
            notes.insert(0, f"Lower bound: {bound}.")
        notes[:0] = _remarks(costs, rounds, partial(play, trials=min(count, 200)))
    if info.wide_cells and any(cost.pulls_mean > info.wide_cells for cost in costs):
        notes.append(
            f"That is up to {rounded(max(cost.pulls_mean for cost in costs))} pulls, but the table "
            f"has only {info.wide_cells:,} cells. If its rows are items that all arms share, add "
            "--paired (paired=True), which never costs more than the table."
        )
    return Comparison(costs, notes, racing is None, cells=info.item_cells)


class _Candidate(NamedTuple):
    name: str
    parameters: dict[str, Any]
    pull_by_pull: bool


def _candidates(question: Mapping[str, Any], arms: ArmsInfo) -> Iterator[_Candidate]:
    """The algorithms that can answer it with no tuning to the true means, and no weaker promise."""
    for name, traits in catalogue.CATALOGUE.items():
        settings = traits.settings_for(question)
        too_few_rounds = traits.plans_as_it_goes and question["rounds"] and not question["capacity"]
        unsuited = too_few_rounds if arms.rewards.items is None else not takes_items(traits.kind)
        if settings is None or traits.lacks(settings) or unsuited:
            continue
        slow = traits.by_pull or (
            traits.round_for_each_arm and arms.n > _MOST_ARMS_FOR_A_ROUND_EACH
        )
        for variant in traits.variants.values() if "budget" in question else [{}]:
            yield _Candidate(name, {**settings, **variant}, slow)


def _past_a_limit(runs: Trials, rounds: int | None, capacity: int | None) -> str | None:
    if rounds is not None and (runs.rounds.max() > rounds or (runs.status == "round_limit").any()):
        return (
            f"took more than {rounds:,} rounds"
            if runs.rounds.max() <= rounds
            else f"took up to {runs.rounds.max():,} rounds"
        )
    widest = (
        max((round.pulls for trial in runs.history or () for round in trial), default=0)
        if capacity
        else 0
    )
    if capacity and widest > capacity:
        return f"asked for {rounded(widest)} pulls in a round"
    return None


def _remarks(costs: list[Cost], rounds: int | None, play: Callable[..., Trials]) -> Iterator[str]:
    for cost in costs:
        if cost.unfinished:
            yield (
                f"{cost.name} was stopped by a limit in {cost.unfinished:,} of {cost.trials:,} "
                "trials. If the means at rank k are tied or nearly so, raise epsilon."
            )
        if rounds and not hasattr(cost.algorithm, "rounds"):
            yield f"{cost.name} kept to the round limit here, but does not promise to."
        if isinstance(cost.algorithm, Racing) and not cost.unfinished:
            yield from _cheaper_racing(cost.algorithm, cost.pulls_mean, play)


def _cheaper_racing(racing: Racing, pulls: float, play: Callable[..., Trials]) -> Iterator[str]:
    """Racing's grid is fixed beforehand, so a nearby setting may suit these arms much better."""
    changes: list[tuple[str, float, str]] = []
    if racing.epsilon:
        changes.append(("epsilon", racing.epsilon / 2, "the stricter"))
    if racing.rounds and racing.rounds > 1:
        changes.append(("rounds", racing.rounds - 1, "only"))
    for name, value, kind in changes:
        try:
            other = play(replace(racing, **{name: value})).pulls.mean()  # type: ignore[arg-type]
        except ValueError:  # These rewards allow no such epsilon.
            continue
        if other < _CLEARLY_CHEAPER * pulls:
            setting = f"{value} round(s)" if name == "rounds" else f"epsilon {value:g}"
            yield (
                f"racing is cheaper with {kind} {setting}: {rounded(other)} pulls, "
                f"{pulls / other:.1f} times fewer."
            )

"""Defines the commands `simulate` (one algorithm) and `compare` (several, side by side)."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np

import fastbandit as fb
from fastbandit import checks
from fastbandit.algorithms.catalogue import name_of, parameters_of
from fastbandit.arms.base import Arms, info_of
from fastbandit.cli import options
from fastbandit.cli.output import print_facts, print_json
from fastbandit.comparison.bound import bound_if_any
from fastbandit.comparison.compare import noisiest_arms
from fastbandit.contract.algorithm import k_of
from fastbandit.reporting.text import aligned, rounded, settings_text
from fastbandit.statistics.rewards import Binary, Bounded

_ARMS_SHOWN = 10


def simulate(
    arms: options.ArmsArgument,
    chosen: options.AlgorithmOptions,
    reading: options.ArmsOptions,
    trials: Annotated[int, "How many runs to simulate."] = 1000,
    seed: options.Seed = None,
    max_pulls: Annotated[int | None, "Stop a run at this many pulls."] = None,
    max_rounds: Annotated[int | None, "Stop a run at this many rounds."] = None,
    minimize: options.Minimize = False,
    workers: options.Workers = None,
    json: options.Json = False,
) -> None:
    """Simulate an algorithm many times, and print its cost and its error rate.

    \b
    Examples:
      fastbandit simulate uniform:2000 --algorithm delta-elimination -k 20 \\
          --epsilon 0.05 --delta 0.1 --trials 100000 --seed 0
      fastbandit simulate ads.csv --name-column ad --successes-column clicks --pulls-column views \\
          --algorithm racing -k 5 --epsilon 0.002 --delta 0.05 --rounds 3 --json
    """  # noqa: D301
    algorithm, seed = chosen.build(), checks.seed(seed)
    k = k_of(algorithm)
    instance = reading.load(arms, k or 1, seed)
    runs = fb.simulate(
        algorithm, instance, trials=trials, rng=seed, workers=workers, max_pulls=max_pulls,
        max_rounds=max_rounds, minimize=minimize, progress=True,
    )  # fmt: skip
    summary, name, parameters = runs.summary(), name_of(algorithm), parameters_of(algorithm)
    times = np.bincount(runs.selected[runs.selected >= 0])
    ever = np.flatnonzero(times)
    favourites = [
        {"arm": arm, "name": instance.names and instance.names[arm], "share": times[arm] / trials}
        for arm in ever[np.argsort(-times[ever], kind="stable")[:_ARMS_SHOWN]].tolist()
    ]
    epsilon, delta = getattr(algorithm, "epsilon", 0.0), getattr(algorithm, "delta", None)
    bound = bound_if_any(instance, k, epsilon, delta, minimize) if k else None
    if json:
        summary["lower_bound"] = bound and bound.pulls
        setting = {"algorithm": name, "parameters": parameters, "arms": len(instance)}
        print_json({**setting, **summary, "most_chosen": favourites})
        return
    low, high = summary["error_interval"]
    pulls, rounds = rounded(summary["pulls_mean"]), rounded(summary["rounds_mean"])
    cut, cells = summary["unfinished"], info_of(instance).item_cells
    print_facts({
        "algorithm": f"{name} ({', '.join(settings_text(parameters))})",
        "guarantee": runs.guarantee,
        "arms": f"{len(instance):,} from {arms}",
        "trials": f"{trials:,}, with seed {seed}",
        "error rate": f"{summary['error_rate']:.3g} (95% CI: {low:.2g} to {high:.2g})",
        "pulls": f"{pulls} on average, 95th percentile {rounded(summary['pulls_p95'])}",
        **({"of the table": f"{summary['pulls_mean'] / cells:.1%}"} if cells else {}),
        **({"lower bound": bound} if bound else {}),
        "rounds": f"{rounds} on average, at most {summary['rounds_max']:,}",
        "unfinished": f"{cut:,} (stopped by a limit, so with no guarantee)" if cut else 0,
    })  # fmt: skip
    if not reading.redraw:
        rows = [[str(row["name"] or row["arm"]), f"{row['share']:.1%}"] for row in favourites]
        print("\n" + aligned([["most chosen", "of trials"], *rows], right=[1]))


def compare(
    arms: options.ArmsArgument,
    question: options.QuestionOptions,
    *,
    every: Annotated[bool, "Also list pull-by-pull methods.", "--all"] = False,
    reading: options.ArmsOptions,
    trials: Annotated[int | None, "Runs of each algorithm; up to 1000 by default."] = None,
    seed: options.Seed = None,
    minimize: options.Minimize = False,
    workers: options.Workers = None,
    json: options.Json = False,
) -> None:
    """List each algorithm's cost, cheapest first, or its error rate on a fixed budget.

    uniform:N and normal:N are the same arms under any --seed, which sets only the trials.

    \b
    Examples:
      fastbandit compare uniform:2000 -k 20 --epsilon 0.01 --delta 0.1 --rounds 4
      fastbandit compare 6 --epsilon 0.15 --delta 0.1 --rounds 1     # sample size for 6 arms
      fastbandit compare votes.csv --rating-columns bad=1,fair=2,good=3 --epsilon 0.1 --delta 0.05
      fastbandit compare ads.csv --budget 20000
      fastbandit compare models.csv --paired --epsilon 0.01 --delta 0.05
    """  # noqa: D301
    seed = checks.seed(seed)
    if not arms.isdecimal() or Path(arms).exists():
        instance = reading.load(arms, question.k, seed=0)
    elif question.epsilon and replace(reading, sd=None, bounds=None) == options.ArmsOptions():
        instance = noisiest_arms(checks.arm_count(int(arms)), reading.bounds, reading.sd)
    else:
        raise ValueError("a bare number of arms needs --epsilon above 0, and takes no columns")
    costs = fb.compare(
        instance, **vars(question), all=every, rng=seed, trials=trials, workers=workers,
        minimize=minimize, progress=True,
    )  # fmt: skip
    cells = info_of(instance).item_cells
    if json:
        print_json([
            {**vars(cost), "algorithm": cost.name, "parameters": parameters_of(cost.algorithm)}
            | ({"table_share": cost.pulls_mean / cells} if cells else {})
            for cost in costs
        ])  # fmt: skip
        return
    print(costs)
    for cost in [cost for cost in costs if cost.round_pulls][:1]:
        _print_command(cost, instance, reading, minimize)


def _print_command(
    cost: fb.Cost, instance: Arms, reading: options.ArmsOptions, minimize: bool
) -> None:
    """Print the `experiment create` command that runs a compared algorithm on real arms."""
    flags = []
    for key, value in parameters_of(cost.algorithm).items():
        if value is not None and value is not False:
            text = ",".join(map(str, value)) if isinstance(value, list) else shlex.quote(str(value))
            flags.append(f"--{key}" if value is True else f"--{key} {text}")
    declaration, assumed = _declared_rewards(instance, reading)
    flags += [*filter(None, [declaration]), *["--minimize"] * minimize]
    inputs = "--arms NAMES" + " --items ITEMS" * reading.paired
    print(f"\nTo run {cost.label} on real arms:")
    print("  fastbandit experiment create FILE", inputs, "--algorithm", cost.name, *flags)
    print("FILE is a new file that will hold the experiment, such as test.db.")
    print("NAMES is a file that lists the arms' names, or else their number.")
    if reading.paired:
        print("ITEMS is a file that lists the items' ids, or else their number.")
    print(f"The command declares that {assumed}. Change that if it is not so.")


def _declared_rewards(instance: Arms, reading: options.ArmsOptions) -> tuple[str, str]:
    """The flags that declare rewards like those of these arms, and the same in words."""
    rewards = info_of(instance).rewards
    if not isinstance(rewards, Bounded):
        sd = _shortest(rewards.span / 2)
        return f"--sd {sd} --normal", f"rewards are normal, with an sd of {sd}"
    if isinstance(rewards, Binary) and not reading.paired:
        return "--binary", "each reward is 0 or 1"
    low, high = _shortest(rewards.low), _shortest(rewards.high)
    if reading.paired and (low, high) == ("0", "1"):
        return "", "each reward is from 0 to 1"
    if not (reading.bounds or reading.rating_columns):  # Real pulls may pass a pilot's extremes.
        low, high = "LOW", "HIGH"
    return f"--bounds {low} {high}", f"each reward is from {low} to {high}"


def _shortest(number: float) -> str:
    return repr(number).removesuffix(".0")

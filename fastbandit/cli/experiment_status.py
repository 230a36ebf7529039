"""What the experiment commands print and draw."""

import math
from pathlib import Path

import numpy as np

from fastbandit.algorithms.catalogue import name_of
from fastbandit.checks import extras
from fastbandit.cli.output import notify, print_facts, print_json
from fastbandit.contract.algorithm import NO_GUARANTEE
from fastbandit.experiment.hand_in import Receipt
from fastbandit.experiment.live import Experiment
from fastbandit.experiment.records import Progress
from fastbandit.experiment.state import ExperimentState
from fastbandit.kernels.runtime.types import Array
from fastbandit.reporting.text import aligned, printable

_LABELS_SHOWN = 10
_RIVALS_SHOWN = 10
_COUNTS_SHOWN = 50
_ARMS_DRAWN = 40


def show_receipt(state: ExperimentState, receipt: Receipt, json: bool) -> None:
    """Say what was counted, arm by arm, and what is still owed."""
    progress, (arms, pulls, sums) = Experiment(state).progress(), receipt.counted
    names = state.roster.names_of(arms)
    if json:
        counted = {"arms": arms, "names": names, "pulls": pulls, "sums": sums}
        print_json(
            receipt._asdict() | {"counted": counted, "round": progress.round, "owed": progress.owed}
        )
        return
    if receipt.rows:
        print(printable(f"Recorded {receipt.rows:,} row(s) as {', '.join(receipt.labels)}."))
        rows = [
            [str(names[at] if names else arms[at]), f"{pulls[at]:,}", f"{sums[at]:,.10g}"]
            for at in range(min(arms.size, _COUNTS_SHOWN))
        ]
        print(aligned([["arm", "pulls", "sum"], *rows], right=[1, 2]))
        if arms.size > _COUNTS_SHOWN:
            print(
                f"... {arms.size:,} arms and {pulls.sum():,} pulls in all; --json lists every arm."
            )
    if receipt.repeated:
        print(f"Left out {receipt.repeated:,} row(s) that were recorded before.")
        print("If they really are further pulls, hand them in with a new --label.")
    if progress.owed:
        print(f"Round {progress.round} is still owed {progress.owed:,} pull(s).")
    elif not progress.done:
        print(f"Round {progress.round} is complete; close it with advance.")


def show(state: ExperimentState, json: bool, every_arm: bool = False) -> None:
    """Print the progress or the result."""
    experiment = Experiment(state)
    with state.current():
        progress, result = experiment.progress(), experiment.result
        promise = state.standing().promise_now()
    name = name_of(state.settings.algorithm)
    if json:
        print_json({"algorithm": name, **vars(progress), "status": result and result.status})
        return
    facts = {
        "algorithm": name,
        "so far": f"{progress.rounds:,} round(s) closed, {progress.pulls:,} pull(s) told",
    }
    has_data = progress.table["pulls"].any()
    if result:
        facts |= {"state": f"done ({result.status})", "guarantee": result.guarantee}
    else:
        facts["arms in play"] = f"{progress.arms_in_play:,} of {state.settings.n:,}"
        facts[f"round {progress.round}"] = (
            f"costs {progress.round_pulls:,} pull(s), of which {progress.owed:,} are still owed"
        )
        if not has_data or progress.guarantee == NO_GUARANTEE:
            facts["guarantee at the end"] = progress.guarantee
        if has_data:
            facts["certified epsilon"] = f"{progress.certified_epsilon:.3g}"
            facts["if stopped now"] = (
                "No promise could be made yet." if promise == NO_GUARANTEE else promise
            )
    if progress.labels:
        earlier = ["..."] * (len(progress.labels) > _LABELS_SHOWN)
        facts["its batches"] = ", ".join([*earlier, *progress.labels[-_LABELS_SHOWN:]])
    print_facts(facts)
    if has_data or progress.best.size:
        _show_table(
            state, progress, state.settings.n if every_arm else progress.best.size + _RIVALS_SHOWN
        )


def _best_first(state: ExperimentState, progress: Progress, most: int) -> dict[str, Array]:
    table = progress.table
    ranks = np.where(table["state"] == "withdrawn", 3, 1 + (table["state"] == "out"))
    ranks[progress.best] = 0
    order = np.lexsort((-state.settings.rewards.sign * table["mean"], ranks))[:most]
    return {name: column[order] for name, column in table.items()}


def _show_table(state: ExperimentState, progress: Progress, most: int) -> None:
    table = _best_first(state, progress, most)
    widths = table["upper"] - table["lower"]
    narrowest = widths[np.isfinite(widths)].min(initial=state.settings.rewards.span)
    decimals = max(2 - math.floor(math.log10(max(narrowest, 1e-12))), 0)
    rows = [
        [
            str(name),
            f"{pulls:,}",
            *("" if math.isnan(x) else f"{x:.{decimals}f}" for x in numbers),
            own,
        ]
        for name, pulls, *numbers, own in zip(*table.values(), strict=True)
    ]
    print("\n" + aligned([list(table), *rows], right=range(1, 5)))
    if (hidden := state.settings.n - len(rows)) > 0:
        print(f"... and {hidden:,} more; status --all lists every arm.")
    print(f"\n{_meaning_of_intervals(progress)}.")


def _meaning_of_intervals(progress: Progress) -> str:
    return f"All intervals hold at all times, but for a chance of {progress.delta:g}"


def save_picture(state: ExperimentState, path: Path) -> None:
    """Draw the best arms' intervals."""
    extras.require("study")
    from fastbandit.reporting.interval_plot import draw_intervals  # noqa: PLC0415 - needs the extra

    progress = Experiment(state).progress()
    table = _best_first(state, progress, _ARMS_DRAWN)
    title = _meaning_of_intervals(progress)
    if state.settings.n > _ARMS_DRAWN:
        title = f"The best {_ARMS_DRAWN} of {state.settings.n:,} arms\n{title}"
    draw_intervals(table, title).savefig(path, dpi=150)
    notify(f"The picture is in {path}.")

"""What the experiment commands print and draw."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from fastbandit.checks import extras
from fastbandit.cli.output import notify, print_facts, print_json
from fastbandit.contract.guarantees import NO_GUARANTEE
from fastbandit.experiment.assessment import RESULT_NOT_STORED, Assessment, Progress
from fastbandit.experiment.file import ExperimentFile, Receipt
from fastbandit.experiment.live import Experiment
from fastbandit.experiment.store import exact_sum
from fastbandit.kernels.runtime.types import Array
from fastbandit.reporting.text import aligned, printable

_LABELS_SHOWN = 10
_RIVALS_SHOWN = 10
_COUNTS_SHOWN = 50
_ARMS_DRAWN = 40


def show_receipt(experiment: ExperimentFile[Any], receipt: Receipt, json: bool) -> None:
    """Say what was counted, arm by arm, and what is still owed."""
    with experiment.facts() as facts:
        round, owed = (None, 0) if facts.done else (facts.round, exact_sum(facts.owed()))
    arms, totals = receipt.counted
    pulls, sums = totals.pulls.astype(np.int64), totals.sums
    names = experiment.arm_list.names_of(arms)
    if json:
        counted = {"arms": arms, "names": names, "pulls": pulls, "sums": sums}
        print_json(receipt._asdict() | {"counted": counted, "round": round, "owed": owed})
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
        print(
            f"Left out {receipt.repeated:,} row(s) that were recorded before."
            + experiment.on_repeats
        )
    if receipt.unasked:
        print(f"Left out {receipt.unasked:,} row(s) that no round has asked for so far.")
    if owed:
        print(f"Round {round} is still owed {owed:,} pull(s).")
    elif round:
        print(f"Round {round} is complete; close it with advance.")


def show_design(experiment: ExperimentFile[Any], most_pulls: int | None, json: bool) -> None:
    """Print a new experiment, with its first round and any hard bound on its pulls."""
    with experiment.facts() as facts:
        pulls = facts.outcome.pulls
    design: dict[str, Any] = {"pulls_most": most_pulls} if json else {}
    if pulls.size and not json:
        counts = " to ".join(f"{count:,}" for count in sorted({pulls.min(), pulls.max()}))
        design["first round"] = f"{counts} pull(s) of each of {pulls.size:,} arm(s)"
        design |= {"in all": f"at most {most_pulls:,} pull(s)"} if most_pulls else {}
    show(experiment, json, more=design)


def show(
    experiment: ExperimentFile[Any], json: bool, every_arm: bool = False,
    more: dict[str, Any] | None = None,
) -> None:  # fmt: skip
    """Print the progress or the result, and any `more` facts."""
    with experiment.facts() as stored:
        assessment = Assessment(stored, experiment.arm_list)
        progress, promise = assessment.progress(), assessment.promise_now()
        result = stored.result and assessment.result()
    name = experiment.settings.algorithm["name"]
    if json:
        status = result and result.status
        print_json({"algorithm": name, **vars(progress), "status": status, **(more or {})})
        return
    facts = {
        "algorithm": name,
        "so far": f"{progress.rounds:,} round(s) closed, {progress.pulls:,} pull(s) told",
    }
    has_data = progress.table["pulls"].any()
    if result:
        facts |= {"state": f"done ({result.status})", "guarantee": result.guarantee}
    elif progress.done:
        facts["state"] = f"done, but {RESULT_NOT_STORED}."
    else:
        facts["arms in play"] = f"{progress.arms_in_play:,} of {experiment.settings.n:,}"
        facts[f"round {progress.round}"] = (
            f"costs {progress.round_pulls:,} pull(s), of which {progress.owed:,} are still owed"
        )
        if not has_data or progress.guarantee == NO_GUARANTEE or progress.unsteady:
            facts["guarantee at the end"] = progress.guarantee
        if has_data and not progress.unsteady:
            facts["certified epsilon"] = f"{progress.certified_epsilon:.3g}"
            facts["if stopped now"] = (
                "No promise could be made yet." if promise == NO_GUARANTEE else promise
            )
    if progress.labels:
        earlier = ["..."] if len(progress.labels) > _LABELS_SHOWN else []
        facts["its batches"] = ", ".join([*earlier, *progress.labels[-_LABELS_SHOWN:]])
    print_facts(facts | (more or {}))
    if has_data or progress.best.size:
        _show_table(
            experiment,
            progress,
            experiment.settings.n if every_arm else progress.best.size + _RIVALS_SHOWN,
        )


def _best_first(experiment: ExperimentFile[Any], progress: Progress, most: int) -> dict[str, Array]:
    table = progress.table
    ranks = np.where(table["state"] == "withdrawn", 3, 1 + (table["state"] == "out"))
    ranks[progress.best] = 0
    order = np.lexsort((-experiment.settings.rewards.sign * table["mean"], ranks))[:most]
    return {name: column[order] for name, column in table.items()}


def _show_table(experiment: ExperimentFile[Any], progress: Progress, most: int) -> None:
    table = _best_first(experiment, progress, most)
    widths = table["upper"] - table["lower"]
    narrowest = widths[np.isfinite(widths) & (widths > 0)].min(
        initial=experiment.settings.rewards.span / 2
    )
    decimals = max(2 - math.floor(math.log10(max(narrowest, 1e-12))), 0)

    def text(value: object) -> str:
        if isinstance(value, float):
            return "" if math.isnan(value) else f"{value:.{decimals}f}"
        return f"{value:,}" if isinstance(value, int) else str(value)

    if "beaten" in table:
        percents = np.floor(100 * table["beaten"]).tolist()
        table["beaten"] = np.array(["" if math.isnan(it) else f"{it:.0f}%" for it in percents])
    table["name"] = table["name"].astype(str)
    rows = [
        list(map(text, row)) for row in zip(*map(np.ndarray.tolist, table.values()), strict=True)
    ]
    print("\n" + aligned([list(table), *rows], right=range(1, len(table) - 1)))
    if (hidden := experiment.settings.n - len(rows)) > 0:
        print(f"... and {hidden:,} more; status --all lists every arm.")
    print(f"\n{_meaning_of_intervals(progress)}")
    if "beaten" in table and not progress.done:
        print("It ends when the evidence against each arm that does not lead is 100%.")


def _meaning_of_intervals(progress: Progress) -> str:
    steady = f"All intervals hold at all times, but for a chance of {progress.delta:g}."
    return progress.unsteady or steady


def save_picture(experiment: ExperimentFile[Any], path: Path) -> None:
    """Draw the best arms' intervals."""
    extras.require("study")
    from fastbandit.reporting.interval_plot import draw_intervals  # noqa: PLC0415 - needs the extra

    progress = Experiment(experiment).progress()
    if progress.unsteady:
        raise ValueError(f"there are no intervals to draw. {progress.unsteady}")
    table = _best_first(experiment, progress, _ARMS_DRAWN)
    title = _meaning_of_intervals(progress)
    if experiment.settings.n > _ARMS_DRAWN:
        title = f"The best {_ARMS_DRAWN} of {experiment.settings.n:,} arms\n{title}"
    draw_intervals(table, title).savefig(path, dpi=150)
    notify(f"The picture is in {path}.")

"""The `fastbandit experiment` commands, which run a live experiment from the shell."""

import io
import os
import sys
import uuid
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import numpy as np
from typer import Argument

from fastbandit import checks
from fastbandit.arms.reading import read_names
from fastbandit.cli import options
from fastbandit.cli.output import notify, print_facts, print_json
from fastbandit.contract.algorithm import most_pulls
from fastbandit.contract.guarantees import NO_GUARANTEE, rounded_up
from fastbandit.engine.evidence import GapTable
from fastbandit.experiment import result_tables
from fastbandit.experiment.arm_list import exact_sum
from fastbandit.experiment.assessment import Assessment, Progress
from fastbandit.experiment.file import OpenRequest
from fastbandit.experiment.live import Experiment, OpenFile, open_file
from fastbandit.experiment.on_items import ItemFile
from fastbandit.reporting import gap_display
from fastbandit.reporting.text import aligned, printable, write_csv
from fastbandit.tables.paired import read_item_labels
from fastbandit.tables.table import ReadOptions

_Rows: TypeAlias = Iterable[Iterable[object]]
_OF_RESULTS = "name_column", "successes_column", "pulls_column", "reward_column", "user_column"
_LABELS_SHOWN = 10
_RIVALS_SHOWN = 10
_COUNTS_SHOWN = 50
_NO_PROMISE_YET = "No promise could be made yet."
_ON_MEANS = "Means pool all rounds, and a winner's is biased upwards."

HELP = """Run an algorithm on real rewards, round by round, in one file.

\b
Example:
  fastbandit experiment create ads.db --arms ads.csv --algorithm racing -k 3 \\
      --epsilon 0.01 --delta 0.05 --rounds 3 --binary
  fastbandit experiment ask ads.db --out round1.csv     # then fill in its sums
  fastbandit experiment tell ads.db round1.csv
  fastbandit experiment advance ads.db
"""

File = Annotated[Path, Argument(metavar="FILE", help="The experiment's file.")]
Against = Annotated[str | None, "Take the gaps over this arm, such as the incumbent.", "NAME"]


def create(
    file: File,
    arms: Annotated[str, "How many arms, or a file of their names."],
    chosen: options.AlgorithmOptions,
    columns: options.ResultColumns,
    wide: options.Wide = False,
    arm_columns: options.ArmColumns = None,
    items: Annotated[str | None, "How many items all arms share, or a file of their ids."] = None,
    item_column: options.ItemColumn = None,
    earlier: Annotated[Path | None, "Older results, to guide the first pulls.", "FILE"] = None,
    running_totals: Annotated[bool, "Each earlier row is an arm's total so far."] = False,
    binary: Annotated[bool, "Each reward is 0 or 1."] = False,
    bounds: options.Bounds = None,
    sd: Annotated[float | None, "In place of --bounds: one pull's sd."] = None,
    normal: Annotated[bool, "With --sd: rewards are normal."] = False,
    minimize: options.Minimize = False,
    seed: options.Seed = None,
    json: options.Json = False,
) -> None:
    """Start an experiment in a new file, and show how many pulls its first round requests."""
    algorithm, keywords = chosen.build(), columns.keywords(arm_columns)
    of_earlier = ReadOptions(**keywords)
    if columns.user_column and not earlier:
        raise ValueError("--user-column goes with --earlier here; give it to tell as well")
    if item_column is not None and items is None:
        raise ValueError("--item-column goes with --items")
    reading = ReadOptions(**{key: it for key, it in keywords.items() if key not in _OF_RESULTS})
    # With --earlier, --where filters that file, and not a separate file of arms.
    for_names = replace(reading, where=None) if earlier and Path(arms) != earlier else reading
    naming = replace(for_names, name_column=columns.name_column)
    names = [] if arms.isdecimal() else read_names(arms, naming, wide)
    listed: int | list[str] | None = int(items) if items and items.isdecimal() else None
    if items is not None and listed is None:
        # If the arms are in another file, only --where COLUMN=* applies to the file of items.
        every = {key: values for key, values in (reading.where or {}).items() if values == ["*"]}
        reading = replace(reading, where=every) if names and items != arms else for_names
        listed = read_item_labels(items, {*names}, replace(reading, item_column=item_column))
    flags = result_tables.CountingFlags(running_totals=running_totals)
    before = result_tables.TableInput(earlier, of_earlier, flags) if earlier else None
    Experiment.create(
        file, algorithm, names or int(arms), rng=seed, binary=binary, bounds=bounds or ..., sd=sd,
        normal=normal, minimize=minimize, earlier=before, items=listed,
    )  # fmt: skip
    opened = open_file(file)
    pulls, settings = opened.decision.pulls, opened.settings
    most = most_pulls(algorithm, settings.n, settings.rewards, has_earlier_data=bool(earlier))
    design: dict[str, Any] = {"pulls_most": most} if json else {}
    if pulls.size and not json:
        counts = " to ".join(f"{count:,}" for count in sorted({pulls.min(), pulls.max()}))
        design["first round"] = f"{counts} pull(s) of each of {pulls.size:,} arm(s)"
        design |= {"in all": f"at most {most:,} pull(s)"} if most else {}
    _show(opened, json, more=design)


def ask(
    file: File,
    out: Annotated[Path | None, "A new CSV file. By default, standard output."] = None,
    json: options.Json = False,
) -> None:
    """Write a CSV sheet of the open round's pending pulls, with a column of results to fill in."""
    request, header, rows = _sheet_of(open_file(file))
    if json and out:
        raise ValueError("--out writes a CSV file, so it cannot be combined with --json")
    if json:
        print_json(request.to_dict())
    elif out:
        _save_sheet(out, header, rows)
    else:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", newline="")
        if sys.stdout.isatty():
            rows = ([printable(it) if isinstance(it, str) else it for it in row] for row in rows)
        write_csv(sys.stdout, header, rows)
    if request.arms.size == 0:
        notify(f"Round {request.round} has no pending pulls; close it with advance.")
    elif out:
        asked = f"{request.pulls.sum():,} pull(s) of {request.arms.size:,} arm(s)"
        notify(f"Round {request.round}: {asked}, in {out}.")


def tell(
    file: File,
    results: Annotated[
        Path, Argument(metavar="RESULTS", help="A filled-in sheet, or a log of single pulls.")
    ],
    columns: options.ResultColumns,
    item_column: options.ItemColumn = None,
    repeats: Annotated[str | None, "mean: average repeats on one item."] = None,
    round: Annotated[
        int | None, "The results' round. By default the file's, or the open one."
    ] = None,
    label: Annotated[str | None, "Count the whole file as one new batch of this name."] = None,
    id_column: Annotated[
        list[str] | None, "Count each id once. Repeat it if several columns make an id."
    ] = None,
    running_totals: Annotated[bool, "RESULTS has all pulls so far; count the rise."] = False,
    since_start: Annotated[bool, "The running totals leave out --earlier's data."] = False,
    new_rows: Annotated[bool, "Every row is a new pull."] = False,
    bounds: options.Bounds = None,
    json: options.Json = False,
) -> None:
    """Record a file of results. If some rows may be repeats, it refuses and names a flag to add."""
    id_columns = tuple(id_column or ())
    flags = result_tables.CountingFlags(new_rows, running_totals, id_columns, since_start)
    reading = ReadOptions(**columns.keywords(), item_column=item_column, repeats=repeats)
    told = result_tables.TableInput(results, reading, flags, round, label or None, bounds)
    opened = open_file(file)
    _show_receipt(opened, opened.tell_table(told), json)


def retract(
    file: File, label: Annotated[str, Argument(help="The batch's label, from tell or status.")]
) -> None:
    """Remove a batch of results that was recorded in the experiment's open round."""
    Experiment.open(file).retract(label)
    print(printable(f"Retracted {label}."))


def advance(
    file: File,
    force: Annotated[bool, "Close it with pulls pending, and lose any guarantee."] = False,
    round: Annotated[int | None, "The round to close. A repeat changes nothing."] = None,
    json: options.Json = False,
) -> None:
    """Close the experiment's open round, and let the algorithm choose the next round's pulls."""
    opened = open_file(file)
    Experiment(opened).advance(force=force, round=round)
    _show(opened, json)


def withdraw(
    file: File,
    arms: Annotated[list[str], Argument(help="The arms' names, or else their indices.")],
    json: options.Json = False,
) -> None:
    """Never request or choose these arms again. Do not withdraw an arm because of its rewards."""
    opened = open_file(file)
    by_index = opened.arm_list.names is None and all(map(str.isdecimal, arms))
    Experiment(opened).withdraw(list(map(int, arms)) if by_index else arms)
    _show(opened, json)


def stop(file: File, json: options.Json = False) -> None:
    """End the experiment now, with the best arms and the guarantee that its data support."""
    opened = open_file(file)
    Experiment(opened).stop()
    _show(opened, json)


def status(
    file: File,
    against: Against = None,
    plot: Annotated[Path | None, "Save a picture of the gaps, as .png, .pdf or .svg."] = None,
    every: Annotated[bool, "List every arm, not only the best.", "--all"] = False,
    json: options.Json = False,
) -> None:
    """Show an experiment's progress or result, with each arm's gap and confidence interval."""
    opened = open_file(file)
    if plot:
        _save_picture(opened, plot, against)
    _show(opened, json, every, against)


def report(
    file: File,
    out: Annotated[Path | None, "The page. By default, FILE with .html."] = None,
    against: Against = None,
) -> None:
    """Write an experiment's answer, gaps and sample sizes as one HTML page that works offline."""
    experiment = Experiment.open(file)
    outcome = experiment.result or experiment.progress()
    page = outcome.report(out or file.with_suffix(".html"), against)
    notify(f"The report is in {page}.")


COMMANDS = create, ask, tell, retract, advance, withdraw, stop, status, report


def _sheet_of(file: OpenFile) -> tuple[OpenRequest, list[str], _Rows]:
    """Return the pending pulls, and the header and rows of a CSV form for their results."""
    with file.transaction():
        # The number rises with every batch and every round, so a new request has a new sheet.
        number, request = file.store.batches_ever() + len(file.history), file.ask()
    version = "v1" if request.items is None else "v2"
    start = request.round, f"{version}-{file.settings.token[:6]}-{number}"
    indices, wanted = request.arms.tolist(), request.items or request.pulls.tolist()
    arms = zip(indices, request.names or indices, wanted, strict=True)
    if not isinstance(file, ItemFile):
        return request, result_tables.SHEET_COLUMNS, ((*start, *arm, None) for arm in arms)
    rows = (
        (*start, index, file.items.place_of(str(item)), name, item, None)
        for index, name, items in arms
        for item in items
    )
    return request, result_tables.ITEM_SHEET_COLUMNS, rows


def _save_sheet(path: Path, header: list[str], rows: _Rows) -> None:
    """Write a form for results to a new CSV file, which appears whole or not at all."""
    if path.exists():
        raise ValueError(f"{path} exists already, and may hold results; choose another name")
    draft = path.with_name(f".draft-{uuid.uuid4().hex}")
    try:
        with draft.open("x", newline="", encoding="utf-8-sig") as text:
            write_csv(text, header, rows)
            text.flush()
            os.fsync(text.fileno())
        draft.replace(path)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def _show_receipt(file: OpenFile, receipt: result_tables.Receipt, json: bool) -> None:
    """Print the pulls and sums that `tell` recorded for each arm, and the pulls still pending."""
    with file.transaction():
        round, pending = (None, 0) if file.done else (file.round, exact_sum(file.pending()))
    arms, totals = receipt.counted
    pulls, sums = totals.pulls.astype(np.int64), totals.sums
    names = file.arm_list.names_of(arms)
    if json:
        counted = {"arms": arms, "names": names, "pulls": pulls, "sums": sums}
        print_json(receipt._asdict() | {"counted": counted, "round": round, "owed": pending})
        return
    if receipt.rows:
        print(printable(f"Recorded {receipt.rows:,} row(s) as {', '.join(receipt.labels)}."))
        rows = [
            [str(names[at] if names else arms[at]), f"{pulls[at]:,}", f"{sums[at]:,.10g}"]
            for at in range(min(arms.size, _COUNTS_SHOWN))
        ]
        print(aligned([["arm", "pulls", "sum"], *rows], right=[1, 2]))
        if arms.size > _COUNTS_SHOWN:
            in_all = f"{arms.size:,} arms and {pulls.sum():,} pulls in all"
            print(f"... {in_all}; --json lists every arm.")
    if receipt.repeated:
        advice = " If they really are further pulls, tell them with a new --label."
        advice *= file.settings.rewards.items is None
        print(f"Left out {receipt.repeated:,} row(s) that were recorded before.{advice}")
    if receipt.unasked:
        unasked = f"{receipt.unasked:,} of the new row(s)"
        print(f"No round has asked for {unasked} yet, so they are kept.")
    if pending:
        print(f"Round {round} has {pending:,} pending pull(s).")
    elif round:
        print(f"Round {round} is complete; close it with advance.")


def _show(
    file: OpenFile, json: bool, every_arm: bool = False,
    against: str | None = None, more: dict[str, Any] | None = None,
) -> None:  # fmt: skip
    """Print an experiment's progress or result, as text or JSON, with the extra fields `more`."""
    with file.transaction():
        assessment = Assessment(file)
        progress, ending = assessment.progress(), file.result and file.result.about["status"]
    name, evidence = file.settings.algorithm["name"], assessment.run_evidence
    if json:
        ends = {"status": ending, "gaps": progress.gaps(against)}
        print_json({"algorithm": name, **progress.to_dict(), **ends, **(more or {})})
        return
    lines = {
        "algorithm": name,
        "so far": f"{progress.rounds:,} round(s) closed, {progress.pulls:,} pull(s) told",
    }
    has_gaps = evidence.finder.observed.pulls.any()
    if ending:
        lines["state"] = f"done ({ending})"
        lines |= {"answer": evidence.answer(), "guarantee": progress.guarantee}
    elif progress.done:
        lines["state"] = f"done, but {file.why_no_result}."
    else:
        lines["arms in play"] = f"{progress.arms_in_play:,} of {file.settings.n:,}"
        requests = f"requests {progress.round_pulls:,} pull(s)"
        lines[f"round {progress.round}"] = f"{requests}, of which {progress.owed:,} are pending"
        if not has_gaps or progress.guarantee == NO_GUARANTEE or progress.unsteady:
            lines["guarantee at the end"] = progress.guarantee
        if has_gaps and not evidence.withheld:
            promise = assessment.promise_now()
            lines["certified epsilon"] = f"{rounded_up(progress.certified_epsilon):g}"
            lines["if stopped now"] = _NO_PROMISE_YET if promise == NO_GUARANTEE else promise
    if progress.labels:
        earlier = ["..."] if len(progress.labels) > _LABELS_SHOWN else []
        lines["its batches"] = ", ".join([*earlier, *progress.labels[-_LABELS_SHOWN:]])
    print_facts(lines | (more or {}))
    if has_gaps or progress.table["pulls"].any() or progress.best.size:
        most = file.settings.n if every_arm else progress.best.size + _RIVALS_SHOWN
        _show_table(evidence.table(against), progress, most)


def _show_table(table: GapTable, progress: Progress, most: int) -> None:
    """Print up to `most` arms' mean differences from a reference, beside their pulls and means."""
    arms = table.arms[:most]
    shown = ["pulls", "mean", "earlier"] + ([] if progress.done else ["beaten"])
    columns = {name: column[:most] for name, column in table.columns.items()}
    columns |= {name: progress.table[name][arms] for name in shown if name in progress.table}
    rows = gap_display.text_rows(columns)
    print("\n" + aligned(rows, right=range(2, len(rows[0]))))
    if (hidden := table.arms.size - arms.size) > 0:
        print(f"... and {hidden:,} more; status --all lists every arm.")
    notes = [f"Gaps are over {table.reference}.", *table.meaning, _ON_MEANS]
    if progress.unsteady and progress.unsteady not in notes:
        notes.append(progress.unsteady)
    if "beaten" in columns:
        notes.append("The run ends when each arm that does not lead is 100% beaten.")
    print("", *map(printable, notes), sep="\n")


def _save_picture(file: OpenFile, path: Path, against: str | None) -> None:
    """Save a plot of the best arms' mean differences from the arm `against`, with intervals."""
    checks.require_extra("study")
    from fastbandit.reporting.plots import draw_gaps  # noqa: PLC0415 - needs the extra

    with file.transaction():
        evidence = Assessment(file).run_evidence
    if evidence.withheld:
        raise ValueError(f"there are no intervals to draw. {evidence.withheld}")
    table, shown, n = evidence.table(against), gap_display.ARMS_DRAWN, file.settings.n
    title = f"The first {shown} of {n:,} arms. " * (n > shown) + table.meaning[0]
    columns = {name: column[:shown] for name, column in table.columns.items()}
    draw_gaps(columns, title, table.reference).savefig(path, dpi=150)
    notify(f"The picture is in {path}.")

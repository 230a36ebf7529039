"""`fastbandit experiment`."""

import io
import sys
from pathlib import Path
from typing import Annotated, TypeAlias

import typer
from typer import Argument, Option

from fastbandit.algorithms.catalogue import name_of
from fastbandit.arms.files.columns import ColumnNames
from fastbandit.arms.files.reading import read_names
from fastbandit.cli import options
from fastbandit.cli.output import notify, print_facts, print_json
from fastbandit.experiment import sheets
from fastbandit.experiment.live import Experiment
from fastbandit.experiment.state import ExperimentState
from fastbandit.reporting.text import aligned, printable

_LABELS_SHOWN = 10

app = typer.Typer(
    no_args_is_help=True,
    help="""Run an algorithm on real rewards, round by round, in one file.

    \b
    Example:
      fastbandit experiment create ads.db --arms ads.csv --algorithm racing -k 3 \\
          --epsilon 0.01 --delta 0.05 --rounds 3
      fastbandit experiment ask ads.db --out round1.csv     # then fill in its sums
      fastbandit experiment tell ads.db round1.csv
      fastbandit experiment advance ads.db
    """,
)

File: TypeAlias = Annotated[Path, Argument(metavar="FILE", help="The experiment's file.")]


@app.command()
@options.with_groups
def create(
    file: File,
    arms: Annotated[str, Option(help="How many arms, or a file of their names.")],
    chosen: options.AlgorithmOptions,
    name_column: options.NameColumn = None,
    bounds: Annotated[
        tuple[float, float] | None,
        Option(metavar="LOW HIGH", help="The range of one pull's reward. By default 0 1."),
    ] = None,
    sd: Annotated[float | None, Option(help="In place of --bounds: one pull's sd.")] = None,
    minimize: options.Minimize = False,
    seed: options.Seed = None,
    json: options.Json = False,
) -> None:
    """Start an experiment in a new file, and show what its first round will cost."""
    algorithm = chosen.build()
    n_or_names = int(arms) if arms.isdecimal() else read_names(arms, name_column)
    Experiment.create(
        file, algorithm, n_or_names, rng=seed, bounds=bounds, sd=sd, minimize=minimize
    )
    _show(ExperimentState.open(file), json)


@app.command()
def ask(
    file: File,
    out: Annotated[Path | None, Option(help="A new CSV file. By default, standard output.")] = None,
    json: options.Json = False,
) -> None:
    """Write a sheet of the pulls still owed, with a column of sums to fill in."""
    owed, sheet = sheets.prepare_sheet(ExperimentState.open(file))
    if json and out:
        raise ValueError("--out writes a CSV file, so it cannot be combined with --json")
    if json:
        print_json(vars(owed))
    elif out:
        if out.exists():
            raise ValueError(f"{out} exists already, and may hold results; choose another name")
        with out.open("x", newline="", encoding="utf-8-sig") as text:
            sheets.write_sheet(text, owed, sheet, terminal=False)
    else:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", newline="")
        sheets.write_sheet(sys.stdout, owed, sheet, terminal=sys.stdout.isatty())
    if owed.arms.size == 0:
        notify(f"Round {owed.round} is owed nothing; close it with advance.")
    elif out:
        asked = f"{owed.pulls.sum():,} pull(s) of {owed.arms.size:,} arm(s)"
        notify(f"Round {owed.round}: {asked}, in {out}.")


@app.command()
@options.with_groups
def tell(
    file: File,
    results: Annotated[
        Path, Argument(metavar="RESULTS", help="A filled-in sheet, or a log with a row a pull.")
    ],
    columns: options.ResultColumns,
    round: Annotated[
        int | None,
        options.count_option(help="Their round. By default the file's, or the open one."),
    ] = None,
    label: Annotated[
        str | None, Option(help="Count the whole file as one new batch of this name.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Record results. Rows that were handed in before are not counted again."""
    state = ExperimentState.open(file)
    given = ColumnNames(**{key.removesuffix("_column"): own for key, own in vars(columns).items()})
    receipt = sheets.hand_in(state, results, given, round, label)
    progress = Experiment(state).progress()
    if json:
        print_json({**receipt._asdict(), "round": progress.round, "owed": progress.owed})
        return
    if receipt.rows:
        print(printable(f"Recorded {receipt.rows:,} row(s) as {', '.join(receipt.labels)}."))
    if receipt.repeated:
        print(f"Left out {receipt.repeated:,} row(s) that were recorded before.")
        print("If they really are further pulls, hand them in with a new --label.")
    if progress.owed:
        print(f"Round {progress.round} is still owed {progress.owed:,} pull(s).")
    elif not progress.done:
        print(f"Round {progress.round} is complete; close it with advance.")


@app.command()
def retract(
    file: File, label: Annotated[str, Argument(help="As tell or status shows it.")]
) -> None:
    """Take back a batch of the open round."""
    Experiment.open(file).retract(label)
    print(printable(f"Retracted {label}."))


@app.command()
def advance(
    file: File,
    force: Annotated[
        bool, Option("--force", help="Go on though pulls are owed, and lose the guarantee.")
    ] = False,
    json: options.Json = False,
) -> None:
    """Close the open round."""
    state = ExperimentState.open(file)
    state.advance(force)
    _show(state, json)


@app.command()
def status(file: File, json: options.Json = False) -> None:
    """Show the progress so far, or the result."""
    _show(ExperimentState.open(file), json)


def _show(state: ExperimentState, json: bool) -> None:
    experiment = Experiment(state)
    progress, result = experiment.progress(), experiment.result
    name = name_of(state.settings.algorithm)
    if json:
        print_json({"algorithm": name, **vars(progress), "status": result and result.status})
        return
    facts = {
        "algorithm": name,
        "guarantee": progress.guarantee,
        "so far": f"{progress.rounds:,} round(s) closed, {progress.pulls:,} pull(s) told",
    }
    if result:
        facts["state"] = f"done ({result.status})"
    else:
        facts["arms in play"] = f"{progress.arms_in_play:,} of {state.settings.n:,}"
        facts[f"round {progress.round}"] = (
            f"costs {progress.round_pulls:,} pull(s), of which {progress.owed:,} are still owed"
        )
    if progress.labels:
        earlier = ["..."] * (len(progress.labels) > _LABELS_SHOWN)
        facts["its batches"] = ", ".join([*earlier, *progress.labels[-_LABELS_SHOWN:]])
    print_facts(facts)
    if progress.best.size:
        names = progress.best_names or map(str, progress.best)
        rows = [[own, f"{mean:.4g}"] for own, mean in zip(names, progress.estimates, strict=True)]
        print(
            "\n" + aligned([["chosen" if result else "best so far", "estimate"], *rows], right=[1])
        )

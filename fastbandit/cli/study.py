"""`fastbandit study` and `fastbandit reproduce`. They load the `study` extra only when run."""

# ruff: noqa: PLC0415

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from fastbandit import checks
from fastbandit.checks import extras
from fastbandit.cli import options
from fastbandit.cli.output import notify, print_json
from fastbandit.reporting.text import aligned, printable

app = typer.Typer(
    no_args_is_help=True,
    help="""Run a grid of algorithms and arms, and report on it.

    \b
    Example:
      fastbandit study run scaling.toml --out scaling
      fastbandit study report scaling
    """,
)


@app.command()
def run(
    spec: Annotated[Path, Argument(metavar="SPEC.toml", help="The study file.")],
    out: Annotated[Path, Option(help="The study's folder. Running again resumes it.")],
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="A Dask scheduler to send the work to.")
    ] = None,
    workers: options.Workers = None,
    afresh: Annotated[
        bool, Option("--afresh", help="Play again the cells that cannot be continued.")
    ] = False,
    json: options.Json = False,
) -> None:
    """Run what the folder still lacks."""
    from fastbandit.study.executors import workers_for
    from fastbandit.study.running import run_cells
    from fastbandit.study.spec import read_spec
    from fastbandit.study.table import summary_table

    if scheduler and workers:
        raise ValueError("--workers sets local threads, so it cannot be combined with --scheduler")
    checked = read_spec(spec)
    with ExitStack() as stack:
        client = None
        if scheduler:
            from fastbandit.study.cluster import connect

            client = stack.enter_context(connect(scheduler))
            if not client.nthreads():
                notify(f"The scheduler at {scheduler} has no workers yet; waiting for one.")
        results = run_cells(*checked, out, workers_for(client, workers), True, afresh)
    if json:
        print_json(results.summary())
    else:
        print(aligned(summary_table(results.summary()), right=range(3, 8)))
        notify(f"For plots, run: fastbandit study report {out}")


@app.command()
def report(
    folder: Annotated[Path, Argument(metavar="DIR", help="A study's folder, finished or not.")],
    out: Annotated[Path | None, Option(help="The page. By default DIR/report.html.")] = None,
) -> None:
    """Write one HTML page that works offline."""
    from fastbandit.study import load

    print(printable(str(load(folder).report(out))))


def reproduce(
    out: Annotated[Path, Option(help="The folder for the pictures and CSV files.")],
    full: Annotated[bool, Option("--full", help="More trials, and lil'UCB on Uniform.")] = False,
    seed: Annotated[int, options.count_option(help="Another seed gives other trials.")] = 0,
    workers: options.Workers = None,
    json: options.Json = False,
) -> None:
    """Run the paper's experiments again, beside its figures.

    \b
    Example:
      fastbandit reproduce --out paper
    """  # noqa: D301
    extras.require("study")
    from fastbandit.paper import reproduction

    tables = reproduction.reproduce(
        out, full=full, seed=checks.seed(seed), workers=workers, progress=True
    )
    if json:
        print_json({name: table.records for name, table in tables.items()})
    else:
        print("\n\n".join(f"{table.title}\n{aligned(table.rows)}" for table in tables.values()))
    notify(f"Tables 4 and 5 and Figures 1 and 2 are in {out}, as PNG and CSV.")

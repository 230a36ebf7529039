"""The commands `study`, `leaderboard` and `reproduce`. They load the `study` extra when run."""

# ruff: noqa: PLC0415

from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, nullcontext
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from fastbandit import checks
from fastbandit.cli import options
from fastbandit.cli.output import notify, print_json
from fastbandit.engine.batches import worker_count
from fastbandit.reporting.text import aligned, printable

HELP = """Simulate a grid of algorithms and arms, and report on the results.

\b
Example:
  fastbandit study run scaling.toml --out scaling
  fastbandit study report scaling
"""

Scheduler = Annotated[str | None, "A Dask scheduler to send the work to.", "ADDRESS"]
Afresh = Annotated[bool, "Restart stored cells whose algorithm has changed."]


def _executor(scheduler: str | None, threads: int | None) -> AbstractContextManager[Any]:
    if not scheduler:  # Closing the pool would make Ctrl-C wait for its threads.
        return nullcontext(ThreadPoolExecutor(worker_count(threads)))
    if threads:
        raise ValueError("--workers sets local threads, so it cannot be combined with --scheduler")
    checks.require_extra("dask")
    from fastbandit.study.running.cluster import connect

    if not (client := connect(scheduler)).nthreads():
        notify(f"The scheduler at {scheduler} has no workers yet; waiting for one.")
    return closing(client)


def run(
    spec: Annotated[Path, Argument(metavar="SPEC.toml", help="The study file.")],
    out: Annotated[Path, "The study's folder. Running again resumes it."],
    scheduler: Scheduler = None,
    workers: options.Workers = None,
    afresh: Afresh = False,
    json: options.Json = False,
) -> None:
    """Simulate the trials that a study lacks. This runs any module that the study file names."""
    from fastbandit.study.analysis.tables import summary_table
    from fastbandit.study.running.runs import run_spec
    from fastbandit.study.running.spec import read_spec

    parsed = read_spec(spec)
    with _executor(scheduler, workers) as executor:
        results = run_spec(parsed, out, executor, True, afresh)
    if json:
        print_json(results.summary())
    else:
        print(aligned(*summary_table(results.summary())))
        notify(f"For plots, run: fastbandit study report {out}")


def report(
    folder: Annotated[Path, Argument(metavar="DIR", help="A study's folder, finished or not.")],
    out: Annotated[Path | None, "The HTML file. By default DIR/report.html."] = None,
) -> None:
    """Write a study's findings, plots and tables as one HTML page that works offline."""
    from fastbandit.study import load

    print(printable(str(load(folder).report(out))))


def leaderboard(
    out: Annotated[Path, "The folder for results. Running again resumes it."],
    entrants: Annotated[
        list[str] | None, "Add your own algorithm. Can be repeated.", "--with", "MODULE:CLASS"
    ] = None,
    scheduler: Scheduler = None,
    workers: options.Workers = None,
    afresh: Afresh = False,
    json: options.Json = False,
) -> None:
    """Rank every algorithm, and your own, on the field's usual instances.

    \b
    Example:
      fastbandit leaderboard --out board --with mine:MyTopTwo
    """  # noqa: D301
    from fastbandit.study.leaderboard import page

    with _executor(scheduler, workers) as executor:
        rankings = page.run_leaderboard(out, entrants or [], executor, afresh)
    if json:
        print_json(page.records_of(rankings))
        return
    for ranking in rankings:
        print(ranking.title, aligned(*ranking.table(each_problem=False)), "", sep="\n")
    print(*(printable(ranking.headline()) for ranking in rankings), sep="\n")
    notify(f"The page is {out / 'leaderboard.html'}, and its numbers are in leaderboard.csv.")


def reproduce(
    out: Annotated[Path, "The folder for the pictures and CSV files."],
    only: Annotated[list[str] | None, "jin, garivier-kaufmann, audibert or jun.", "PAPER"] = None,
    full: Annotated[bool, "More trials; takes about 15 minutes."] = False,
    seed: Annotated[int, "The random seed."] = 0,
    workers: options.Workers = None,
    json: options.Json = False,
) -> None:
    """Run published experiments again, and compare with the published results.

    \b
    Example:
      fastbandit reproduce --out paper
    """  # noqa: D301
    checks.require_extra("study")
    from fastbandit.paper.experiments import PAPERS, Reproduction

    chosen = [PAPERS[checks.known("paper", name, PAPERS)] for name in dict.fromkeys(only or PAPERS)]
    job = Reproduction(out, full, checks.seed(seed), worker_count(workers))
    out.mkdir(parents=True, exist_ok=True)
    for experiment in chain.from_iterable(chosen):
        experiment(job)
    if json:
        print_json({name: job.records[name] for name in job.printed})
    else:
        print(*job.printed.values(), sep="\n\n")
    notify(f"The tables and figures are in {out}, as PNG and CSV.")

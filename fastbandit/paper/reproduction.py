"""Runs the paper's experiments, and writes their tables and figures."""

from pathlib import Path

from fastbandit.engine.threads import worker_count
from fastbandit.paper import exact, pac
from fastbandit.paper.measures import DIFFERS, Exhibit
from fastbandit.reporting.plots import draw_table
from fastbandit.reporting.progress import Progress, progress_reporter
from fastbandit.reporting.text import csv_bytes

_DOTS_PER_INCH = 150


def reproduce(
    out: Path, *, full: bool, seed: int, workers: int | None, progress: Progress
) -> dict[str, Exhibit]:
    """Write a picture and a CSV file of each table and figure. Return the tables."""
    workers = worker_count(workers)
    out.mkdir(parents=True, exist_ok=True)
    curve_jobs = list(pac.jobs(10_000 if full else 1000, seed, workers))
    cell_jobs = list(exact.jobs(full, seed, workers))
    total = len(curve_jobs) + len(cell_jobs)
    curves: list[pac.Curve] = []
    cells: list[exact.Cell] = []
    with progress_reporter(progress, "experiments") as report:
        for curve_job in curve_jobs:
            report(len(curves), total)
            curves.append(curve_job())
        for cell_job in cell_jobs:
            report(len(curves) + len(cells), total)
            cells.append(cell_job())

    tables = {"table4": pac.table_4(curves), "table5": exact.table_5(cells)}
    exhibits = {"figure1": pac.figure(curves, k=1), "figure2": pac.figure(curves, k=20)}
    for name, (title, rows, records) in tables.items():
        differing = [record["verdict"] == DIFFERS for record in records]
        exhibits[name] = draw_table(title, rows, differing), records
    for name, (picture, records) in exhibits.items():
        picture.savefig(out / f"{name}.png", dpi=_DOTS_PER_INCH)
        (out / f"{name}.csv").write_bytes(csv_bytes(records))
    return tables

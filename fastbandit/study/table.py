"""A study's summary as text, for the terminal and for the report."""

from typing import Any

from fastbandit.reporting.text import duration, rounded

_HEADER = ["algorithm", "parameters", "arms", "trials", "mean pulls", "± s.e.", "over bound"]
NUMERIC_COLUMNS = range(3, 10)


def summary_table(rows: list[dict[str, Any]]) -> list[list[str]]:
    """A header, and a row for each cell."""
    table = [[*_HEADER, "mean rounds", "error rate (95% interval)", "time a trial"]]
    for row in rows:
        given = {name: value for name, value in row["parameters"].items() if value is not None}
        trials, planned = row["trials"], row["trials_planned"]
        figures = [""] * 6
        if trials:
            low, high = row["error_interval"]
            errors = f"{row['error_rate']:.2g} ({low:.2g} to {high:.2g})"
            rounds = rounded(row["rounds_mean"])
            figures = [
                rounded(row["pulls_mean"]),
                rounded(float(f"{row['pulls_se'] or 0:.2g}")),
                rounded(row["bound_ratio"]) if row["bound_ratio"] else "",
                rounds,
                errors,
                duration(row["seconds_per_trial"]),
            ]
        table.append([
            row["algorithm"], " ".join(f"{name}={value}" for name, value in given.items()),
            row["instance"], f"{trials:,}" + (f" of {planned:,}" if trials < planned else "")
            + f" ({row['unfinished']:,} unfinished)" * bool(row["unfinished"]),
            *figures,
        ])  # fmt: skip
    return table

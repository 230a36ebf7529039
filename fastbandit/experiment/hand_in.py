"""Records what is new in a file of results."""

from typing import NamedTuple

import numpy as np

from fastbandit.experiment import running_totals
from fastbandit.experiment.logs import Log
from fastbandit.experiment.result_tables import ResultTable
from fastbandit.experiment.sheets import new_in_sheets
from fastbandit.experiment.state import ExperimentState
from fastbandit.experiment.store import Rewards


class Receipt(NamedTuple):
    """What came of handing in a file."""

    labels: list[str]
    rows: int
    """Rows recorded now."""
    repeated: int
    """Rows that had been recorded before."""
    counted: Rewards


def hand_in(
    state: ExperimentState,
    results: ResultTable,
    *,
    round: int | None,
    label: str | None,
    are_totals: bool,
    new_rows: bool,
) -> Receipt:
    """Record a file's new rows, all of them under a `label`, or the increase if they `are_totals`.

    With `new_rows`, rows that may or may not be further pulls count as such.
    """
    if are_totals and (new_rows or label):
        raise ValueError("--running-totals cannot be combined with --new-rows or --label")
    size = results.arms.size
    with state.current(write=True) as replay:
        round = results.round_for(state, replay, round, label)
        if are_totals:
            counted = running_totals.increase(state, replay, results)
            label = f"{running_totals.LABEL_PREFIX}{state.store.batches_ever() + 1}"
            labels = [state.tell(round, counted, label)] if counted.arms.size else []
            rows = int(np.isin(results.arms, counted.arms).sum())
            return Receipt(labels, rows, size - rows, counted)
        if label:
            batches = {label: np.ones(size, dtype=bool)}
            if state.store.find(label):
                state.tell(round, results.merged(), label)  # This refuses other content.
                batches = {}
        elif results.sheet_at is not None:
            batches = new_in_sheets(state, results, round)
        else:
            log, batches = Log(state, results, replay.round, new_rows), {}
            if log.new.any():
                if not new_rows:
                    running_totals.check_for_totals(
                        state, replay, results, log.new, log.follows_counts
                    )
                batches = {log.remember(): log.new}
        for name, own in batches.items():
            state.tell(round, results.merged(own), name)
    recorded = np.any([np.zeros(size, dtype=bool), *batches.values()], axis=0)
    return Receipt(
        list(batches), int(recorded.sum()), size - int(recorded.sum()), results.merged(recorded)
    )

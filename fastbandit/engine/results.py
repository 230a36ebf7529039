"""`Result` and `Trials`, which `run` and `simulate` return."""

import math
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastbandit.arms.source import ScoreTable
from fastbandit.caching import cached_property
from fastbandit.contract.procedures import RoundRecord
from fastbandit.engine.evidence import RunEvidence
from fastbandit.engine.report import report_page
from fastbandit.kernels.runtime.compiler import load_module
from fastbandit.kernels.runtime.types import Array, Counts, Flags, Floats, Ids
from fastbandit.protocol.limits import STATUSES, Status
from fastbandit.reporting import pages
from fastbandit.reporting.text import json_ready

_ARMS_SHOWN = 20
_STATES = {Status.FINISHED: None, Status.STOPPED: "it was stopped early"}


def _is_a_database(file: Path) -> bool:
    with file.open("rb") as content:
        return content.read(16) == b"SQLite format 3\0"


class HasGaps:
    """A mixin that gives results confidence intervals for the differences between arms' means."""

    pulls: int
    rounds: int
    _evidence: RunEvidence | None

    def _checked_evidence(self) -> RunEvidence:
        if self._evidence is None:
            raise ValueError(
                "gaps are for a run on an Oracle or on shared items, and for experiments. These "
                "arms are simulated, so their means are known"
            )
        return self._evidence

    def gaps(self, to: str | int | None = None) -> dict[str, Array]:
        """Estimate each arm's mean minus that of a reference, with confidence intervals.

        With probability 1 - delta all lower ends hold, however often you look, and so do all upper
        ends. A finished run's intervals are also shortened by its guarantee, which makes that 1 - 2
        delta. On shared items without bounds, the intervals assume that the difference between two
        arms on an item is symmetric about its mean.

        Args:
            to: The reference arm, by name or index, which you must pick before seeing results. By
                default the algorithm's control or threshold, or else the worst chosen arm.

        Returns:
            The columns name, gap, lower and upper, with a row for each arm in the arms' order.

        Raises:
            ValueError: `to` is not an arm, or the arms are simulated and so have known means.
        """
        return self._checked_evidence().gaps(to)

    def _report(self, path: str | os.PathLike[str], to: object, unfinished: str | None) -> Path:
        evidence = self._checked_evidence()
        if (file := Path(path)).suffix.lower() not in {".html", ".htm"}:
            raise ValueError(
                f"a report is a web page, so its name must end in .html, got {str(path)!r}"
            )
        if file.is_file() and _is_a_database(file):
            raise ValueError(f"{file} is a database, such as an experiment; choose another name")
        file.write_bytes(report_page(evidence, to, unfinished, self.pulls, self.rounds))
        return file

    def to_dict(self) -> dict[str, Any]:
        """Return the public fields as a dict for JSON, with None for NaN and infinity."""
        return {name: json_ready(it) for name, it in vars(self).items() if not name.startswith("_")}


@dataclass(frozen=True, eq=False)
class Result(HasGaps):
    """The outcome of one run of an algorithm: the chosen arms, their cost and the guarantee."""

    selected: Counts
    """The chosen arms' indices, best estimate first: k of them, or any number for a threshold."""
    names: tuple[str, ...] | None
    """The names of the chosen arms, or None if the arms have no names."""
    estimates: Floats
    """The chosen arms' observed means, or NaN if never pulled. Selection biases them upwards."""
    pulls: int
    """The total number of pulls in the run, over all arms and rounds."""
    rounds: int
    """The number of rounds in the run."""
    status: Status
    """How the run ended: "finished", "pull_limit", "round_limit" or "stopped"."""
    history: tuple[RoundRecord, ...] | None = field(repr=False)
    """The number of arms and of pulls in each round. None for pull-by-pull algorithms."""
    seed: int
    """The run's random seed. Pass it as `rng` to repeat the run."""
    guarantee: str
    """The guarantee that holds for this run's answer, as a sentence, or "none"."""
    table: dict[str, Array] | None = field(default=None, repr=False)
    """Each arm's pulls and other statistics, as columns, for an experiment or a run on items."""
    _evidence: RunEvidence | None = field(default=None, repr=False)
    _scores: ScoreTable | None = field(default=None, repr=False)

    @property
    def scores(self) -> dict[str, Array] | None:
        """Every arm's score on each test item, as the columns name, item and reward, or None.

        They include scores that were known beforehand, and can be passed as `known` or to `tell`.
        """
        return None if self._scores is None else self._scores()

    def report(self, path: str | os.PathLike[str], to: str | int | None = None) -> Path:
        """Write the run's answer, gaps and cost as one offline HTML page, and return its path.

        Args:
            path: An HTML file. It is replaced if it exists.
            to: The reference arm, as for `gaps`. The page then shows relative lifts too.

        Raises:
            ValueError: `path` does not end in .html, or the arms are simulated.
        """
        return self._report(path, to, _STATES.get(self.status, "it met a limit"))

    def _repr_html_(self) -> str:
        shown = zip(self.names or self.selected, self.estimates[:_ARMS_SHOWN], strict=False)
        rows = [["chosen arm", "estimate"], *([name, f"{mean:.4g}"] for name, mean in shown)]
        if (more := self.selected.size - _ARMS_SHOWN) > 0:
            rows.append([f"and {more:,} more"])
        cost = f"{self.pulls:,} pulls in {self.rounds:,} round(s). Status: {self.status.value}."
        notes = [cost, f"Guarantee: {self.guarantee}", "Selection biases the estimates upwards."]
        return pages.table(rows, numeric=[1]) + pages.bullets(notes)


def error_interval(errors: int, trials: int, chance: float = 0.05) -> list[float]:
    """The Clopper-Pearson confidence interval for an error rate, at the level 1 - `chance`."""
    if not errors:  # The usual case has a closed form.
        return [0.0, -math.expm1(math.log(chance / 2) / trials)]
    betaincinv = load_module("scipy.special").betaincinv
    return [
        float(betaincinv(errors, trials - errors + 1, chance / 2)),
        float(betaincinv(errors + 1, trials - errors, 1 - chance / 2)) if errors < trials else 1.0,
    ]


@dataclass(frozen=True, eq=False, repr=False)
class Trials:
    """The simulated runs of one algorithm, graded by the true means. Each array row is a trial."""

    selected: Ids
    """(trials, k) the chosen arms' indices, best estimate first. Short answers end in -1s."""
    pulls: Counts
    """The total number of pulls in each trial."""
    rounds: Counts
    """The number of rounds in each trial."""
    status_codes: NDArray[np.uint8]
    """How each trial ended, as a number: 0 if it finished, and more if a limit stopped it."""
    history: list[tuple[RoundRecord, ...]] | None
    """For each trial, the arms and pulls of each round. None without `history=True`."""
    allocation: Counts | None
    """(trials, n) how often each trial pulled each arm. None without `allocation=True`."""
    regret: Floats
    """For each trial, the largest shortfall of the i-th best chosen mean from the i-th best.

    When arms must beat a threshold or a control, it is the furthest that an arm is misplaced.
    """
    correct: Flags
    """Whether each trial's answer, finished or not, is as good as the algorithm promises."""
    opportunity_cost: Floats
    """For each trial, the mean of the best k arms' means minus that of the chosen arms'.

    When arms must beat a threshold or a control, it is the total distance by which arms are on the
    wrong side, divided by the number of arms that truly beat it, if any do.
    """
    precision: Floats
    """For each trial, the share of the chosen arms that are at least as good as the k-th best.

    When arms must beat a threshold or a control, it is the share that do, or 1 if none is chosen.
    """
    numbers: range
    """The trials' numbers. A number and the seed determine a trial's random draws."""
    seed: int
    """The simulation's random seed. Pass it as `rng` to repeat the trials."""
    guarantee: str
    """The algorithm's guarantee for each finished trial, as a sentence, or "none"."""
    memory: Floats | None = None
    """(trials, 8) the final values of a user's algorithm's state variables, or None if unused."""
    checkpoints: Counts | None = None
    """The numbers of pulls at which each trial's interim answer was graded, if any."""
    regret_at: Floats | None = None
    """(trials, checkpoints) each trial's simple regret, had it stopped at each given pull count."""
    correct_at: Flags | None = None
    """(trials, checkpoints) whether a trial was correct, had it stopped at given pull counts."""
    opportunity_cost_at: Floats | None = None
    """(trials, checkpoints) the best k means' average minus the chosen's, at given pull counts."""
    precision_at: Floats | None = None
    """(trials, checkpoints) the share of chosen arms in the true top k, at given pull counts."""

    @cached_property
    def status(self) -> Array:
        """How each trial ended, as `Status` values, which equal strings such as "finished"."""
        return np.array(STATUSES, dtype=object)[self.status_codes]

    def __len__(self) -> int:
        return len(self.numbers)

    def __repr__(self) -> str:
        return (
            f"<Trials: {len(self):,} trials, {np.count_nonzero(~self.correct):,} wrong, "
            f"{self.pulls.mean():.4g} pulls and {self.rounds.mean():.3g} rounds on average>"
        )

    def _repr_html_(self) -> str:
        return pages.table([["figure", "value"], *self.summary().items()])

    def summary(self) -> dict[str, Any]:
        """Return the trials' error rate, mean pulls, mean rounds and so on, as a dict for JSON.

        Its `error_interval` is the 95% Clopper-Pearson confidence interval for the error rate.
        """
        errors = len(self) - int(np.count_nonzero(self.correct))
        return {
            "trials": len(self),
            "errors": errors,
            "error_rate": errors / len(self),
            "error_interval": error_interval(errors, len(self)),
            "pulls_mean": float(self.pulls.mean()),
            "pulls_p95": int(np.quantile(self.pulls, 0.95, method="inverted_cdf")),
            "rounds_mean": float(self.rounds.mean()),
            "rounds_max": int(self.rounds.max()),
            "regret_mean": float(self.regret.mean()),
            "opportunity_cost_mean": float(self.opportunity_cost.mean()),
            "precision_mean": float(self.precision.mean()),
            "unfinished": int(np.count_nonzero(self.status_codes)),
            "seed": self.seed,
            "guarantee": self.guarantee,
        }

    def columns(self) -> dict[str, Array]:
        """Return the trials as columns for a data frame, with `selected_1` to `selected_k`."""
        memory = () if self.memory is None else self.memory.T
        return {
            "trial": np.arange(self.numbers.start, self.numbers.stop, self.numbers.step),
            "pulls": self.pulls,
            "rounds": self.rounds,
            "status": np.array([status.value for status in STATUSES], object)[self.status_codes],
            "regret": self.regret,
            "correct": self.correct,
            "opportunity_cost": self.opportunity_cost,
            "precision": self.precision,
            **{f"selected_{rank}": arms for rank, arms in enumerate(self.selected.T, start=1)},
            **{f"memory_{slot}": numbers for slot, numbers in enumerate(memory)},
        }

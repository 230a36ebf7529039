"""A comparison's rows, and how they print."""

import textwrap
from dataclasses import dataclass, field
from itertools import zip_longest
from statistics import fmean

from fastbandit.contract.algorithm import Algorithm
from fastbandit.engine.results import Trials
from fastbandit.reporting.text import aligned, rounded

_ROUNDS_SHOWN = 4
_PAGE_WIDTH = 100


@dataclass(frozen=True)
class Cost:
    """One row of a comparison."""

    name: str
    algorithm: Algorithm
    """Ready for `run`, `simulate` or `Experiment.create`."""
    pulls_mean: float
    pulls_p95: int
    rounds_mean: float
    rounds_max: int
    round_pulls: tuple[float, ...]
    """The mean pulls of each round, among the trials that had it. Empty if it goes pull by pull."""
    guarantee: str
    error_rate: float
    unfinished: int
    """Trials that met the library's limit on pulls, as exact algorithms do on tied means."""
    trials: int
    seed: int = field(repr=False)
    error_interval: tuple[float, float]
    """Clopper-Pearson's, at 95%."""
    regret_mean: float


def cost_of(name: str, algorithm: Algorithm, runs: Trials) -> Cost:
    """The row for a simulation."""
    summary = runs.summary()
    summary["error_interval"] = tuple(summary["error_interval"])
    by_round = zip_longest(*runs.history or [])
    return Cost(
        name=name,
        algorithm=algorithm,
        round_pulls=tuple(fmean(r.pulls for r in records if r) for records in by_round),
        **{key: summary[key] for key in Cost.__dataclass_fields__ if key in summary},
    )


def _rounds_of(cost: Cost) -> str:
    varies = cost.rounds_mean != cost.rounds_max
    return rounded(cost.rounds_mean) + (f" (up to {cost.rounds_max:,})" if varies else "")


class Comparison(list[Cost]):
    """A list of costs, best first, that prints as a table with notes."""

    def __init__(
        self, costs: list[Cost], notes: list[str], for_a_budget: bool, cells: int = 0
    ) -> None:
        super().__init__(costs)
        self._notes, self._for_a_budget = notes, for_a_budget
        self._cells = cells
        """Of the table, if the arms share their items."""
        if for_a_budget:
            self.sort(key=lambda cost: (cost.error_rate, cost.regret_mean))
        else:
            self.sort(key=lambda cost: (cost.unfinished > 0, cost.pulls_mean))

    def __repr__(self) -> str:
        promises = (
            [] if self._for_a_budget else list(dict.fromkeys(cost.guarantee for cost in self))
        )
        notes = [f"[{at}] {promise}" for at, promise in enumerate(promises, start=1)] + self._notes
        if self:
            fewest, most = (pick(cost.trials for cost in self) for pick in (min, max))
            runs = (f"{fewest:,} to " if fewest < most else "") + f"{most:,}"
            notes.append(f"From {runs} simulated runs of each, with seed {self[0].seed}.")
        rows, right = self._errors() if self._for_a_budget else self._pulls(promises)
        if self._cells:
            shares = [f"{100 * cost.pulls_mean / self._cells:.3g}%" for cost in self]
            rows = [
                [row[0], share, *row[1:]]
                for row, share in zip(rows, ["of the table", *shares], strict=True)
            ]
            right = [1, *(at + 1 for at in right)]
            notes.insert(len(promises), f"The whole table has {self._cells:,} cells.")
        wrapped = [textwrap.fill(note, _PAGE_WIDTH, subsequent_indent="    ") for note in notes]
        return "\n".join([aligned(rows, right), "", *wrapped])

    def _pulls(self, promises: list[str]) -> tuple[list[list[str]], list[int]]:
        rows = [["algorithm", "mean pulls", "95% within", "rounds", "guarantee", "pulls by round"]]
        for cost in self:
            shown = [rounded(pulls) for pulls in cost.round_pulls[:_ROUNDS_SHOWN]]
            by_round = " + ".join(
                shown + (["..."] if len(cost.round_pulls) > _ROUNDS_SHOWN else [])
            )
            promise = f"[{promises.index(cost.guarantee) + 1}]"
            pulls = rounded(cost.pulls_mean), rounded(cost.pulls_p95)
            rows.append([cost.name, *pulls, _rounds_of(cost), promise, by_round or "pull by pull"])
        return rows, [1, 2]

    def _errors(self) -> tuple[list[list[str]], list[int]]:
        rows = [["algorithm", "error rate", "95% interval", "mean regret", "mean pulls", "rounds"]]
        for cost in self:
            low, high = cost.error_interval
            rows.append([
                cost.name + (" --pooled" if getattr(cost.algorithm, "pooled", False) else ''),
                f"{cost.error_rate:.3g}", f"{low:.2g} to {high:.2g}", f"{cost.regret_mean:.3g}",
                rounded(cost.pulls_mean), _rounds_of(cost),
            ])  # fmt: skip
        return rows, [1, 3, 4]

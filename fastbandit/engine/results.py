"""What `run` and `simulate` return."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastbandit.contract.guarantees import NO_GUARANTEE
from fastbandit.contract.procedures import Outcomes, RoundRecord
from fastbandit.kernels.runtime.compiler import load_module
from fastbandit.kernels.runtime.types import Array, Counts, Flags, Floats, Ids
from fastbandit.protocol.limits import STATUSES, Status
from fastbandit.reporting.text import json_ready


@dataclass(frozen=True, eq=False)
class Result:
    """One run."""

    selected: Counts
    """(k,) distinct indices, best estimate first."""
    names: tuple[str, ...] | None
    """The names of `selected`, if the arms have names."""
    estimates: Floats
    """(k,) the means that they were chosen on, NaN if never pulled. Selection biases them up."""
    pulls: int
    rounds: int
    status: Status
    history: tuple[RoundRecord, ...] | None = field(repr=False)
    """(arms, pulls) for each round. Pull-by-pull algorithms keep none."""
    seed: int
    """Pass it as `rng` to repeat the run."""
    guarantee: str
    """What the run has earned, which as a rule is the algorithm's guarantee, or else "none"."""
    table: dict[str, Array] | None = field(default=None, repr=False)
    """For a live experiment, its last `Progress.table`. On shared items, columns name and pulls."""

    def to_dict(self) -> dict[str, Any]:
        """The fields, ready for JSON. NaN and infinity become None."""
        return dict(json_ready(vars(self)))


def only_result(
    outcome: Outcomes, names: tuple[str, ...] | None, seed: int, guarantee: str
) -> Result:
    """The result of a batch of one."""
    selected, status = outcome.selected[0].astype(np.int64), STATUSES[outcome.status_codes[0]]
    guarantee = guarantee if outcome.weakened is None else outcome.weakened.guarantee
    table = None
    if outcome.allocation is not None:
        (pulls,) = outcome.allocation
        labels = np.arange(pulls.size) if names is None else np.array(names, dtype=object)
        table = {"name": labels, "pulls": pulls}
    return Result(
        selected=selected,
        names=None if names is None else tuple(names[arm] for arm in selected.tolist()),
        estimates=outcome.estimates[0],
        pulls=int(outcome.pulls[0]),
        rounds=int(outcome.rounds[0]),
        status=status,
        history=None if outcome.history is None else outcome.history[0],
        seed=seed,
        guarantee=guarantee if status is Status.FINISHED else NO_GUARANTEE,
        table=table,
    )


def error_interval(errors: int, trials: int, chance: float = 0.05) -> list[float]:
    """The Clopper-Pearson interval for a rate, which misses with at most this chance."""
    if not errors:  # The usual case has a closed form.
        return [0.0, -math.expm1(math.log(chance / 2) / trials)]
    betaincinv = load_module("scipy.special").betaincinv
    return [
        float(betaincinv(errors, trials - errors + 1, chance / 2)),
        float(betaincinv(errors + 1, trials - errors, 1 - chance / 2)) if errors < trials else 1.0,
    ]


@dataclass(frozen=True, eq=False, repr=False)
class Trials:
    """Many runs, graded against the true means. Every array has a row for each trial."""

    selected: Ids
    """(trials, k) distinct indices, best estimate first."""
    pulls: Counts
    rounds: Counts
    status_codes: NDArray[np.uint8]
    """Each trial's `status` as a number, which is 0 if it finished."""
    history: list[tuple[RoundRecord, ...]] | None
    """Each trial's rounds, if they were asked for."""
    allocation: Counts | None
    """(trials, n) each arm's pulls, if they were asked for."""
    regret: Floats
    """The largest shortfall of the i-th best chosen mean against the i-th best mean."""
    correct: Flags
    """Whether the answer, finished or not, is as good as the algorithm promises."""
    numbers: range
    """Which trials these are."""
    seed: int
    """Pass it as `rng` to repeat the trials."""
    guarantee: str
    """What the algorithm promises of each finished trial."""
    checkpoints: Counts | None = None
    """The numbers of pulls that `simulate` was given as `checkpoints`, if any."""
    regret_at: Floats | None = None
    """(trials, checkpoints) `regret`, as if `max_pulls` had been each of them."""
    correct_at: Flags | None = None
    """(trials, checkpoints) `correct`, in the same way."""

    @cached_property
    def status(self) -> Array:
        """Each trial's `Status`. It compares with strings: `trials.status == "finished"`."""
        return np.array(STATUSES, dtype=object)[self.status_codes]

    def __len__(self) -> int:
        return len(self.numbers)

    def __repr__(self) -> str:
        return (
            f"<Trials: {len(self):,} trials, {np.count_nonzero(~self.correct):,} wrong, "
            f"{self.pulls.mean():.4g} pulls and {self.rounds.mean():.3g} rounds on average>"
        )

    def summary(self) -> dict[str, Any]:
        """The main figures, ready for JSON. `error_interval` is Clopper-Pearson's, at 95%."""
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
            "unfinished": int(np.count_nonzero(self.status_codes)),
            "seed": self.seed,
            "guarantee": self.guarantee,
        }

    def columns(self) -> dict[str, Array]:
        """Flat columns for a data frame. The chosen arms are `selected_1` to `selected_k`."""
        return {
            "trial": np.arange(self.numbers.start, self.numbers.stop, self.numbers.step),
            "pulls": self.pulls,
            "rounds": self.rounds,
            "status": np.array([status.value for status in STATUSES], object)[self.status_codes],
            "regret": self.regret,
            "correct": self.correct,
            **{f"selected_{rank}": arms for rank, arms in enumerate(self.selected.T, start=1)},
        }

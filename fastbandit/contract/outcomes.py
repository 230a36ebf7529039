"""The one record of how trials ended."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastbandit.kernels.runtime.types import Counts, Floats, Ids


class RoundRecord(NamedTuple):
    """One round of one run."""

    arms: int
    """How many arms it pulled."""
    pulls: int
    """Its pulls in all."""


@dataclass(frozen=True, eq=False, repr=False)
class Outcomes:
    """Every field has a row for each trial, or is None if it is not kept."""

    selected: Ids
    """(trials, k) distinct indices, best estimate first."""
    estimates: Floats | None
    """(trials, k) the means that they were chosen on. A simulation does not keep them."""
    pulls: Counts
    rounds: Counts
    status_codes: NDArray[np.uint8]
    """Places in `STATUSES`."""
    history: list[tuple[RoundRecord, ...]] | None
    """Each trial's rounds, if they were asked for."""
    allocation: Counts | None
    """(trials, n) each arm's pulls, if they were asked for."""
    selected_at: Ids | None = field(default=None, kw_only=True)
    """(trials, checkpoints, k) the answer at each checkpoint. A simulation keeps only grades."""

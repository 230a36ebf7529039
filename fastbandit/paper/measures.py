"""A measured mean, and how it stands to the paper's figure."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from fastbandit.kernels.runtime.types import Array


class Mean(NamedTuple):
    """A mean with its 95% interval."""

    value: float
    low: float
    high: float

    @staticmethod
    def of(samples: Array) -> "Mean":
        """The mean of two or more independent samples, with Student's interval."""
        mean, size = float(np.mean(samples)), len(samples)
        half = float(stdtrit(size - 1, 0.975) * np.std(samples, ddof=1) / math.sqrt(size))
        return Mean(mean, max(mean - half, 0.0), mean + half)

    def columns(self, name: str) -> dict[str, float]:
        """Columns for a CSV file."""
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}

    def shown(self, style: str) -> str:
        """As text."""
        return f"{self.value:{style}} ({self.low:{style}} to {self.high:{style}})"


AGREES, DIFFERS, NOT_IN_PAPER = "agrees", "DIFFERS", "not in the paper"
NOT_RUN = "needs --full"


class Exhibit(NamedTuple):
    """A table, for people and for programs."""

    title: str
    rows: list[list[str]]
    """A header, and then a row of text for each record."""
    records: list[dict[str, object]]

"""The rewards' range. Algorithms reason on [0, 1], and users speak in their own units."""

from typing import NamedTuple

from fastbandit import checks
from fastbandit.kernels.runtime.types import Floats


class Scale(NamedTuple):
    """The least and the greatest reward that one pull can give."""

    low: float
    high: float

    @staticmethod
    def checked(bounds: object) -> "Scale":
        """The scale for a user's `bounds`."""
        ends = checks.reals("bounds", bounds, -1e100, 1e100)
        if ends.size != 2 or ends[0] >= ends[1]:
            raise ValueError(f"bounds must be (low, high) with low < high, got {bounds!r}")
        return Scale(*ends.tolist())

    @property
    def span(self) -> float:
        """The width of the range."""
        return self.high - self.low

    def to_unit(self, means: Floats) -> Floats:
        """Means in the rewards' units, mapped to [0, 1]."""
        return means if self == UNIT else (means - self.low) / self.span

    def from_unit(self, means: Floats) -> Floats:
        """The inverse of `to_unit`."""
        return means if self == UNIT else self.low + means * self.span


UNIT = Scale(0.0, 1.0)

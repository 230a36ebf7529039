"""The map from the rewards that a source gives to the numbers that an algorithm compares."""

from typing import NamedTuple

from fastbandit.kernels.runtime.types import Floats


class Units(NamedTuple):
    """A reward x counts as (sign * x - zero) / span in *standard units*, where higher is better."""

    zero: float = 0.0
    span: float = 1.0
    sign: float = 1.0

    def to_standard(self, means: Floats) -> Floats:
        """Means that have been multiplied by the sign, in standard units."""
        return means if self.are_standard else (means - self.zero) / self.span

    def from_standard(self, means: Floats) -> Floats:
        """The inverse of `to_standard`."""
        return means if self.are_standard else self.zero + means * self.span

    @property
    def are_standard(self) -> bool:
        """Whether `to_standard` changes nothing."""
        return self.zero == 0 and self.span == 1

    def mirrored(self) -> "Units":
        """The units in which x counts as 1 less what it does here."""
        return Units(-(self.zero + self.span), self.span, -self.sign)

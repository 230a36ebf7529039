"""Standard problems: the Uniform, Normal and Segment arms of Jin et al. (2019)."""

from fastbandit.arms.redrawn import Listed, Redrawn
from fastbandit.arms.synthetic import normal, segment, uniform

__all__ = ["Listed", "Redrawn", "normal", "segment", "uniform"]

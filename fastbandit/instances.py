"""Standard problems: the Uniform, Normal and Segment arms of Jin et al. (2019)."""

from fastbandit.arms.redrawn import Redrawn
from fastbandit.arms.synthetic import normal, segment, uniform

__all__ = ["Redrawn", "normal", "segment", "uniform"]

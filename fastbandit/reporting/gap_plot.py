"""The former home of a function of `plots`."""

from fastbandit.reporting.plots import draw_gaps

__all__ = ["draw_gaps"]

"""The library's version, and that of the numbers it draws."""

__version__ = "0.2.0"

STREAM_REVISION = 2
"""Raised whenever a seed gives other simulated rewards, so that a study never mixes the two."""

PLAYABLE_STREAMS = (1, 2)
"""The revisions that this release can draw, to continue a stored cell.

Revision 1 draws every arm of Racing's first round, and of any round on redrawn arms.
"""

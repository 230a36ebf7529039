"""The library's version, and that of the numbers it draws."""

__version__ = "0.1.0"

STREAM_REVISION = 1
"""Raised whenever a seed gives other simulated rewards, so that a study never mixes the two."""

"""The `fastbandit` command."""

from fastbandit.cli.application import main

__all__ = ["main"]

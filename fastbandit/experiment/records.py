"""What an experiment tells its user."""

from dataclasses import dataclass, field
from typing import Any

from fastbandit.kernels.runtime.types import Array, Counts, Floats
from fastbandit.reporting.text import json_ready


@dataclass(frozen=True, eq=False)
class OpenRequest:
    """The pulls that the open round still needs."""

    round: int
    """Counted from 1."""
    arms: Counts
    """Indices, ascending."""
    names: tuple[str, ...] | None
    """The names of `arms`, if the arms have names."""
    pulls: Counts
    """For each of `arms`."""

    def to_dict(self) -> dict[str, Any]:
        """The fields, ready for JSON."""
        return dict(json_ready(vars(self)))


@dataclass(frozen=True, eq=False)
class Progress:
    """Where an experiment stands."""

    done: bool
    round: int | None
    """The open round, counted from 1, or None at the end."""
    rounds: int
    """Rounds closed."""
    pulls: int
    """Pulls told so far, in the open round too."""
    round_pulls: int
    """What the open round asks for in all."""
    owed: int
    """How much of that has not been told."""
    arms_in_play: int
    """Arms not yet ruled out."""
    best: Counts
    """The best k so far, from the closed rounds. Empty before the first one closes.

    `AnytimeRacing` counts the open round too.
    """
    best_names: tuple[str, ...] | None
    estimates: Floats
    """The empirical means of `best`."""
    labels: tuple[str, ...]
    """The open round's batches, which can still be retracted."""
    guarantee: str
    """What the result will promise, or "none". It says nothing of `best` until then."""
    certified_epsilon: float
    """The shortfall that `stop` could promise now, for `best` if that is not empty."""
    delta: float
    """The chance that this promise, or any interval of the table, is ever wrong."""
    table: dict[str, Array] = field(repr=False)
    """Columns name, pulls, mean, lower, upper and state, over all pulls told so far.

    A state is "leading", "in play", "out", "withdrawn" or, at the end, "chosen".
    """

    def to_dict(self) -> dict[str, Any]:
        """The fields, ready for JSON. NaN and infinity become None."""
        return dict(json_ready(vars(self)))

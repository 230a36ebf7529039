"""What an experiment tells its user."""

from dataclasses import dataclass

from fastbandit.kernels.runtime.types import Counts, Floats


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
    """The best k so far, from the closed rounds. Empty before the first one closes."""
    best_names: tuple[str, ...] | None
    estimates: Floats
    """The empirical means of `best`."""
    labels: tuple[str, ...]
    """The open round's batches, which can still be retracted."""
    guarantee: str
    """What the result will promise, or "none"."""

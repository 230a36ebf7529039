"""`Arms`, the base class of every set of arms, whether simulated or real."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from fastbandit.arms.source import Resources, Source
from fastbandit.kernels.runtime.types import Words
from fastbandit.statistics.rewards import UNIT_INTERVAL, RewardModel


class ArmsInfo(NamedTuple):
    """The properties of a set of arms that the engine, studies and experiments read."""

    n: int
    names: tuple[str, ...] | None
    rewards: RewardModel
    simulated: bool
    compiled: bool
    """Whether compiled code can draw these arms' rewards itself, without the Python engine."""
    extra_entries: int
    """The arms' own memory or work for each trial, in array entries. It limits a batch's size."""
    source: Callable[[Words, Resources], Source]
    identity: Callable[[], list[Any]]
    attributes: Mapping[str, Any]
    """The arms' "kind", and the parameters that they were made from, for the axes of plots."""
    wide_cells: int | None
    """The number of cells in the arms' source table, if it had an independent column per arm."""
    redraws_sds: bool
    """Whether the arms' standard deviations are drawn anew in each trial."""
    plans_for: Callable[[object], dict[Hashable, Any]]
    """Gives an algorithm's cached set-up for simulating only the arms that are likely to lead."""
    listed: int
    """For `Listed` arms, the number of instances that the trials cycle through. Otherwise 0."""
    draws_in_python: bool
    """Whether uncompiled user code draws the rewards, so only one thread may draw at a time."""

    @property
    def item_cells(self) -> int:
        """The size of the arms' table of scores (arms × test items), or 0 if they have none."""
        return self.n * int(self.rewards.items or 0)


class Arms(ABC):
    """The base class of the sets of arms that `run` and `simulate` take, such as `Bernoulli`."""

    _rewards: RewardModel = UNIT_INTERVAL
    _names: tuple[str, ...] | None = None
    _simulated: ClassVar[bool] = True
    _compiled: ClassVar[bool] = False
    _extra_entries = 0
    _attributes: Mapping[str, Any] = {}
    _wide_cells: int | None = None
    _redraws_sds = False
    _listed = 0
    _draws_in_python = False

    @property
    def names(self) -> tuple[str, ...] | None:
        """A name for each arm, or None if the arms are known only by their indices."""
        return self._names

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def _source(self, streams: Words, resources: Resources) -> Source:
        """Make the object that draws rewards for a batch of trials, given each trial's seed."""

    def _prepare(self) -> None:  # noqa: B027 - most arms need nothing
        """Do any setup that is needed before a run or simulation, such as compiling user code."""

    def _identity(self) -> list[Any]:
        """Strings and arrays that determine the rewards' distribution, to compare and hash arms."""
        raise NotImplementedError

    def _plans_for(self, asked: object) -> dict[Hashable, Any]:  # noqa: ARG002
        return {}

    def _info(self) -> ArmsInfo:
        self._prepare()
        return ArmsInfo(
            len(self), self.names, self._rewards, self._simulated, self._compiled,
            self._extra_entries, self._source, self._identity,
            {"kind": type(self).__name__, **self._attributes},
            self._wide_cells, self._redraws_sds, self._plans_for, self._listed,
            self._draws_in_python,
        )  # fmt: skip

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self):,} arms>"

    def __eq__(self, other: object) -> bool:
        """Compare simulated arms by names and reward distributions, and real arms by identity."""
        if not (isinstance(other, Arms) and type(other) is type(self) and self._simulated):
            return NotImplemented
        ours, theirs = self._identity(), other._identity()
        return self.names == other.names and all(map(np.array_equal, ours, theirs))

    def __hash__(self) -> int:
        return hash((type(self), len(self)))


def info_of(arms: object, simulated: bool = False) -> ArmsInfo:
    """Return the properties of `arms`. Raise a TypeError for real arms if `simulated` is true."""
    if not isinstance(arms, Arms):
        raise TypeError(f"arms must be arms such as Bernoulli([0.5, 0.4]), got {arms!r:.80}")
    info = arms._info()  # noqa: SLF001 - the one way in, which keeps these names from users
    if simulated and not info.simulated:
        raise TypeError(f"simulations need arms with known means; use run() for {arms!r}")
    return info


def note_wide_table(arms: Arms, cells: int) -> None:
    """Record on `arms` how many cells their source table had, if it had a column for each arm."""
    arms._wide_cells = cells  # noqa: SLF001 - part of making them

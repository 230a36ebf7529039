"""What every kind of arms provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence, Sized
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise, repeat
from typing import Any, ClassVar, NamedTuple, TypeAlias, TypeVar

import numpy as np

from fastbandit import checks
from fastbandit.kernels.runtime.types import Array, Counts, Floats, Words
from fastbandit.kernels.sampling.blocks import Draws
from fastbandit.kernels.sampling.single_pulls import Law
from fastbandit.protocol.interrupts import HeldInterrupt
from fastbandit.protocol.rounds import Answer, SeededRequest, Sweep
from fastbandit.statistics.gaps import ItemScores, Observed
from fastbandit.statistics.rewards import UNIT_INTERVAL, RewardModel

Item = TypeVar("Item")
ScoreTable: TypeAlias = Callable[[], dict[str, Array]]
"""Makes the columns name, item and reward, if they are ever asked for."""

_MEANS_SHOWN = 5
_LEAST_SHARE = 1 << 17  # Entries that take longer to draw than a thread takes to start.


def slices(size: int, most: int) -> list[slice]:
    """Cut `size` entries into at most `most` parts that are each worth a thread."""
    parts = max(1, min(most, size // _LEAST_SHARE))
    starts = [size * part // parts & ~1 for part in range(parts)]  # Even starts draw faster.
    return [slice(*ends) for ends in pairwise([*starts, size])]


@dataclass(frozen=True)
class Resources:
    """What a batch's source is given, besides its random streams."""

    threads: int = 1
    """How many threads it may use."""
    plans: dict[Hashable, Any] = field(default_factory=dict)
    """All batches of one call share these, and so do calls that repeat it on fixed arms."""
    trials: range = range(1)

    def each(self, work: Callable[[Item], object], items: Sequence[Item]) -> None:
        """Call `work` on every item, on threads if there are several of both."""
        if min(self.threads, len(items)) <= 1:
            for item in items:
                work(item)
        else:
            with HeldInterrupt(), ThreadPoolExecutor(min(self.threads, len(items))) as pool:
                list(pool.map(work, items))

    def drawn(self, sweep: Sweep, streams: Words, draw: Callable[..., None], *law: Any) -> Floats:
        """Each entry's sum, from a kernel that takes `Draws`, the `law` and a range of entries."""
        arms, sums = sweep.arms, np.empty(sweep.arms.entries)
        draws = Draws(arms.offsets, arms.arms, sweep.pulls, sweep.by_arm, streams, sums)
        self.share_out(sums.size, partial(draw, draws, *law))
        return sums

    def share_out(self, size: int, work: Callable[[int, int], object]) -> None:
        """Call `work(start, stop)` on slices that cover `size` entries."""
        if self.threads == 1 or size < 2 * _LEAST_SHARE:
            work(0, size)
        else:
            self.each(lambda part: work(part.start, part.stop), slices(size, self.threads))


class Source:
    """Answers the rounds of one batch. All that it gives is less the reward model's offset."""

    means: Floats | None = None
    """The true means, if known: one row, or a row for each trial."""

    def answer(self, request: SeededRequest) -> list[Answer]:
        """An answer for each sweep."""
        return [
            request.answer(sweep, self.draw(sweep, request.rewards)) for sweep in request.sweeps
        ]

    def draw(self, sweep: Sweep, streams: Words) -> Floats:
        """Each entry's sum. It may depend only on its arm, its pulls and its trial's stream."""
        raise NotImplementedError

    def law(self) -> Law:
        """The law in the form that compiled loops draw from, if the arms say that they have one."""
        raise NotImplementedError

    def observed(self, run: "PlayedRun") -> Observed:
        """What a single run has seen, of real arms or of shared items."""
        raise NotImplementedError

    def scores(self, run: "PlayedRun") -> ScoreTable | None:  # noqa: ARG002
        """Its scores, if it was on shared items."""
        return None


class PlayedRun(NamedTuple):
    """What a source is told of a run that it has answered."""

    names: tuple[str, ...] | None
    rewards: RewardModel
    pooled_at: float | None
    """Its delta, if its rounds cannot be compared one by one."""
    pulls: Counts | None
    """On items, each arm's."""
    items_by_round: list[int]

    def on_items(self, scores: Sequence[Floats]) -> ItemScores:
        """Given each arm's rewards in the order of the run."""
        assert self.pulls is not None
        totals = np.cumsum([0, *self.items_by_round])
        return ItemScores(self.rewards, scores, np.searchsorted(totals, self.pulls))


class ArmsInfo(NamedTuple):
    """What the rest of the library needs of arms."""

    n: int
    names: tuple[str, ...] | None
    rewards: RewardModel
    simulated: bool
    compiled: bool
    """Whether their sources have a `law`."""
    extra_entries: int
    """Memory or work that each trial costs beyond its sets, counted in entries."""
    source: Callable[[Words, Resources], Source]
    identity: Callable[[], list[Any]]
    attributes: Mapping[str, Any]
    """Their "kind", and the numbers that they were made from, for a study to plot against."""
    wide_cells: int | None
    """If they were read from a wide table as independent arms, how many cells it had."""
    redraws_sds: bool
    """If so, `rewards` has stand-ins, and each source's `law` has the sds of its trials."""
    plans_for: Callable[[object], dict[Hashable, Any]]
    """Where to keep the plans of lazy rounds, for what an algorithm asks."""

    @property
    def item_cells(self) -> int:
        """For simulated arms, the size of their table of shared items, or 0 if they have none."""
        return self.n * int(self.rewards.items or 0)


class Arms(ABC):
    """Arms, as users hand them to `run` and `simulate`."""

    _rewards: RewardModel = UNIT_INTERVAL
    _names: tuple[str, ...] | None = None
    _simulated: ClassVar[bool] = True
    _compiled: ClassVar[bool] = False
    _extra_entries = 0
    _attributes: Mapping[str, Any] = {}
    _wide_cells: int | None = None
    _redraws_sds = False

    @property
    def names(self) -> tuple[str, ...] | None:
        """A name for each arm, or None if they go by their indices."""
        return self._names

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def _source(self, streams: Words, resources: Resources) -> Source:
        """The source for the trials that have these streams."""

    def _identity(self) -> list[Any]:
        """Strings and arrays that settle the law of the rewards."""
        raise NotImplementedError

    def _plans_for(self, asked: object) -> dict[Hashable, Any]:  # noqa: ARG002
        return {}

    def _info(self) -> ArmsInfo:
        return ArmsInfo(
            len(self), self.names, self._rewards, self._simulated, self._compiled,
            self._extra_entries, self._source, self._identity,
            {"kind": type(self).__name__, **self._attributes},
            self._wide_cells, self._redraws_sds, self._plans_for,
        )  # fmt: skip

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self):,} arms>"

    def __eq__(self, other: object) -> bool:
        """Simulated arms are equal if their names and laws are. Real ones equal only themselves."""
        if not (isinstance(other, Arms) and type(other) is type(self) and self._simulated):
            return NotImplemented
        ours, theirs = self._identity(), other._identity()
        return self.names == other.names and all(map(np.array_equal, ours, theirs))

    def __hash__(self) -> int:
        return hash((type(self), len(self)))


def info_of(arms: object, simulated: bool = False) -> ArmsInfo:
    """Check a user's `arms`. Real ones are refused where only `simulated` ones will do."""
    if not isinstance(arms, Arms):
        raise TypeError(f"arms must be arms such as Bernoulli([0.5, 0.4]), got {arms!r:.80}")
    info = arms._info()  # noqa: SLF001 - the one way in, which keeps these names from users
    if simulated and not info.simulated:
        raise TypeError(f"simulations need arms with known means; use run() for {arms!r}")
    return info


def note_wide_table(arms: Arms, cells: int) -> None:
    """Let new arms remember the size of the table that they were read from."""
    arms._wide_cells = cells  # noqa: SLF001 - part of making them


class KnownArms(Arms):
    """Arms whose means are fixed and known."""

    _means: Floats
    """(1, n), less the offset, and writable, as kernels want it."""
    _last_plans: tuple[object, dict[Hashable, Any]] = (None, {})

    @property
    def means(self) -> Floats:
        """(n,) the mean reward of each arm. Read-only."""
        offset = self._rewards.offset
        means: Floats = self._means[0] + offset if offset else self._means[0]
        means.flags.writeable = False
        return means

    def __len__(self) -> int:
        return self._means.size

    def __repr__(self) -> str:
        offset, first = self._rewards.offset, self._means[0, :_MEANS_SHOWN].tolist()
        labels = [f"{name!r:.30}: " for name in (self.names or ())[:_MEANS_SHOWN]] or repeat("")
        shown = [f"{label}{mean + offset:.4g}" for label, mean in zip(labels, first, strict=False)]
        listed = ", ".join(shown + ["..."] * (len(self) > _MEANS_SHOWN))
        return f"<{type(self).__name__}: {len(self):,} arms with means {listed}>"

    def _plans_for(self, asked: object) -> dict[Hashable, Any]:
        """The latest are kept, as they take longer to make than a small run. None gets new ones."""
        last = self._last_plans
        if asked is None or last[0] != asked:
            last = self._last_plans = asked, {}
        return last[1]

    def __getstate__(self) -> dict[str, Any]:
        return {name: part for name, part in vars(self).items() if name != "_last_plans"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Arrays that came over a network may be read-only, and would compile every kernel again.
        self.__dict__.update(
            {name: part.copy() if hasattr(part, "flags") else part for name, part in state.items()}
        )

    def _take_means(
        self, means: Any, names: Iterable[object] | None, low: float, high: float
    ) -> Floats:
        """Check and copy a user's means, with their names."""
        values = list(means.values()) if isinstance(means, Mapping) else means
        if isinstance(values, Sized) and getattr(values, "ndim", None) != 0:
            checks.arm_count(len(values))  # Before the copy, which may not fit in memory.
        self._means = checks.reals("means", values, low, high)[None]
        self._name(names, means)
        return self._means.ravel()

    def _name(self, names: Iterable[object] | None, data: object) -> None:
        """Take the given names, or else the labels that the data have."""
        names = checks.labels_of(data) if names is None else names
        self._names = None if names is None else checks.arm_names(names, len(self))

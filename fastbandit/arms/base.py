"""The other side of the protocol: whatever answers a round."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple, TypeVar

from fastbandit.kernels.runtime.types import Floats, Words
from fastbandit.protocol.rounds import Answer, Sweep
from fastbandit.protocol.scale import UNIT, Scale

Item = TypeVar("Item")

_LEAST_SHARE = 1 << 17  # Entries that take longer to draw than a thread takes to start.


def slices(size: int, most: int) -> list[slice]:
    """Cut `size` entries into at most `most` parts that are each worth a thread."""
    parts = max(1, min(most, size // _LEAST_SHARE))
    starts = [size * part // parts & ~1 for part in range(parts)]  # Even starts draw faster.
    return [slice(*ends) for ends in pairwise([*starts, size])]


@dataclass(frozen=True)
class Workspace:
    """What all batches of one call share."""

    threads: int = 1
    """How many threads one batch may use."""
    plans: dict[Hashable, Any] = field(default_factory=dict)

    def each(self, work: Callable[[Item], object], items: Sequence[Item]) -> None:
        """Call `work` on every item, on threads if there are several of both."""
        if min(self.threads, len(items)) <= 1:
            for item in items:
                work(item)
        else:
            with ThreadPoolExecutor(min(self.threads, len(items))) as pool:
                list(pool.map(work, items))

    def share_out(self, size: int, work: Callable[[int, int], object]) -> None:
        """Call `work(start, stop)` on slices that cover `size` entries."""
        self.each(lambda part: work(part.start, part.stop), slices(size, self.threads))


class SeededRequest(NamedTuple):
    """A round that the limits allow, with each trial's streams for it."""

    sweeps: Sequence[Sweep]
    rewards: Words
    ties: Words


class Source(ABC):
    """Answers the rounds of one batch."""

    means: Floats | None = None
    """The true means, if known: one row, or a row for each trial."""

    @abstractmethod
    def answer(self, order: SeededRequest) -> list[Answer]:
        """An answer for each sweep."""


class Arms(ABC):
    """Arms, as users hand them to `run` and `simulate`."""

    _scale: Scale = UNIT
    _names: tuple[str, ...] | None = None
    _simulated: ClassVar[bool] = True
    _bernoulli: ClassVar[bool] = False

    @property
    def names(self) -> tuple[str, ...] | None:
        """A name for each arm, or None if they go by their indices."""
        return self._names

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def _source(self, streams: Words, workspace: Workspace) -> Source:
        """The source for the trials that have these streams."""

    @property
    def _upkeep(self) -> int:
        """Memory or work that each trial costs beyond its sets, counted in entries."""
        return 0

    def _identity(self) -> list[Any]:
        """Strings and arrays that settle the law of the rewards."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self):,} arms>"

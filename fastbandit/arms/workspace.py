"""The threads and the plans that all batches of one call share."""

from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, TypeVar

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
        if self.threads == 1 or size < 2 * _LEAST_SHARE:
            work(0, size)
        else:
            self.each(lambda part: work(part.start, part.stop), slices(size, self.threads))

"""What one cell still has to do, cut into parts of about a second each."""

from collections import deque
from collections.abc import Sequence

from fastbandit.study.manifest import EnrolledCell
from fastbandit.study.parts import Totals

_SECONDS_A_PART = 0.7
_FIRST_PART_ARMS = 4_000_000
_GROWTH = 64
_MOST_TRIALS, _MOST_SELECTED = 1 << 19, 1 << 22  # These bound a part's memory.


class Backlog:
    """The trials that no part has. How they are cut changes no number."""

    def __init__(
        self, cell: EnrolledCell, trials: int, parts: Sequence[tuple[range, Totals]]
    ) -> None:
        self.cell, self.trials = cell, trials
        starts = [0, *(done.stop for done, _ in parts)]
        stops = [*(min(done.start, trials) for done, _ in parts), trials]
        self._gaps = deque(filter(None, map(range, starts, stops)))
        self.unstarted = sum(map(len, self._gaps))
        self.done = trials - self.unstarted
        self._timed_trials, self._timed_seconds = 0, 0.0
        driver = cell.cell.driver()
        self._fewest = driver.trials_at_once
        self._size = (
            1 if driver.has_slow_trials else min(_FIRST_PART_ARMS // cell.record["n"], 10_000)
        )

    @property
    def seconds_a_trial(self) -> float | None:
        """As measured in this run."""
        return self._timed_seconds / self._timed_trials if self._timed_trials else None

    def next_part(self, slots: int) -> range:
        """The next part. Parts shrink towards the end, so that no worker is left alone with one."""
        size = min(self._size, _MOST_TRIALS, _MOST_SELECTED // self.cell.record["k"])
        size = max(min(size, max(self.unstarted // slots, size // 8)), self._fewest)
        gap = self._gaps.popleft()
        if len(gap) > size:
            self._gaps.appendleft(gap[size:])
        self.unstarted -= len(gap[:size])
        return gap[:size]

    def finish(self, totals: Totals) -> None:
        """Count a part as done, and learn from its time."""
        self.done += totals.trials
        self._timed_trials += totals.trials
        self._timed_seconds += totals.seconds
        fitting = _SECONDS_A_PART * totals.trials / max(totals.seconds, 1e-6)
        self._size = int(min(fitting, _GROWTH * max(totals.trials, self._size)))

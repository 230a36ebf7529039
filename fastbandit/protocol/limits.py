"""How a run can end, and the limits that may end it."""

import enum
from collections.abc import Iterable
from itertools import islice, pairwise
from typing import NamedTuple

from fastbandit import checks

_MOST_CHECKPOINTS = 10_000


class Status(enum.StrEnum):
    """How a run ended. Only a finished run carries its algorithm's guarantee."""

    FINISHED = "finished"
    """The algorithm ended by itself, before any limit on pulls or rounds."""
    PULL_LIMIT = "pull_limit"
    """The run stopped because its next round would pass `max_pulls`, or the library's own limit."""
    ROUND_LIMIT = "round_limit"
    """The run stopped because it had used `max_rounds` rounds."""
    STOPPED = "stopped"
    """The user ended a live experiment early. Its result states the guarantee that still holds."""


class Limits(NamedTuple):
    """The most pulls and rounds that a trial may use. None means the library's default."""

    pulls: int | None = None
    rounds: int | None = None
    checkpoints: tuple[int, ...] = ()
    """Ascending pull counts, at each of which a trial's best arms so far are recorded."""

    @staticmethod
    def checked(max_pulls: object, max_rounds: object, checkpoints: object = None) -> "Limits":
        """Validate a user's `max_pulls`, `max_rounds` and `checkpoints`, and return them."""
        most = checks.MOST_PULLS
        pulls = None if max_pulls is None else checks.whole("max_pulls", max_pulls, 0, most)
        rounds = None if max_rounds is None else checks.whole("max_rounds", max_rounds, 0, most)
        return Limits(pulls, rounds, () if checkpoints is None else _checked(checkpoints, pulls))

    @property
    def are_given(self) -> bool:
        """Whether the user has set a limit on pulls or on rounds."""
        return self.pulls is not None or self.rounds is not None

    @property
    def last_checkpoint(self) -> int:
        """The highest pull count at which answers are recorded, or 0. Default limits allow it."""
        return self.checkpoints[-1] if self.checkpoints else 0


def _checked(checkpoints: object, max_pulls: int | None) -> tuple[int, ...]:
    if isinstance(checkpoints, str | bytes) or not isinstance(checkpoints, Iterable):
        raise TypeError(f"checkpoints must be a list of numbers of pulls, got {checkpoints!r:.80}")
    listed = list(islice(checkpoints, _MOST_CHECKPOINTS + 1))
    if not 0 < len(listed) <= _MOST_CHECKPOINTS:
        raise ValueError(f"checkpoints must have from 1 to {_MOST_CHECKPOINTS:,} numbers of pulls")
    pulls = tuple(checks.whole("each checkpoint", it, 0, checks.MOST_PULLS - 1) for it in listed)
    for earlier, later in pairwise(pulls):
        if later <= earlier:
            raise ValueError(f"checkpoints must rise, but {later:,} follows {earlier:,}")
    if max_pulls is not None and pulls[-1] > max_pulls:
        raise ValueError(f"the checkpoint {pulls[-1]:,} is past max_pulls = {max_pulls:,}")
    return pulls


STATUSES = tuple(Status)
"""The status for each code that `kernels/trials.py` defines."""

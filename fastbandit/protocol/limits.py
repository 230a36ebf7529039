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
    """The algorithm came to its own end."""
    PULL_LIMIT = "pull_limit"
    """The next round would have passed `max_pulls`, or a limit of the library's."""
    ROUND_LIMIT = "round_limit"
    """The same for `max_rounds`."""
    STOPPED = "stopped"
    """A live experiment that its user ended. It has a promise of its own."""


class Limits(NamedTuple):
    """What no trial may pass. None leaves it to the library."""

    pulls: int | None = None
    rounds: int | None = None
    checkpoints: tuple[int, ...] = ()
    """Ascending numbers of pulls, at which to note the answer that such a limit would give."""

    @staticmethod
    def checked(max_pulls: object, max_rounds: object, checkpoints: object = None) -> "Limits":
        """The limits for a user's arguments."""
        most = checks.MOST_PULLS
        pulls = None if max_pulls is None else checks.whole("max_pulls", max_pulls, 0, most)
        rounds = None if max_rounds is None else checks.whole("max_rounds", max_rounds, 0, most)
        return Limits(pulls, rounds, () if checkpoints is None else _checked(checkpoints, pulls))

    @property
    def are_given(self) -> bool:
        """Whether the user has set a limit."""
        return self.pulls is not None or self.rounds is not None

    @property
    def last_checkpoint(self) -> int:
        """Or 0. No default limit may come before it."""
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
STATUS_CODES = {status: code for code, status in enumerate(STATUSES)}

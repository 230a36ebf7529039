"""How a run can end, and the limits that may end it."""

import enum
from typing import NamedTuple

from fastbandit import checks


class Status(enum.StrEnum):
    """How a run ended. Only a finished run carries its algorithm's guarantee."""

    FINISHED = "finished"
    PULL_LIMIT = "pull_limit"
    ROUND_LIMIT = "round_limit"
    STOPPED = "stopped"
    """A live experiment that its user ended. It has a promise of its own."""


class Limits(NamedTuple):
    """What no trial may pass. None leaves it to the library."""

    pulls: int | None = None
    rounds: int | None = None

    @staticmethod
    def checked(max_pulls: object, max_rounds: object) -> "Limits":
        """The limits for a user's arguments."""
        most = checks.MOST_PULLS
        return Limits(
            None if max_pulls is None else checks.whole("max_pulls", max_pulls, 0, most),
            None if max_rounds is None else checks.whole("max_rounds", max_rounds, 0, most),
        )


STATUSES = tuple(Status)
STATUS_CODES = {status: code for code, status in enumerate(STATUSES)}

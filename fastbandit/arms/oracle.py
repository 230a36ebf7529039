"""`Oracle`: real arms whose rewards come from a function of the user's."""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fastbandit import checks
from fastbandit.arms.base import Arms
from fastbandit.arms.source import PlayedRun, Resources, Source
from fastbandit.kernels.runtime.types import Array, Counts, Floats, Words
from fastbandit.kernels.statistics.totals import Totals
from fastbandit.protocol.rounds import Answer, FlatRequest, SeededRequest
from fastbandit.statistics.gaps import Observed, RoundTotals
from fastbandit.statistics.rewards import RewardModel, declared_rewards

Pull: TypeAlias = Callable[[Counts, Counts], Any]


def checked_pull(pull: Pull) -> Pull:
    """Return a user's function that makes pulls, or raise TypeError if it cannot be called."""
    if not callable(pull):
        raise TypeError(f"pull must be a function of (arms, pulls), got {pull!r:.80}")
    return pull


def checked_sums(
    sums: object, pulls: Array, rewards: RewardModel, arm_at: Callable[[int], str]
) -> Floats:
    """Return sums of rewards as floats, or raise if one is impossible for its number of pulls."""
    totals = checks.reals("sums", sums)
    if totals.size != pulls.size:
        raise ValueError(f"sums must have one for each of {pulls.size:,} arms, got {totals.size:,}")
    if fault := rewards.impossible_sum(totals, pulls):
        raise ValueError(f"the sum of {arm_at(fault[0])} {fault[1]}")
    return rewards.clipped(totals, pulls)


class Oracle(Arms):
    """Real arms whose rewards come from your function, which `run` calls once a round.

    Args:
        n_or_names: The number of arms, or a distinct name for each.
        pull: Given arrays of arm indices and of pull counts, returns each arm's sum of rewards.
            A dict or a pandas Series is matched to the arms by its labels.
            `run` raises any exception of the function's, and ValueError for an impossible sum.
        bounds: The least and the greatest reward of one pull.
        binary: Whether each reward is 0 or 1. Give exactly one of `binary`, `bounds` and `sd`.
        sd: In place of `bounds`, for normal or sub-Gaussian rewards: the standard deviation of
            one pull, as one number or one for each arm.
        normal: With `sd`: the rewards are normal, and have just that sd. `Racing` then takes
            about half the pulls. If they are not, its guarantee may be false.

    >>> import fastbandit as fb
    >>> world, means = np.random.default_rng(0), np.array([0.2, 0.7])
    >>> def pull(arms, pulls):
    ...     return world.binomial(pulls, means[arms])
    >>> arms = Oracle(["old", "new"], pull, binary=True)
    >>> fb.run(fb.Racing(epsilon=0.05, delta=0.1), arms, rng=0).names
    ('new',)
    """

    _simulated: ClassVar[bool] = False

    def __init__(
        self,
        n_or_names: int | Iterable[object],
        pull: Pull,
        bounds: tuple[float, float] | None = None,
        *,
        binary: bool = False,
        sd: ArrayLike | None = None,
        normal: bool = False,
    ) -> None:
        n, self._names = checks.count_and_names(n_or_names)
        self._pull, sd = checked_pull(pull), checks.in_order_of(self._names, "sd", sd)
        self._rewards = declared_rewards(n, binary=binary, bounds=bounds, sd=sd, normal=normal)
        self._totals = Totals.zeros(n)

    def __len__(self) -> int:
        return self._totals.sums.size

    @property
    def totals(self) -> dict[str, Array]:
        """Each arm's pulls and sum of rewards over all of this oracle's runs, even failed ones.

        This is a dict of the columns name, pulls and sum. It counts every finite sum that the
        function `pull` has returned, even one that was then refused as impossible.
        """
        names = np.arange(len(self)) if self._names is None else np.array(self._names, dtype=object)
        pulls, sums = self._totals
        return {"name": names, "pulls": pulls.astype(np.int64), "sum": sums.copy()}

    def _source(self, streams: Words, resources: Resources) -> Source:  # noqa: ARG002
        return _OracleSource(self._pull, self._rewards, self._totals, self._names)


class _OracleSource(Source):
    def __init__(
        self, pull: Pull, rewards: RewardModel, totals: Totals, names: tuple[str, ...] | None
    ) -> None:
        self._pull, self._rewards, self._totals, self._names = pull, rewards, totals, names
        self._rounds: list[tuple[Counts, Totals]] = []

    def observed(self, run: PlayedRun) -> Observed:
        return RoundTotals(self._totals.sums.size, run.rewards, self._rounds, run.pooled_at)

    def answer(self, request: SeededRequest) -> list[Answer]:
        asked = FlatRequest(request)
        if asked.arms.size == 0:
            return asked.answers(np.empty(0))
        try:
            sums = self._kept_and_checked(asked, self._pull(asked.arms.copy(), asked.pulls.copy()))
        except BaseException as error:
            error.add_note("The Oracle's `totals` has each arm's pulls and sum so far.")
            raise
        self._rounds.append((asked.arms, Totals(asked.pulls.astype(np.float64), sums.copy())))
        return asked.answers(sums - self._rewards.offset * asked.pulls)

    def _kept_and_checked(self, asked: FlatRequest, returned: object) -> Floats:
        """Add the sums from the user's function to the oracle's totals, and then check them."""
        arms, pulls = asked.arms, asked.pulls
        try:
            returned = checks.aligned("its result", returned, arms, self._names)
            sums = checks.numbers_or_nan("its sums", returned, arms.size)
            kept = np.isfinite(sums)
            for total, more in zip(self._totals, (pulls, sums), strict=True):
                np.add.at(total, arms[kept], more[kept])
            return checked_sums(sums, pulls, self._rewards, lambda at: f"arm {arms[at]}")
        except (TypeError, ValueError) as error:
            raise type(error)(f"the oracle's function gave a bad answer: {error}") from None

"""Arms whose rewards come from outside."""

from collections.abc import Callable, Iterable
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from fastbandit import checks
from fastbandit.arms.base import Arms, SeededRequest, Source, Workspace
from fastbandit.kernels.runtime.types import Array, Counts, Floats, Words
from fastbandit.protocol.rounds import Answer
from fastbandit.protocol.scale import Scale

_ROUNDING = 1e-9  # How far, relatively, adding up floats may take a sum past its bound.


def impossible_sum(sums: Floats, pulls: Array, scale: Scale) -> tuple[int, str] | None:
    """The place of the first sum that its pulls cannot give, and what is wrong with it."""
    least, most = pulls * scale.low, pulls * scale.high
    slack = _ROUNDING * pulls * max(abs(scale.low), abs(scale.high))
    for at in np.flatnonzero((sums < least - slack) | (sums > most + slack))[:1]:
        return int(at), (
            f"must be from {least[at]:.15g} to {most[at]:.15g}, as it has {int(pulls[at]):,} "
            f"pull(s) with rewards from {scale.low:g} to {scale.high:g}, got {sums[at]:.15g}"
        )
    return None


def checked_sums(sums: object, pulls: Array, scale: Scale, arm_at: Callable[[int], str]) -> Floats:
    """Return `sums`, each of which must be possible after its `pulls`."""
    totals = checks.reals("sums", sums)
    if totals.size != pulls.size:
        raise ValueError(f"sums must have one for each of {pulls.size:,} arms, got {totals.size:,}")
    if fault := impossible_sum(totals, pulls, scale):
        raise ValueError(f"the sum of {arm_at(fault[0])} {fault[1]}")
    clamped: Floats = np.clip(totals, pulls * scale.low, pulls * scale.high)
    return clamped


class FlatRequest:
    """The round of a single run as the outside sees it: one list, in the order of the arms."""

    def __init__(self, order: SeededRequest) -> None:
        self._order = order
        arms = np.concatenate([sweep.arms.column for sweep in order.sweeps])
        self._sorting = np.argsort(arms, kind="stable")
        pulls = np.concatenate([sweep.column for sweep in order.sweeps])
        self.arms: Counts = arms[self._sorting].astype(np.int64)
        self.pulls: Counts = pulls[self._sorting].astype(np.int64)

    def answers(self, sums: Floats, scale: Scale) -> list[Answer]:
        """The answers to the round's sweeps, given the sums of `arms`."""
        unsorted = np.empty(sums.size)
        unsorted[self._sorting] = sums
        sweeps = self._order.sweeps
        parts = np.split(unsorted, np.cumsum([sweep.arms.entries for sweep in sweeps])[:-1])
        return [
            Answer(sweep, sweep.arms.scored(part, self._order.ties), scale)
            for sweep, part in zip(sweeps, parts, strict=True)
        ]


class Oracle(Arms):
    """Real arms behind a function, which `run` calls once a round.

    Args:
        n_or_names: The number of arms, or a distinct name for each.
        pull: Given arrays of arm indices and of pull counts, returns each arm's sum of rewards.
            Its exceptions pass through `run`.
        bounds: The least and the greatest reward of one pull.

    >>> import fastbandit as fb
    >>> world, means = np.random.default_rng(0), np.array([0.2, 0.7])
    >>> arms = Oracle(["old", "new"], lambda arms, pulls: world.binomial(pulls, means[arms]))
    >>> fb.run(fb.Racing(epsilon=0.05, delta=0.1), arms, rng=0).names
    ('new',)
    """

    _simulated: ClassVar[bool] = False

    def __init__(
        self,
        n_or_names: int | Iterable[object],
        pull: Callable[[Counts, Counts], ArrayLike],
        bounds: tuple[float, float] = (0, 1),
    ) -> None:
        self._n, self._names = checks.count_and_names(n_or_names)
        if not callable(pull):
            raise TypeError(f"pull must be a function of (arms, pulls), got {pull!r:.80}")
        self._pull, self._scale = pull, Scale.checked(bounds)

    def __len__(self) -> int:
        return self._n

    def _source(self, streams: Words, workspace: Workspace) -> Source:  # noqa: ARG002
        return _OracleSource(self)


class _OracleSource(Source):
    def __init__(self, oracle: Oracle) -> None:
        self._oracle = oracle

    def answer(self, order: SeededRequest) -> list[Answer]:
        asked, scale = FlatRequest(order), self._oracle._scale
        if asked.arms.size == 0:
            return asked.answers(np.empty(0), scale)
        said = self._oracle._pull(asked.arms.copy(), asked.pulls.copy())
        try:
            sums = checked_sums(said, asked.pulls, scale, lambda at: f"arm {asked.arms[at]}")
        except (TypeError, ValueError) as error:
            raise type(error)(f"the oracle's function gave a bad answer: {error}") from None
        return asked.answers(sums, scale)

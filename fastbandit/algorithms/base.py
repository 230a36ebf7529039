"""The contract that every algorithm meets."""

from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

import numpy as np

from fastbandit import checks
from fastbandit.algorithms.batch import Batch, Limits, Status
from fastbandit.algorithms.play import Trial, play_trials
from fastbandit.kernels.runtime.types import Floats, Word
from fastbandit.protocol.rounds import Play
from fastbandit.protocol.scale import Scale
from fastbandit.protocol.sets import Scores

NO_GUARANTEE = "none"

_LEAST_RESOLUTION = 1e-100  # Far past every limit on pulls, yet its square is still a float.


class Algorithm:
    """The base of all algorithms. Subclass it, and write `play`, to add your own.

    A subclass needs an attribute `k`. It may declare `epsilon` (what `Trials.correct` allows),
    `guarantee` (a sentence) and `revision` (raise it when the algorithm's behaviour changes, so
    that stored studies and experiments are not continued by different rules).

    >>> from dataclasses import dataclass
    >>> import fastbandit as fb
    >>> @dataclass(frozen=True, kw_only=True)
    ... class OneSweep(fb.Algorithm):
    ...     k: int
    ...     pulls: int
    ...
    ...     def play(self, n, rng):
    ...         sums = yield fb.Request(np.arange(n), self.pulls)
    ...         return fb.top_k(sums, self.k, rng=rng)
    >>> fb.run(OneSweep(k=1, pulls=500), fb.Bernoulli([0.2, 0.8, 0.5]), rng=0).selected.tolist()
    [1]
    """

    if TYPE_CHECKING:  # At run time, a dataclass would take this for its field's default.

        @property
        def k(self) -> int:
            """How many arms to choose."""

    revision: ClassVar[int] = 1

    _promises_each_rank: ClassVar[bool] = True
    """If false, the promise is only that each chosen mean is within epsilon of the k-th best."""

    @property
    def guarantee(self) -> str:
        """What a finished run promises, in a sentence, or "none"."""
        return NO_GUARANTEE

    def play(self, n: int, rng: np.random.Generator) -> Trial:
        """Play one trial on n arms: yield a `Request` for each round, then return k arms.

        Each `yield` gives the reward sums of the requested arms, in their order. Take every
        random choice from `rng`. Built-in algorithms play many trials at once, and lack this.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define play(self, n, rng)")

    def _play_batch(self, batch: Batch) -> Play[Scores]:
        """Play a batch with k < n. Return k arms for each trial, with their means on [0, 1]."""
        return play_trials(self.play, type(self).__name__, self.k, batch)

    @property
    def _plays_in_python(self) -> bool:
        """Whether it is a user's own, with a `play` of one trial."""
        return type(self).play is not Algorithm.play

    @property
    def _tolerance(self) -> float:
        """The regret that still counts as correct, in the rewards' units."""
        return getattr(self, "epsilon", None) or 0.0

    def _check_against(self, n: int, scale: Scale) -> None:
        """Refuse parameters that do not suit these arms."""
        if not hasattr(self, "k"):
            raise TypeError(f"{type(self).__name__} needs an attribute k: how many arms it chooses")
        if not isinstance(self.k, int | np.integer):
            raise TypeError(f"k must be an integer from 1 to {n:,}, got {self.k!r}")
        checks.whole("k", self.k, 1, n)
        if self._tolerance:
            check_resolution("epsilon", self._tolerance, scale)

    def _resolved(self, n: int, scale: Scale) -> Self:  # noqa: ARG002
        """An equivalent algorithm that leaves nothing to a default that may be retuned."""
        return self

    def _store(self, **checked: object) -> None:
        """Replace fields of a frozen dataclass with their checked values, as it is made."""
        for name, value in checked.items():
            object.__setattr__(self, name, value)


def check_resolution(name: str, difference: float, scale: Scale) -> None:
    """Refuse a difference between means that these rewards cannot have, or cannot show."""
    if checks.real(name, difference, 0) >= scale.span:
        raise ValueError(
            f"{name} must be in (0, {scale.span:g}), as the rewards range from {scale.low:g} to "
            f"{scale.high:g}, got {difference!r}"
        )
    if difference < _LEAST_RESOLUTION * scale.span:
        raise ValueError(f"{name} = {difference!r} would need more than 2^52 pulls of an arm")


class SequentialRun(NamedTuple):
    """How one trial of a sequential algorithm ended. Arrays have a value for each arm."""

    preference: Floats
    """The k highest are chosen."""
    estimates: Floats
    pulls: int
    rounds: int
    status: Status


class SequentialAlgorithm(Algorithm):
    """An algorithm with too many rounds to ask for each. It draws its own Bernoulli rewards."""

    def _play_trial(
        self, means: Floats, stream: Word, limits: Limits, checkpoint: Callable[[], None]
    ) -> SequentialRun:
        """Play one trial with k < n, calling `checkpoint`, which may raise, every few moments."""
        raise NotImplementedError

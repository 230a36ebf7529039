"""Arms that pay 1 or 0."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

from numpy.typing import ArrayLike

from fastbandit import checks
from fastbandit.arms.base import Arms, SeededRequest, Source, Workspace
from fastbandit.arms.draws import draw_bernoulli
from fastbandit.arms.lazy import LazyAnswer
from fastbandit.kernels.runtime.types import Floats, Words
from fastbandit.protocol.rounds import Answer
from fastbandit.protocol.scale import UNIT


class KnownArms(Arms):
    """Arms whose means are fixed and known."""

    _means: Floats
    """(1, n), and writable, as kernels want it."""

    @property
    def means(self) -> Floats:
        """(n,) the mean reward of each arm. Read-only."""
        means: Floats = self._means[0]
        means.flags.writeable = False
        return means

    def __len__(self) -> int:
        return self._means.size

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Arrays that came over a network may be read-only, and would compile every kernel again.
        self.__dict__.update(
            {name: part.copy() if hasattr(part, "flags") else part for name, part in state.items()}
        )

    def _name(self, names: Iterable[object] | None, data: object) -> None:
        """Take the given names, or else the labels of a pandas object that has its own."""
        index = getattr(data, "index", None)
        if names is None and hasattr(index, "is_unique") and type(index).__name__ != "RangeIndex":
            names = index
        self._names = None if names is None else checks.arm_names(names, len(self))


class Bernoulli(KnownArms):
    """Arms that pay 1 with the given probabilities, and 0 otherwise.

    Args:
        means: (n,) numbers in [0, 1]. They are copied. The keys of a dict, or the labels of a
            pandas Series, serve as names.
        names: A distinct name for each arm.

    >>> arms = Bernoulli([0.5, 0.4], names=["a", "b"])
    >>> len(arms), arms.means.tolist(), arms.names
    (2, [0.5, 0.4], ('a', 'b'))
    """

    _bernoulli: ClassVar[bool] = True

    def __init__(
        self, means: ArrayLike | Mapping[Any, float], names: Iterable[object] | None = None
    ) -> None:
        if isinstance(means, Mapping):
            means, names = list(means.values()), list(means) if names is None else names
        self._means = checks.reals("means", means, 0, 1)[None]
        checks.arm_count(len(self))
        self._name(names, means)

    def _source(self, streams: Words, workspace: Workspace) -> Source:  # noqa: ARG002
        return BernoulliSource(self._means, workspace, lazy=True)

    def _identity(self) -> list[Any]:
        return ["bernoulli", self._means]


class BernoulliSource(Source):
    """Draws Bernoulli rewards. It may be `lazy` only if every trial has the same means."""

    means: Floats

    def __init__(self, means: Floats, workspace: Workspace, lazy: bool) -> None:
        self.means, self._workspace, self._lazy = means, workspace, lazy
        self._waiting: LazyAnswer | None = None

    def answer(self, order: SeededRequest) -> list[Answer]:
        """Draw each sweep, or leave a sweep of all arms until its query is known.

        Only until the algorithm first looks at a reward are all trials sure to ask alike. Past
        that point, whether a round was lazy would depend on the other trials of the batch.
        """
        if self._waiting is not None:
            self._lazy = not self._waiting.queried
            self._waiting.settle()
            self._waiting = None
        answers: list[Answer] = []
        for sweep in order.sweeps:
            everyone = sweep.arms.entries == sweep.arms.trials * sweep.arms.n
            if self._lazy and everyone and not sweep.by_arm:
                self._waiting = LazyAnswer(sweep, self.means, order, self._workspace)
                answers.append(self._waiting)
            else:
                sums = draw_bernoulli(sweep, self.means, order, self._workspace)
                answers.append(Answer(sweep, sums, UNIT))
        self._lazy = self._waiting is not None
        return answers

"""Arms that a user's function scores on shared items."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, wait
from functools import partial
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from fastbandit import checks
from fastbandit.arms.base import Arms, Resources, Source
from fastbandit.arms.item_order import in_order_of_items
from fastbandit.kernels.runtime.types import Array, Floats, Words
from fastbandit.protocol.items import ENDLESS, MOST_ITEMS, ItemAnswer, Seeds, Shuffle, items_asked
from fastbandit.protocol.rounds import Answer, SeededRequest
from fastbandit.statistics.rewards import (
    LARGEST_REWARD,
    Bounded,
    RewardModel,
    Unbounded,
    reward_model,
)

Score: TypeAlias = Callable[[Any, Any], Any]

_GIVE_BOUNDS = (
    "Give bounds that hold every reward. If no range is known, choose one and clip the rewards to "
    "it: the guarantee is then about the clipped rewards"
)
NEEDS_BOUNDS = f"a finite set of items needs bounds, and None declares none. {_GIVE_BOUNDS}"


class Scorer(NamedTuple):
    """A user's function, and how it is to be called."""

    score: Score
    executor: Executor | None
    rewards: RewardModel

    @staticmethod
    def checked(score: Score, executor: Executor | None, rewards: RewardModel) -> "Scorer":
        """Refuse what is no function, or no executor."""
        if not callable(score):
            raise TypeError(f"score must be a function of (name, items), got {score!r:.80}")
        if executor is not None and not hasattr(executor, "submit"):
            raise TypeError(
                f"executor must be one such as ThreadPoolExecutor(8), got {executor!r:.80}"
            )
        return Scorer(score, executor, rewards)

    def results(self, calls: Sequence[tuple[Any, Any]]) -> Iterator[tuple[int, Floats]]:
        """The place and the rewards of each call of (name, items), as they come.

        If one fails, no more are begun, and those under way are heard out before its error.
        """
        if self.executor is None:
            for place, call in enumerate(calls):
                yield place, self._checked(in_order_of_items(self.score, *call), *call)
            return
        score = partial(in_order_of_items, self.score)
        places = {self.executor.submit(score, *call): at for at, call in enumerate(calls)}
        pending, failure = set(places), None
        try:
            while pending:
                ended, pending = wait(pending, return_when=FIRST_COMPLETED)
                for future in ended:
                    try:
                        rewards = self._checked(future.result(), *calls[places[future]])
                    except Exception as error:  # noqa: BLE001 - it is raised below
                        failure = failure or error
                        pending = {other for other in pending if not other.cancel()}
                    else:
                        yield places[future], rewards
        finally:
            for future in pending:
                future.cancel()
        if failure is not None:
            raise failure

    def _checked(self, said: Any, name: object, items: Any) -> Floats:
        what = f"the rewards that score gave for {name!r}"
        rewards = checks.reals(what, said, -LARGEST_REWARD, LARGEST_REWARD)
        if rewards.size != len(items):
            raise ValueError(
                f"{what} must be one for each of {len(items):,} items, got {rewards.size:,}"
            )
        ones, model = np.ones(rewards.size), self.rewards
        if isinstance(model, Bounded) and (fault := model.impossible_sum(rewards, ones)):
            raise ValueError(
                f"score gave {name!r} a reward of {rewards[fault[0]]:g}, outside the bounds "
                f"{model.low:g} and {model.high:g}. {_GIVE_BOUNDS}"
            )
        return model.clipped(rewards, ones)


class ItemOracle(Arms):
    """Real arms that a function scores on shared items, such as questions, test cases or seeds.

    `run` shuffles the items, and never scores an arm twice on one.

    Args:
        names: A distinct name for each arm, or the number of arms.
        score: Given a name and some items, returns a reward for each of those: in their order, or
            in a dict or a pandas Series that is labelled with them. The name is the object that
            was given, or an index. Its exceptions pass through `run`.
        items: Any sequence. `score` gets parts of an array or a pandas object as such, and of
            others as a list. None gives endless seeds: distinct integers from 0 to 2^31 - 1.
        bounds: The least and the greatest reward. None, with endless items only, is for rewards
            with no known range. The guarantee then says what it assumes.
        executor: Scores several arms at once, such as a `ThreadPoolExecutor`.

    >>> import fastbandit as fb
    >>> def score(rule, numbers):
    ...     return [(number % 7 == 0) == (number % rule == 0) for number in numbers]
    >>> rules = ItemOracle([3, 7, 14], score, items=range(10_000))
    >>> fb.run(fb.PairwiseRacing(epsilon=0, delta=0.05), rules, rng=0).names
    ('7',)
    """

    _simulated: ClassVar[bool] = False

    def __init__(
        self,
        names: int | Iterable[object],
        score: Score,
        items: Any = None,
        bounds: tuple[float, float] | None = (0, 1),
        executor: Executor | None = None,
    ) -> None:
        names = list(names) if isinstance(names, Iterator) else names
        n, self._names = checks.count_and_names(names)
        self._called = list(names) if isinstance(names, Iterable) else range(n)
        self._items, count = items, ENDLESS if items is None else count_of(items)
        if bounds is None and math.isfinite(count):
            raise ValueError(NEEDS_BOUNDS)
        self._rewards = (
            Unbounded() if bounds is None else reward_model(n, bounds=bounds, items=count)
        )
        self._scorer = Scorer.checked(score, executor, self._rewards)

    def __len__(self) -> int:
        return len(self._called)

    def _source(self, streams: Words, resources: Resources) -> Source:  # noqa: ARG002
        order = Seeds(streams) if self._items is None else Shuffle(len(self._items), streams)
        return _ScoringSource(self._scorer, self._called, self._items, order)


def count_of(items: Any) -> int:
    """How many items a user's sequence has."""
    is_sequence = hasattr(items, "__len__") and hasattr(items, "__getitem__")
    if not is_sequence or isinstance(items, str | bytes | Mapping):
        raise TypeError(f"items must be a sequence, such as a list or a range, got {items!r:.80}")
    return checks.whole("the number of items", len(items), 1, MOST_ITEMS)


class _ScoringSource(Source):
    def __init__(
        self, scorer: Scorer, called: Sequence[object], items: Any, order: Seeds | Shuffle
    ) -> None:
        self._scorer, self._called, self._items, self._order = scorer, called, items, order

    def answer(self, request: SeededRequest) -> list[Answer]:
        arms = np.sort(request.sweeps[0].arms.column).tolist()
        places = self._order.next_of_one(items_asked(request)[0])
        table = np.empty((places.size, len(arms)))
        items = self._items_at(places)
        calls = [(self._called[arm], items) for arm in arms]
        for column, rewards in self._scorer.results(calls):
            table[:, column] = rewards - self._scorer.rewards.offset
        return [ItemAnswer.of_one(request, table)]

    def _items_at(self, places: Array) -> Any:
        items = self._items
        if items is None:
            return places.tolist()
        if hasattr(items, "iloc"):
            return items.iloc[places]
        return (
            items[places]
            if isinstance(items, np.ndarray)
            else [items[at] for at in places.tolist()]
        )

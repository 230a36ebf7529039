"""Calls a user's `score`: in chunks, again where it fails, and so that no score is lost."""

import asyncio
import inspect
import math
import os
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Container, Iterable
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastbandit import checks
from fastbandit.arms.item_order import in_order_of_items
from fastbandit.arms.score_book import Scored
from fastbandit.kernels.runtime.types import Array, Counts, Floats
from fastbandit.protocol.interrupts import HeldInterrupt
from fastbandit.statistics.rewards import LARGEST_REWARD, RewardModel

Score: TypeAlias = Callable[[Any, Any], Any]

GIVE_BOUNDS = (
    "Give bounds that hold every reward. If no range is known, choose one and clip the rewards to "
    "it: the guarantee is then about the clipped rewards"
)

_COROUTINES_AT_ONCE = 32
_MOST_UNSEEN_CALLS = 256  # For an executor that does not say which of its calls have begun.
_SECONDS_BETWEEN_LOOKS = 0.005
_ITEMS_NAMED = 5
_ROUNDING = 1e-9
_STARTING_LOOP = threading.Lock()


@cache
def _event_loop(_process: int) -> asyncio.AbstractEventLoop:
    """It has a thread of its own, as a notebook's is busy. Clients may bind to it, so it lasts."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="fastbandit scores", daemon=True).start()
    return loop


async def _awaited(said: Awaitable[Any]) -> Any:
    return await said


def _call(score: Score, name: object, items: Any) -> Any:
    if not inspect.isawaitable(said := score(name, items)):
        return said
    with _STARTING_LOOP:
        loop = _event_loop(os.getpid())
    return asyncio.run_coroutine_threadsafe(_awaited(said), loop).result()


def _ends(rewards: RewardModel) -> tuple[float, float]:
    return getattr(rewards, "low", -LARGEST_REWARD), getattr(rewards, "high", LARGEST_REWARD)


class Call(NamedTuple):
    """An arm, and the places of the items to score it on."""

    arm: int
    places: Counts
    failures: int = 0


class Caller(NamedTuple):
    """What the calls of a round are about, and where their scores go."""

    name_of: Callable[[int], object]
    items_at: Callable[[Array], Any]
    keep: Callable[[Scored], Container[int]]
    """It returns the arms that need no more scores. It may be given a score twice."""


@dataclass(frozen=True)
class Scorer:
    """A user's function, and how it is to be called."""

    score: Score
    rewards: RewardModel
    executor: Executor | None
    chunk: int | None
    retries: int
    failed: float | None

    @staticmethod
    def checked(
        score: Score,
        rewards: RewardModel,
        executor: Any,
        chunk: object,
        retries: object,
        failed: object,
    ) -> "Scorer":
        """Check a user's arguments."""
        if not callable(score):
            raise TypeError(f"score must be a function of (name, items), got {score!r:.80}")
        if hasattr(executor, "get_executor"):  # A Dask client. Its cache would defeat a retry.
            executor = executor.get_executor(pure=False)
        if executor is not None and not hasattr(executor, "submit"):
            raise TypeError(
                f"executor must be one such as ThreadPoolExecutor(8), got {executor!r:.80}"
            )
        low, high = _ends(rewards)
        return Scorer(
            score, rewards, executor,
            chunk=None if chunk is None else checks.whole("chunk", chunk, 1),
            retries=checks.whole("retries", retries, 0),
            failed=None if failed is None else checks.real("failed", failed, low, high, "[]"),
        )  # fmt: skip

    def score_all(self, wanted: Iterable[Call], caller: Caller) -> None:
        """After an error or Ctrl-C no call is begun, and those under way are kept first."""
        calls = deque(
            call._replace(places=call.places[start : start + (self.chunk or call.places.size)])
            for call in wanted
            for start in range(0, call.places.size, self.chunk or call.places.size or 1)
        )
        with ExitStack() as stack:
            executor = self.executor
            if executor is None and inspect.iscoroutinefunction(self.score):
                executor = ThreadPoolExecutor(_COROUTINES_AT_ONCE)
                stack.callback(executor.shutdown, wait=False)
            _Round(self, calls, caller, executor).play()


class _Round:
    """No call is handed over while another waits for a worker, or while a score is not kept.

    So a kill can lose only the calls under way.
    """

    def __init__(
        self, scorer: Scorer, calls: deque[Call], caller: Caller, executor: Executor | None
    ) -> None:
        self._scorer, self._calls, self._caller, self._executor = scorer, calls, caller, executor
        self._under_way: dict[Future[Any], Call] = {}
        self._finished_arms: Container[int] = ()
        self._at_once, self._has_seen_one_run = 1, False
        self._error: BaseException | None = None
        self._interrupt = HeldInterrupt()

    def play(self) -> None:
        with self._interrupt:
            try:
                while self._under_way or (self._calls and self._error is None):
                    self._interrupt.raise_if_pressed()
                    self._begin_calls()
                    self._keep_what_returns()
            except BaseException as error:  # A second Ctrl-C leaves at once.
                self._error = error
                self._stop()
                while self._under_way and self._interrupt.presses < 2:
                    self._keep_what_returns()
                raise
        if self._error is not None:
            raise self._error

    def _stop(self) -> None:
        """Take back the calls that are sure not to have begun."""
        self._calls.clear()
        for future in [*self._under_way] if self._has_seen_one_run else ():
            if future.cancel():
                del self._under_way[future]

    def _begin_calls(self) -> None:
        score = partial(in_order_of_items, partial(_call, self._scorer.score))
        while self._calls and self._error is None and len(self._under_way) < self._at_once:
            call = self._calls.popleft()
            if call.arm in self._finished_arms:
                continue
            arguments = self._caller.name_of(call.arm), self._caller.items_at(call.places)
            if self._executor is None:
                future: Future[Any] = Future()
                with self._interrupt.let_through():
                    said = score(*arguments)
                future.set_result(said)
            elif not isinstance(future := self._executor.submit(score, *arguments), Future):
                raise TypeError(
                    "executor.submit must return a concurrent.futures.Future, got "
                    f"{future!r:.80}; wrap the executor, or call it inside score"
                )
            self._under_way[future] = call

    def _keep_what_returns(self) -> None:
        returned, others = wait(self._under_way, _SECONDS_BETWEEN_LOOKS, FIRST_COMPLETED)
        if running := sum(future.running() for future in others):
            known = self._at_once * self._has_seen_one_run
            self._at_once, self._has_seen_one_run = max(known, running + 1 + running // 8), True
        elif not (returned or self._has_seen_one_run):
            self._at_once = min(self._at_once + 1, _MOST_UNSEEN_CALLS)
        parts = []
        for future in returned:
            try:
                if (failure := future.exception()) is None:
                    parts.append(self._scored(self._under_way[future], future.result()))
            except Exception as error:  # noqa: BLE001 - it is raised once the others are kept
                failure = error
            self._error = self._error or failure
        if (scored := Scored.joined(parts)).arms.size:
            self._finished_arms = self._caller.keep(scored)
        for future in returned:
            del self._under_way[future]
        if self._error is not None:
            self._stop()

    def _scored(self, call: Call, said: Any) -> Scored:
        """The good rewards of a call. Others are asked for again, or become the round's error."""
        scorer, name = self._scorer, self._caller.name_of(call.arm)
        rewards = _as_numbers(f"the rewards that score gave for {name!r}", said, call.places.size)
        if (lacks := np.isnan(rewards)).any():
            if call.failures < scorer.retries:
                self._calls.append(Call(call.arm, call.places[lacks], call.failures + 1))
            elif scorer.failed is not None:
                rewards[lacks], lacks = scorer.failed, np.zeros_like(lacks)
            elif self._error is None:
                some = self._caller.items_at(call.places[lacks][:_ITEMS_NAMED])
                self._error = ValueError(
                    f"score gave {name!r} no reward on {lacks.sum():,} item(s), such as "
                    f"{some!r:.300}, after {call.failures + 1} attempt(s). All other scores are "
                    "kept. Raise retries, or set failed to the reward that such an item gets"
                )
        low, high = _ends(scorer.rewards)
        slack = _ROUNDING * max(abs(low), abs(high))
        is_outside = (rewards < low - slack) | (rewards > high + slack)
        if is_outside.any() and self._error is None:
            self._error = ValueError(
                f"score gave {name!r} a reward of {rewards[is_outside][0]:g}, outside the bounds "
                f"{low:g} and {high:g}. {GIVE_BOUNDS}"
            )
        arms = np.full(rewards.size, call.arm)
        return Scored(arms, call.places, np.clip(rewards, low, high)).take(~lacks & ~is_outside)


def _as_numbers(what: str, said: Any, size: int) -> Floats:
    """A new array, with NaN for each failure."""
    is_plain = type(said) is np.ndarray and said.dtype != object
    if np.iterable(said) and not (is_plain or isinstance(said, str)):
        listed = said.tolist() if hasattr(said, "tolist") else said
        said = [math.nan if it is None or type(it).__name__ == "NAType" else it for it in listed]
    rewards = checks.numeric(what, said, dimensions=1).astype(np.float64)
    if rewards.size != size:
        raise ValueError(f"{what} must be one for each of {size:,} items, got {rewards.size:,}")
    return rewards

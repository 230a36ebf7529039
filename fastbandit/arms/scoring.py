"""Calls a user's `score` function: in chunks, with retries, and without losing a score."""

import asyncio
import copy
import inspect
import os
import sys
import threading
import time
import uuid
from collections import deque
from collections.abc import Awaitable, Callable, Container, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastbandit import checks
from fastbandit.arms.known_scores import Scored
from fastbandit.kernels.runtime.types import Array, Counts
from fastbandit.protocol.interrupts import HeldInterrupt, ignore_next_interrupt
from fastbandit.statistics.rewards import LARGEST_REWARD, Bounded, RewardModel

GIVE_BOUNDS = (
    "Give bounds that hold every reward. If no range is known, choose one and clip the rewards to "
    "it: the guarantee is then about the clipped rewards"
)

_SECONDS_BETWEEN_LOOKS = 0.005
_ITEMS_NAMED = 5
_ItemsAt: TypeAlias = Callable[[Array], Any]
_Keep: TypeAlias = Callable[[Scored], Container[int]]
Score: TypeAlias = Callable[[Any, Any], Any]

_COROUTINES_AT_ONCE = 32
_MOST_UNSEEN_CALLS = 256  # For an executor that does not say which of its calls have begun.
_SECONDS_BETWEEN_COUNTS = 1.0  # Dask's threads are recounted, as workers may join.
_FAILED_ROUNDS: set[str] = set()
_LOOPS: dict[int, asyncio.AbstractEventLoop] = {}
"""The event loop for coroutines, by process id, as a forked child lacks its parent's threads."""
_WAYS_OUT = "a plain list in the order of the items, or a dict with the items as its keys"


class Call(NamedTuple):
    """One call of the user's `score`: an arm, its items' positions, and its failed attempts."""

    arm: int
    places: Counts
    failures: int = 0


class Scorer:
    """A user's function that scores arms on items, with its settings for chunks and retries."""

    def __init__(
        self,
        score: Score,
        rewards: RewardModel,
        executor: Any,
        chunk: object,
        retries: object,
        failed: object,
    ) -> None:
        if not callable(score):
            raise TypeError(f"score must be a function of (name, items), got {score!r:.80}")
        if executor is not None and not hasattr(executor, "submit"):
            raise TypeError(
                f"executor must be one such as ThreadPoolExecutor(8), got {executor!r:.80}"
            )
        self.score, self.rewards, self.executor = score, rewards, executor
        widest = Bounded(low=-LARGEST_REWARD, high=LARGEST_REWARD)
        self.range = rewards if isinstance(rewards, Bounded) else widest
        self.chunk = sys.maxsize if chunk is None else checks.whole("chunk", chunk, 1)
        self.retries, ends = checks.whole("retries", retries, 0), (self.range.low, self.range.high)
        self.failed = None if failed is None else checks.real("failed", failed, *ends, "[]")


class ScoringRound:
    """Makes one round's calls of a user's `score`, and passes on each result as it returns.

    So killing the process loses only the calls in progress. `items_at` gives the items at some
    positions. `keep` stores scores, perhaps twice, and returns the arms that need no more.
    """

    def __init__(
        self, scorer: Scorer, names: Sequence[object], items_at: _ItemsAt, keep: _Keep
    ) -> None:
        self._scorer, self._names, self._items_at, self._keep = scorer, names, items_at, keep
        self._calls: deque[Call] = deque()
        self._under_way: dict[Future[Any], Call] = {}
        self._finished_arms: Container[int] = ()
        self._error: BaseException | None = None
        self._interrupt, self._workers = HeldInterrupt(), _Workers(scorer.score, scorer.executor)

    def make(self, calls: Iterable[Call]) -> None:
        """Make these calls of `score`. On an error or Ctrl-C, finish those begun, then raise."""
        chunk = self._scorer.chunk
        for arm, places, _ in calls:
            starts = range(0, places.size, chunk)
            self._calls.extend(Call(arm, places[start:][:chunk]) for start in starts)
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
            finally:
                for future in self._under_way:
                    future.cancel()
        if self._error is not None:
            raise self._error

    def _stop(self) -> None:
        """Drop the queued calls of `score`, and cancel submitted calls that have not begun."""
        self._calls.clear()
        for future in [*self._under_way] if self._workers.cancels_only_waiting_calls else ():
            if future.cancel():
                del self._under_way[future]

    def _begin_calls(self) -> None:
        if any(future.done() for future in self._under_way):  # A finished call may have failed.
            return
        while self._calls and self._error is None and len(self._under_way) < self._workers.at_once:
            call = self._calls.popleft()
            if call.arm not in self._finished_arms:
                arguments = self._names[call.arm], self._items_at(call.places)
                self._under_way[self._workers.begin(*arguments, self._interrupt)] = call

    def _keep_what_returns(self) -> None:
        wait(self._under_way, _SECONDS_BETWEEN_LOOKS, FIRST_COMPLETED)
        returned = [future for future in self._under_way if future.done()]
        self._workers.update(self._under_way)
        parts = []
        for future in returned:
            try:
                if (failure := future.exception()) is None:
                    parts.append(self._scored(self._under_way[future], future.result()))
            except Exception as error:  # noqa: BLE001 - it is raised once the others are kept
                failure = error
            if not isinstance(failure, _NotCalledError):
                self._error = self._error or failure
        if (scored := Scored.joined(parts)).arms.size:
            self._finished_arms = self._keep(scored)
        for future in returned:
            del self._under_way[future]
        if self._error is not None:
            self._stop()

    def _scored(self, call: Call, said: Any) -> Scored:
        """Return a call's valid rewards. Queue missing ones for a retry, or record an error."""
        scorer, name = self._scorer, self._names[call.arm]
        what = f"the rewards that score gave for {name!r}"
        rewards = checks.numbers_or_nan(what, said, call.places.size)
        if (lacks := np.isnan(rewards)).any():
            if call.failures < scorer.retries:
                self._calls.append(Call(call.arm, call.places[lacks], call.failures + 1))
            elif scorer.failed is not None:
                rewards[lacks] = scorer.failed
            elif self._error is None:
                some = self._items_at(call.places[lacks][:_ITEMS_NAMED])
                self._error = ValueError(
                    f"score gave {name!r} no reward on {lacks.sum():,} item(s), such as "
                    f"{some!r:.300}, after {call.failures + 1} attempt(s). All other scores are "
                    "kept. Raise retries, or set failed to the reward that such an item gets"
                )
        span = scorer.range
        if (is_outside := span.excludes(rewards)).any() and self._error is None:
            self._error = ValueError(
                f"score gave {name!r} a reward of {rewards[is_outside][0]:.15g}, outside the "
                f"bounds {span.low:.15g} and {span.high:.15g}. {GIVE_BOUNDS}"
            )
        arms = np.full(rewards.size, call.arm)
        scored = Scored(arms, call.places, rewards.clip(span.low, span.high), failed=lacks)
        return scored.take(~np.isnan(rewards) & ~is_outside)


class _Workers:
    """Starts calls of a user's `score`: in this thread, or on an executor or a Dask client.

    `at_once` is the number of workers, so no call waits in a queue and starts after an error. If
    an executor does not give that number, it is estimated from the calls seen to be running.
    """

    def __init__(self, score: Score, executor: Any) -> None:
        is_client = hasattr(executor, "get_executor")  # Dask's cache would defeat a retry.
        self._executor = executor.get_executor(pure=False) if is_client else executor
        client = getattr(executor, "_client", executor)
        self._count_threads = getattr(client, "nthreads", None)
        self._score, self._number = score, getattr(executor, "_max_workers", None)
        self.cancels_only_waiting_calls = self._number is not None
        if executor is None:
            self._number = _COROUTINES_AT_ONCE if inspect.iscoroutinefunction(score) else 1
        self.at_once, self._next_count = self._number or 1, time.monotonic()
        self._round_id = uuid.uuid4().hex

    def begin(self, name: object, items: Any, interrupt: HeldInterrupt) -> Future[Any]:
        """Start one call of `score`. Ctrl-C interrupts only a plain function in this thread."""
        if self._executor is None:
            return _start_call(self._score, name, items, interrupt.let_through())
        arguments = self._score, name, items, os.getpid(), self._round_id
        future = self._executor.submit(_call_in_worker, *arguments)
        if not isinstance(future, Future):
            raise TypeError(
                f"executor.submit must return a concurrent.futures.Future, got {future!r:.80}; "
                "wrap the executor, or call it inside score"
            )
        return future

    def update(self, under_way: Mapping[Future[Any], Call]) -> None:
        """Estimate again `at_once`, the number of calls that the executor can run together."""
        if self._count_threads is not None:
            if time.monotonic() >= self._next_count:
                self.at_once = max(sum(self._count_threads().values()), 1)
                self._next_count = time.monotonic() + _SECONDS_BETWEEN_COUNTS
        elif self._number is not None:
            return
        elif running := sum(future.running() for future in under_way):
            known = self.at_once * self.cancels_only_waiting_calls
            self.at_once = max(known, running + 1 + running // 8)
            self.cancels_only_waiting_calls = True
        elif not (self.cancels_only_waiting_calls or any(future.done() for future in under_way)):
            self.at_once = min(self.at_once + 1, _MOST_UNSEEN_CALLS)


class _NotCalledError(Exception):
    """A worker did not call `score`, because another call of the same round had failed there."""


def _call_in_worker(score: Score, name: object, items: Any, parent: int, round_id: str) -> Any:
    """News of a failure may be slow to reach the parent, so the worker remembers it too."""
    if os.getpid() != parent:
        ignore_next_interrupt()
    if round_id in _FAILED_ROUNDS:
        raise _NotCalledError
    try:
        return _start_call(score, name, items, nullcontext()).result()
    except BaseException:
        _FAILED_ROUNDS.add(round_id)
        raise


def _start_call(
    score: Score, name: object, items: Any, context: AbstractContextManager[None]
) -> Future[Any]:
    """Call `score` on a copy of the items. Return a future of the rewards in the items' order."""
    own = copy.copy(items)
    with context:
        said = score(name, own)
        said = list(said) if isinstance(said, Iterator) and not inspect.isawaitable(said) else said
    if inspect.isawaitable(said):
        return asyncio.run_coroutine_threadsafe(_awaited(name, items, own, said), _event_loop())
    future: Future[Any] = Future()
    future.set_result(_in_order_of_items(name, items, own, said))
    return future


async def _awaited(name: object, items: Any, own: Any, said: Awaitable[Any]) -> Any:
    return _in_order_of_items(name, items, own, await said)


def _event_loop() -> asyncio.AbstractEventLoop:
    """Return this process's event loop for `score` coroutines, which runs on its own thread.

    A notebook's loop is busy, and clients may bind to a loop, so this one lasts. It takes no lock,
    because a child process that was forked while a lock was held would wait for ever.
    """
    if os.getpid() not in _LOOPS:
        loop = asyncio.new_event_loop()
        if _LOOPS.setdefault(os.getpid(), loop) is loop:
            threading.Thread(
                target=_run, args=[loop], name="fastbandit scores", daemon=True
            ).start()
        else:
            loop.close()
    return _LOOPS[os.getpid()]


def _run(loop: asyncio.AbstractEventLoop) -> None:
    """Run an event loop for ever, restarting if a task raises SystemExit or KeyboardInterrupt."""
    while True:
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()


def _in_order_of_items(name: object, items: Any, own: Any, said: Any) -> Any:
    """Put the rewards that `score` returned in the order of `items`. `own` is the copy it got."""
    said = list(said) if isinstance(said, Iterator) else said
    labels, what = checks.labels_of(said), f"the rewards that score gave for {name!r}"
    orders = [] if labels is None else _orders_by_label(labels, items)
    if labels is None and hasattr(said, "iloc"):  # A default index may still name the items.
        orders = _orders_by_label(list(range(len(said))), items)
    if labels is None or not (orders or isinstance(said, Mapping)):
        if _was_rearranged(items, own):
            raise ValueError(
                f"score has rearranged or shortened the items that it got for {name!r}, so the "
                "order of its rewards is not known. Let it change a copy, or return a dict with "
                "the items as its keys"
            )
        if labels is None and not orders:
            return said
    if not isinstance(said, Mapping) and (labels is None or not orders):
        rows = list(range(len(said)))  # The labels may be the items' places, as after a sort.
        orders += filter(None, [checks.places_among(labels or rows, list(range(len(items))))])
    if not orders:
        raise ValueError(f"{what} have labels, but not those of its items; return {_WAYS_OUT}")
    if any(order != orders[0] for order in orders):
        raise ValueError(f"{what} have labels that fit its items in two ways; return {_WAYS_OUT}")
    return checks.values_at(said, orders[0])


def _orders_by_label(labels: list[Any], items: Any) -> list[list[int]]:
    """Return each way in which rewards' labels match the items, or the items' pandas index."""
    readings = [list(items.index)] if hasattr(items, "iloc") else []
    if getattr(items, "ndim", 1) == 1:
        readings.append(list(items))
    return [order for wanted in readings if (order := checks.places_among(labels, wanted))]


def _was_rearranged(items: Any, own: Any) -> bool:
    """Whether `score` reordered or shortened `own`, its copy of `items`. Replacing is allowed."""
    if isinstance(items, np.ndarray) and np.array_equal(items, own):
        return False
    before, after = _identities(items), _identities(own)
    return before != after and (len(before) != len(after) or set(before) == set(after))


def _identities(items: Any) -> list[Any]:
    if hasattr(items, "iloc"):
        return list(items.index)
    if isinstance(items, np.ndarray):
        return [row.tobytes() for row in items.reshape(len(items), -1)]
    return list(map(id, items))

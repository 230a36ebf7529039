"""Runs the `play` method of a user's algorithm as plain Python, for a batch of trials."""

import inspect
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike

from fastbandit import checks
from fastbandit.contract.play.tools import Request
from fastbandit.contract.procedures import Batch, Goal
from fastbandit.contract.questions import Line
from fastbandit.kernels.runtime.types import Array, Counts, Floats, Ids
from fastbandit.kernels.selection import ragged
from fastbandit.protocol.rounds import Answer, Play, RoundRequest, Sweep
from fastbandit.protocol.sets import ArmSets, PerTrial, Scores, offsets_of
from fastbandit.protocol.streams import Purpose, substreams
from fastbandit.statistics.arm_table import ArmTable
from fastbandit.statistics.rewards import RewardModel

_NUMBERS = int, float, np.number

NEEDS_BEST = (
    "a checkpoint grades the algorithm's own answer, so give that with each request, as in "
    "Request(arms, pulls, best=np.argmax(means))"
)


Trial: TypeAlias = Generator[Request, Any, ArrayLike]


def play_trials(
    play: Callable[[int, np.random.Generator], Trial], name: str, goal: Goal, batch: Batch
) -> Play[Scores]:
    """Run one `play` generator for each trial of a batch, joining their requests in each round.

    It returns each trial's chosen arms, with their sample means over all pulls. `name` is the
    algorithm's, for error messages.
    """
    table = ArmTable(batch.everyone, substreams(batch.streams, Purpose.TIES))
    seeds = substreams(batch.streams, Purpose.USER).tolist()
    trials = [play(batch.n, np.random.Generator(np.random.PCG64(seed))) for seed in seeds]
    if not inspect.isgenerator(trials[0]):
        raise TypeError(f"{name}.play must yield a Request for each round, but has no yield")
    replies: dict[int, Any] = dict.fromkeys(range(len(trials)))
    returned: dict[int, object] = {}
    while replies:
        requests = {}
        for number, reply in replies.items():
            try:
                requests[number] = trials[number].send(reply)
            except StopIteration as end:
                returned[number] = end.value
        if not requests:
            break
        with _errors_prefixed(f"{name}.play yielded a bad request"):
            arms, pulls = _stacked_requests(requests, batch)
        wanted = pulls > 0
        pulled = (arms, pulls) if wanted.all() else (arms.keep(wanted), pulls[wanted])
        guess = _BestSoFar(requests, table, name, goal, batch)
        (answer,) = yield RoundRequest([Sweep(*pulled, by_arm=True)], [guess])
        table.add(answer)
        sums = np.zeros(arms.entries)
        is_whole = answer.sums.entries == arms.entries
        answered = ... if is_whole else wanted & arms.spread(~answer.stopped)
        sums[answered] = _in_own_units(answer, batch.rewards)
        offsets, stopped = arms.offsets.tolist(), answer.stopped.tolist()
        replies = {
            at: float(sums[offsets[at]])
            if _is_one(request.arms)
            else sums[offsets[at] : offsets[at + 1]]
            for at, request in requests.items()
            if not stopped[at]
        }
    with _errors_prefixed(f"{name}.play returned a bad answer"):
        return table.means(of=_stacked_answers(returned, goal, batch))


class _BestSoFar(NamedTuple):
    """Tracks the arms that each trial would choose if stopped now: its own, or the top means."""

    requests: dict[int, Request]
    table: ArmTable
    name: str
    goal: Goal
    batch: Batch

    def top(self, counts: PerTrial) -> Scores:
        wanted = self.batch.everyone.per_trial(counts).astype(np.int64)
        given = {
            at: it.best for at, it in self.requests.items() if wanted[at] and it.best is not None
        }
        with _errors_prefixed(f"{self.name}.play yielded a bad best"):
            own = self.table.means(of=_stacked_answers(given, self.goal, self.batch))
        wanted[list(given)] = 0
        if self.batch.has_checkpoints and self.table.allocation()[wanted > 0].any():
            raise ValueError(f"{self.name}.play: {NEEDS_BEST}")
        return own | top_means(self.table, self.goal, self.batch, wanted)


def top_means(table: ArmTable, goal: Goal, batch: Batch, counts: PerTrial) -> Scores:
    """The arms with the top sample means, for a trial that was stopped before it gave an answer.

    If the goal has a threshold or a control arm, only the arms whose means exceed it count.
    """
    scores, rewards = table.means(), batch.rewards
    if isinstance(goal.question, Line):
        means = rewards.units.from_standard(scores.values).reshape(scores.trials, -1)
        scores = scores.keep((means > goal.question.targets(means, rewards)).ravel())
    return scores.top(counts)


@contextmanager
def _errors_prefixed(fault: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        raise type(error)(f"{fault}: {error}") from None


def _in_own_units(answer: Answer, rewards: RewardModel) -> Floats:
    """A round's reward sums in the user's units. A withdrawn arm gets the worst possible ones."""
    sums, pulls = answer.sums.values, answer.sweep.pulls
    if answer.withdrawn is not None:
        sums = np.where(answer.withdrawn, rewards.worst * pulls, sums)
    return sums + rewards.sign * rewards.offset * pulls if rewards.offset else sums


def _is_one(arms: object) -> bool:
    return isinstance(arms, _NUMBERS)


def _are_indices(values: object) -> bool:
    return type(values) is np.ndarray and values.ndim == 1 and values.dtype.kind == "i"


def _stacked(lists: dict[int, Array], batch: Batch) -> ArmSets:
    """Join trials' lists of arms into one batch. Raise if an index is repeated or out of range."""
    sizes = np.zeros(batch.everyone.trials, dtype=np.int64)
    sizes[list(lists)] = [arms.size for arms in lists.values()]
    offsets = offsets_of(sizes)
    arms: Counts = np.concatenate([np.empty(0, dtype=np.int64), *lists.values()])
    if not ragged.are_distinct_arms(offsets, arms, np.zeros(batch.n, dtype=bool)):
        for listed in lists.values():
            if listed.size:
                checks.distinct_arms("arms", listed, batch.n)
    return ArmSets(batch.n, offsets, arms.astype(np.int32))


def _stacked_requests(requests: dict[int, Any], batch: Batch) -> tuple[ArmSets, Floats]:
    """Validate trials' requests, and join them into one batch of arms and their pull counts."""
    lists, counts = {}, []
    for number, request in requests.items():
        arms: Any = getattr(request, "arms", None)
        if (
            type(request) is Request
            and _are_indices(arms := np.array([arms]) if _is_one(arms) else arms)
            and arms.size
            and isinstance(pulls := request.pulls, int | np.integer)
            and 0 < pulls <= checks.MOST_PULLS
        ):
            lists[number] = arms
            counts.append(pulls)
        else:
            lists[number], each = _checked_request(request, batch.n)
            counts.append(cast("Any", each))
    sets = _stacked(lists, batch)
    sizes = sets.sizes[sets.sizes > 0]
    if any(isinstance(count, np.ndarray) for count in counts):
        return sets, np.concatenate(list(map(np.broadcast_to, counts, sizes)), dtype=np.float64)
    return sets, np.array(counts, dtype=np.float64).repeat(sizes)


def _checked_request(request: object, n: int) -> tuple[Ids, Floats]:
    if not isinstance(request, Request):
        raise TypeError(f"it must be a fastbandit.Request(arms, pulls), got {request!r:.80}")
    arms = checks.distinct_arms(
        "arms", [request.arms] if _is_one(request.arms) else request.arms, n
    )
    pulls = checks.pull_counts(request.pulls, arms.size, checks.MOST_PULLS)
    if not pulls.any():
        raise ValueError("it must pull at least one arm at least once")
    return arms, pulls


def _stacked_answers(returned: dict[int, Any], goal: Goal, batch: Batch) -> ArmSets:
    k = None if goal.any_size else goal.k
    lists = {
        number: answer if _are_indices(answer) and k in {None, answer.size}
        else _checked_answer(answer, k, batch.n)
        for number, answer in sorted(returned.items())
    }  # fmt: skip
    return _stacked(lists, batch)


def _checked_answer(answer: Any, k: int | None, n: int) -> Ids:
    if answer is None:
        raise TypeError(f"it must be {'' if k is None else f'k = {k} '}indices of arms, got None")
    arms = np.atleast_1d(answer)
    chosen = checks.distinct_arms("arms", arms, n) if arms.size or k else np.empty(0, np.int32)
    if k not in {None, chosen.size}:
        raise ValueError(f"it must have k = {k} arms, got {chosen.size}")
    return chosen

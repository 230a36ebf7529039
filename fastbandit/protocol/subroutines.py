"""The ways to run one algorithm inside another."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from fastbandit.protocol.rounds import Answer, Guess, Play, Returned, RoundRequest


def _relayed(
    play: Play[Returned],
    outward: Callable[[RoundRequest], RoundRequest],
    inward: Callable[[Answer], Answer],
) -> Play[Returned]:
    try:
        asked = next(play)
        while True:
            answers = yield outward(asked)
            asked = play.send([inward(answer) for answer in answers])
    except StopIteration as end:
        returned: Returned = end.value
        return returned


def subroutine(play: Play[Returned], guess: Guess) -> Play[Returned]:
    """Run `play` for a caller, whose guess stands in place of its own."""
    return _relayed(play, lambda asked: replace(asked, guess=guess), lambda answer: answer)


def mirrored(play: Play[Returned]) -> Play[Returned]:
    """Run `play` on rewards of 1 - x, so that it seeks the worst arms."""

    def undeclared(asked: RoundRequest) -> RoundRequest:  # Its queries are for the other end.
        return replace(asked, sweeps=[replace(sweep, query=None) for sweep in asked.sweeps])

    return _relayed(play, undeclared, Answer.mirrored)


def side_by_side(*plays: Play[Returned], guess: Guess) -> Play[list[Returned]]:
    """Run subroutines on disjoint arms, sharing their rounds.

    A caller that has no guess yet takes the answers to the first round for one.
    """
    asking: dict[int, RoundRequest] = {}
    returned: dict[int, Returned] = {}

    def resume(index: int, answers: Sequence[Answer] | None) -> None:
        try:
            asking[index] = next(plays[index]) if answers is None else plays[index].send(answers)
        except StopIteration as end:
            returned[index] = end.value
            asking.pop(index, None)

    for index in range(len(plays)):
        resume(index, None)
    while asking:
        heard = yield RoundRequest(
            [sweep for asked in asking.values() for sweep in asked.sweeps], guess
        )
        answers, guess = iter(heard), guess or heard
        for index, asked in list(asking.items()):
            resume(index, [next(answers) for _ in asked.sweeps])
    return [returned[index] for index in range(len(plays))]

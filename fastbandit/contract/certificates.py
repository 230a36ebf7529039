"""What an algorithm's answer rests on, as far as a live experiment must know it."""

from fastbandit.contract import guarantees
from fastbandit.statistics.intervals import AnytimeBounds
from fastbandit.statistics.rewards import RewardModel


class Certificate:
    """Of an algorithm that is right only on the very pulls that it asks for, of steady arms."""

    name: str | None = None
    """As it is stored."""
    sets_late_pulls_apart = False
    """If so, pulls that were told after their round had closed come as a second answer."""
    shows_beaten = False
    """Whether the algorithm says how near each arm is to being beaten."""
    drops_for_good = False
    """Whether it takes any pulls, and yet an arm that has left cannot come back."""
    withdrawal_proviso = ", provided that no withdrawal depended on rewards"

    def own_bounds(
        self, question: guarantees.Question, n: int, rewards: RewardModel, after_a_withdrawal: bool
    ) -> AnytimeBounds | None:
        """The intervals that it stops on, if all pulls so far settle them."""

    def if_unsteady(self, question: guarantees.Question) -> str:  # noqa: ARG002
        """What is left of its guarantee if the arms' means have changed."""
        return guarantees.NO_GUARANTEE


class _OnIntervals(Certificate):
    """It stops when intervals part that hold at all times, however the pulls were chosen."""

    name, withdrawal_proviso = "intervals", ""

    def own_bounds(
        self, question: guarantees.Question, n: int, rewards: RewardModel, after_a_withdrawal: bool
    ) -> AnytimeBounds:
        k, epsilon, delta = question
        return AnytimeBounds.for_top(k, n, rewards, epsilon, delta, after_a_withdrawal)


class _WithinRounds(Certificate):
    """It compares arms only within a round, so rounds may differ."""

    name, sets_late_pulls_apart, shows_beaten = "pairwise", True, True

    def if_unsteady(self, question: guarantees.Question) -> str:
        return guarantees.under_drift(*question)


class _InStages(Certificate):
    """It compares arms only within a round, and its last round has the last word."""

    name, sets_late_pulls_apart, drops_for_good = "stages", True, True

    def if_unsteady(self, question: guarantees.Question) -> str:
        return guarantees.in_the_last_round(*question)


AS_ASKED, ON_INTERVALS = Certificate(), _OnIntervals()
WITHIN_ROUNDS, IN_STAGES = _WithinRounds(), _InStages()
CERTIFICATES = {kind.name: kind for kind in (AS_ASKED, ON_INTERVALS, WITHIN_ROUNDS, IN_STAGES)}

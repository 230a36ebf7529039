"""The kinds of stopping rule, and which departures from the requested pulls each one allows."""

from typing import NamedTuple

from fastbandit.contract import guarantees
from fastbandit.contract.guarantees import Promise
from fastbandit.contract.questions import Line, Question
from fastbandit.kernels.runtime.types import Counts
from fastbandit.kernels.statistics.totals import Totals
from fastbandit.statistics.gaps import Observed, Reference, RoundTotals
from fastbandit.statistics.intervals import AnytimeBounds
from fastbandit.statistics.rewards import Bounded, RewardModel

_SPARE = 0.05  # The share of the upper bounds' delta that is kept for withdrawals.


def bounds_for_top(
    promise: Promise, n: int, rewards: RewardModel, after_a_withdrawal: bool
) -> AnytimeBounds:
    """Confidence bounds that certify the best k arms, with probability 1 - delta.

    That takes every arm's lower bound, and the upper bounds of only the true best k. Withdrawing an
    arm may put any other among those, so a little of delta is kept for all n upper bounds.
    """
    k, epsilon, delta = promise
    upper = _SPARE / n if after_a_withdrawal else (1 - _SPARE) / k
    return AnytimeBounds(n, rewards, delta / (4 * n), 3 * delta / 4 * upper, epsilon)


class Certificate(NamedTuple):
    """Describes how an algorithm's guarantee is proved, and so what a real experiment may do.

    The defaults are the strictest kind. Its guarantee holds only if exactly the requested pulls
    are made, and the arms' means do not change over time.
    """

    name: str | None = None
    """The name under which an experiment's file stores this kind of stopping rule."""
    takes_any_pulls: bool = False
    pools_rounds: bool = False
    """Whether arms are compared on all rounds' data together, which assumes constant means."""
    shows_beaten: bool = False
    """Whether the algorithm reports how close each arm is to being eliminated."""
    drops_for_good: bool = False
    """Whether an eliminated arm can never return, although unrequested pulls are accepted."""
    withdrawal_proviso: str = ", provided that no withdrawal depended on rewards"

    @property
    def sets_late_pulls_apart(self) -> bool:
        """Whether rewards reported after their round closed reach the algorithm separately."""
        return self.takes_any_pulls and not self.pools_rounds

    def own_bounds(
        self, promise: Promise, n: int, rewards: RewardModel, after_a_withdrawal: bool
    ) -> AnytimeBounds | None:
        """The algorithm's confidence intervals, if they depend only on arms' totals, or None."""
        if self != ON_INTERVALS:
            return None
        return bounds_for_top(promise, n, rewards, after_a_withdrawal)

    def if_unsteady(self, promise: Promise, guarantee: str) -> str:
        """The guarantee that still holds if the arms' means have changed between rounds."""
        if self == WITHIN_ROUNDS:
            return guarantees.under_drift(*promise)
        if self == IN_STAGES:
            return guarantees.in_the_last_round(*promise)
        if self == AGAINST_A_LINE:
            return (
                f"{guarantee} That is on average over the rounds in which each arm was tested: "
                "until it was decided, and not in a first round that only measured a control's "
                "mean. It assumes that no such average can move from 0 or less to "
                f"{promise.epsilon:g} or more, or back."
            )
        return guarantees.NO_GUARANTEE

    def align_gaps(
        self, observed: Observed, question: Question, earlier: Totals | None = None,
        last_tested: Counts | None = None,
    ) -> None:  # fmt: skip
        """Restrict the `observed` data to the rounds that the algorithm's guarantee is about.

        An experiment passes its data from before the start as `earlier`. `last_tested` has, for
        each arm, the last round at whose start it was still undecided.
        """
        tests_a_line = self == AGAINST_A_LINE
        if tests_a_line and isinstance(observed, RoundTotals) and isinstance(question, Line):
            control, is_bounded = question.control, isinstance(observed.rewards, Bounded)
            has_level = control is None or not is_bounded or (earlier and earlier.pulls[control])
            line = Reference(control, question.above or 0.0)
            observed.keep_to_tested_rounds(line, not has_level, last_tested)


AS_ASKED = Certificate()
PULL_BY_PULL = Certificate("by pull", pools_rounds=True)
"""For algorithms with one or two pulls a round, so rounds are pooled."""
ON_INTERVALS = Certificate(
    "intervals", takes_any_pulls=True, pools_rounds=True, withdrawal_proviso=""
)
"""For algorithms that stop once anytime confidence intervals part."""
WITHIN_ROUNDS = Certificate("pairwise", takes_any_pulls=True, shows_beaten=True)
"""For algorithms that compare arms within rounds, so means may drift."""
IN_STAGES = Certificate("stages", takes_any_pulls=True, drops_for_good=True)
"""For a design in stages. If means drift, its guarantee is about the last stage's."""
AGAINST_A_LINE = Certificate("line", takes_any_pulls=True)
"""For algorithms that test each arm against a threshold or a control."""
CERTIFICATES = {
    kind.name: kind
    for kind in (AS_ASKED, PULL_BY_PULL, ON_INTERVALS, WITHIN_ROUNDS, IN_STAGES, AGAINST_A_LINE)
}

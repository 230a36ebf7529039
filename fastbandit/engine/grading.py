"""Grades the answers of simulated trials against the true means."""

import math
from typing import NamedTuple

import numpy as np

from fastbandit.contract.questions import Line, Question
from fastbandit.kernels.runtime.compiler import inline, kernel
from fastbandit.kernels.runtime.types import Flags, Floats, Ids
from fastbandit.kernels.trials import NO_ARM

_SLACK = 1e-12  # So that a gap of exactly epsilon, or a tie, is not misjudged by rounding.


class Grades(NamedTuple):
    """How good each answer is, by the true means. Each array has the shape (trials, answers)."""

    regret: Floats
    correct: Flags
    opportunity_cost: Floats
    precision: Floats


def grade(
    question: Question, selected: Ids, means: Floats, targets: Floats, span: float, out: Grades
) -> None:
    """Score chosen arms against the true means, into `out`. Each step releases the GIL.

    Args:
        question: What the algorithm was asked.
        selected: (trials, answers, places) the chosen arms.
        means: The true means, signed so that higher is better: one row, or one for each trial.
        targets: `question.targets` of those means.
        span: The width of the rewards' range.
        out: Contiguous arrays, which are overwritten.
    """
    rows = len(means)  # The kernels take all answers that share a row of means together.
    selected = selected.reshape(rows, -1, selected.shape[2])
    out = Grades._make(figure.reshape(rows, -1) for figure in out)
    if isinstance(question, Line):
        is_chosen = np.zeros(means.shape[1], dtype=bool)
        _grade_against_a_line(selected, means, targets, question.epsilon, span, is_chosen, out)
        return
    chosen = np.empty(selected.shape)
    _look_up(selected.reshape(rows, -1), means, chosen.reshape(rows, -1))
    if question.k > 1:
        chosen.sort(axis=2)  # NumPy sorts with vector instructions, which a kernel could not match.
    _grade_best_k(chosen, targets, question.epsilon, question.each_rank, span, out)


@kernel
def _look_up(arms: Ids, means: Floats, out: Floats) -> None:
    for row in range(len(arms)):
        for place in range(arms.shape[1]):
            out[row, place] = means[row, np.uint32(arms[row, place])]


@inline
def _slack(target: float, span: float) -> float:
    return _SLACK * min(span, max(abs(target), 1.0))


@kernel
def _grade_best_k(
    chosen: Floats, best: Floats, epsilon: float, each_rank: bool, span: float, out: Grades
) -> None:
    """Compare the chosen means with the best k, rank by rank. Both are in ascending order."""
    rows, answers, k = chosen.shape
    for row in range(rows):
        kth = best[row, 0]
        slack = _slack(max(abs(kth), abs(best[row, k - 1])), span)
        if k == 1:  # Without the inner loop this vectorises, and the quickest trials need that.
            for answer in range(answers):
                regret = kth - chosen[row, answer, 0]
                out.regret[row, answer] = out.opportunity_cost[row, answer] = regret
                out.correct[row, answer] = regret <= epsilon + slack
                out.precision[row, answer] = regret <= slack
            continue
        for answer in range(answers):
            regret = total = good = 0.0
            for rank in range(k):
                shortfall = best[row, rank] - chosen[row, answer, rank]
                regret, total = max(regret, shortfall), total + shortfall
                good += kth - chosen[row, answer, rank] <= slack
            promised = regret if each_rank else kth - chosen[row, answer, 0]
            out.regret[row, answer] = regret
            out.correct[row, answer] = promised <= epsilon + slack
            out.opportunity_cost[row, answer] = total / k
            out.precision[row, answer] = good / k


@kernel
def _grade_against_a_line(
    selected: Ids, means: Floats, lines: Floats, epsilon: float, span: float, is_chosen: Flags,
    out: Grades,
) -> None:  # fmt: skip
    """Score answers to "which arms beat a threshold?". `is_chosen` is all-False scratch space."""
    rows, answers, places = selected.shape
    for row in range(rows):
        slack = _slack(lines[row, 0], span)
        for answer in range(answers):
            for place in range(places):
                if selected[row, answer, place] != NO_ARM:
                    is_chosen[selected[row, answer, place]] = True
            best_out, regret, total = -math.inf, 0.0, 0.0
            chosen = good = above = 0
            for arm in range(is_chosen.size):
                gap = means[row, arm] - lines[row, 0]
                above += gap > slack
                if is_chosen[arm]:
                    chosen, good, is_chosen[arm] = chosen + 1, good + (gap > slack), False
                    misplaced_by = max(-gap, 0.0)
                else:
                    best_out, misplaced_by = max(best_out, gap), max(gap, 0.0)
                regret, total = max(regret, misplaced_by), total + misplaced_by
            out.regret[row, answer] = regret
            out.correct[row, answer] = good == chosen and best_out <= max(epsilon - slack, slack)
            out.opportunity_cost[row, answer] = total / max(above, 1)
            out.precision[row, answer] = good / chosen if chosen else 1.0

"""Checks that a compiled rule computes what its Python does, to catch unknown compiler bugs.

It compares a few arms of one trial, at steps 1, 2, 4, 8 and so on. A check takes time in
proportion to n, so on many arms it waits for some seconds before each check.
"""

import time
from collections.abc import Hashable

import numpy as np

from fastbandit.kernels.runtime.types import Array
from fastbandit.rules.calling import run_in_python
from fastbandit.rules.engine import substeps, use
from fastbandit.rules.engine.lanes import RIVAL_ROW, Lanes
from fastbandit.rules.engine.loops import score
from fastbandit.rules.engine.step import plan_for
from fastbandit.rules.engine.substeps import C_FUNCTION, FAULT, address_of, call_from_python, decide
from fastbandit.rules.program import METHODS, Program

_FEW_ARMS = 8
_MANY_ARMS, _SECONDS_AN_ARM = 20_000, 1e-5
_LOOP_COST = 100  # A rule with a loop may visit every arm in Python, which takes so much longer.
_RELATIVE_ROUNDING, _ABSOLUTE_ROUNDING = 1e-6, 1e-9
_DUE: dict[Hashable, tuple[int, float]] = {}
"""The step and the time of each setting's next check. A process checks each step only once."""


class SpotCheck:
    """Checks that a compiled algorithm gives the same results as its Python source."""

    def __init__(self, program: Program, lanes: Lanes, kind: int, fields: bytes) -> None:
        self._program, self._lanes = program, lanes
        reals = lanes.real_settings.tobytes()
        self._setting = kind, lanes.rule, lanes.n, lanes.k, lanes.gaussian, fields, reals
        work = lanes.n * (_LOOP_COST if lanes.uses & use.LOOPS else 1)
        self._pause = work * _SECONDS_AN_ARM if work > _MANY_ARMS else 0.0
        self.is_new = self._setting not in _DUE and not self._pause
        _DUE.setdefault(self._setting, (0, time.monotonic() + self._pause))
        self._error: BaseException | None = None

    def run_if_due(self) -> None:
        """Compare compiled and Python results on the most advanced trial, if a check is due."""
        if not self._lanes.active:
            return
        lane = int(self._lanes.round[: self._lanes.active].argmax())
        round = int(self._lanes.round[lane])
        step, not_before = _DUE[self._setting]
        if round < step or time.monotonic() < not_before:
            return
        ours, callback = self._lanes, C_FUNCTION(self._in_both_ways)
        copy = self._copy = Lanes(ours.n, ours.uses, stride=1, rows=min(ours.rows, 1))
        copy.k, copy.gaussian, copy.fields = ours.k, ours.gaussian, ours.fields
        copy.real_settings, copy.rule = ours.real_settings, address_of(callback)
        copy.take_trials(ours, lane, 1)
        if decide(plan_for(copy), copy) and self._program.uses & use.SCORE:
            score(copy, 0)
        if self._error is not None:
            raise self._error
        _DUE[self._setting] = 1 << round.bit_length(), time.monotonic() + self._pause

    def _in_both_ways(self, _address: int, _length: int, first: int, last: int) -> None:
        try:
            self._compare(first, last)
        except BaseException as error:  # noqa: BLE001 - it cannot pass through compiled code
            self._error, self._copy.flags = error, FAULT

    def _compare(self, first: int, last: int) -> None:
        """Run the current phase compiled, undo its changes, and then run it in Python."""
        lanes, name = self._copy, METHODS[self._copy.phase]
        changed = [lanes.lane_counts, lanes.lane_numbers]
        changed += [lanes.arm_memory] if lanes.uses & use.MEMORY else []
        changed += [lanes.requested] if lanes.uses & use.ALLOCATE else []
        before = [values.copy() for values in changed]
        call_from_python(self._lanes.rule, lanes, first, last)
        if lanes.flags & FAULT:  # The run itself will meet that, and report it.
            return
        compiled = {what: values.copy() for what, values in _results_of_phase(lanes).items()}
        for values, old in zip(changed, before, strict=True):
            values[:] = old
        try:
            run_in_python(self._program, lanes, first, last, _FEW_ARMS)
        except Exception as error:
            raise self._mismatch(name, f"Python raises {error!r}") from error
        for what, pythons in _results_of_phase(lanes).items():
            ours = compiled[what]
            differs = ~np.isclose(ours, pythons, _RELATIVE_ROUNDING, _ABSOLUTE_ROUNDING, True)
            if differs.any():
                at = differs.argmax()
                said = f"{what} is {ours[at]:.12g} compiled, but {pythons[at]:.12g} in Python"
                raise self._mismatch("done" if what == "done" else name, said)

    def _mismatch(self, method: str, said: str) -> RuntimeError:
        program, round = self._program, self._copy.round[0]
        problem = (
            f"the compiled method and its Python disagree: after {round:,} round(s), {said}. "
            "Unless the method depends on rounding or on outside state, this is a bug in the "
            "compiler. To run the rule in Python, set compiled = False on the class"
        )
        method = method if method in program.written else min(program.written)
        return RuntimeError(program.code.located(program.written[method].__code__, None, problem))


def _results_of_phase(lanes: Lanes) -> dict[str, Array]:
    rivals = lanes.leader_rows[lanes.current_row[RIVAL_ROW]]
    columns = {
        substeps.INDEX_PHASE: lanes.indices,
        substeps.RIVAL_PHASE: rivals,
        substeps.SCORE_PHASE: lanes.spare,
    }
    if lanes.phase in columns:
        return {"an arm's value": columns[lanes.phase][: min(lanes.n, _FEW_ARMS)]}
    values = {"a number in its memory": lanes.trial_memory[:, 0]}
    if lanes.uses & use.MEMORY:
        values["a number in an arm's memory"] = lanes.arm_memory[:, : lanes.n].ravel()
    if lanes.phase == substeps.LEVEL_PHASE:
        return {"the level": lanes.level[:1], **values}
    if lanes.phase == substeps.ALLOCATE_PHASE:
        return {"done": lanes.done[:1], "a request": lanes.requested[: lanes.n], **values}
    choices = np.array([lanes.choice[0], lanes.second_choice[0]])
    return {"done": lanes.done[:1], "the choice": choices, **values}

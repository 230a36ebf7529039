"""Compares a compiled rule with its Python, on a few arms of one trial at steps 1, 2, 4, 8, ...

That catches the faults of the compiler that nobody has thought of.
"""

import ctypes
from collections.abc import Hashable
from copy import deepcopy

import numpy as np

from fastbandit.kernels.runtime.intrinsics import C_FUNCTION
from fastbandit.kernels.runtime.types import Array
from fastbandit.rules.calling import run_in_python
from fastbandit.rules.engine import lanes as at
from fastbandit.rules.engine import step
from fastbandit.rules.engine.lanes import Lanes, empty_lanes
from fastbandit.rules.program import METHODS, Program, located

_FEW_ARMS = 8
_RELATIVE_ROUNDING, _ABSOLUTE_ROUNDING = 1e-6, 1e-9
_COLUMN_OF_PHASE = {
    at.INDEX_PHASE: at.INDICES,
    at.RIVAL_PHASE: at.VALUES,
    at.SCORE_PHASE: at.VALUES,
}

_NEXT_STEPS: dict[Hashable, int] = {}  # A process checks each step of each setting once.


class SpotCheck:
    """For a rule at this `address`, on arms that are of one `kind`."""

    def __init__(self, program: Program, address: int, lanes: Lanes, kind: int) -> None:
        self._program, self._address, self._lanes = program, address, lanes
        shared = [array[: at.FIELDS + 1].copy() for array in (lanes.counts, lanes.numbers)]
        shared[0][at.SETTINGS, at.STRIDE] = 0
        self._setting = address, kind, *(rows.tobytes() for rows in shared)
        self.is_new = self._setting not in _NEXT_STEPS
        self._error: BaseException | None = None

    def run_if_due(self) -> None:
        """Check the trial that has come furthest, if it has passed the next step to check."""
        counts = self._lanes.counts
        if not (active := counts[at.SETTINGS, at.ACTIVE]):
            return
        lane = int(counts[at.ROUND, :active].argmax())
        round = int(counts[at.ROUND, lane])
        if round < _NEXT_STEPS.get(self._setting, 0):
            return
        self._copy = self._copy_of(lane)
        callback = C_FUNCTION(self._in_both_ways)
        address = ctypes.cast(callback, ctypes.c_void_p).value or 0
        if step.decide(address, self._copy) and counts[at.T, lane]:
            step.score(address, self._copy, 0)
        if self._error is not None:
            raise self._error
        _NEXT_STEPS[self._setting] = 1 << round.bit_length()

    def _copy_of(self, lane: int) -> Lanes:
        counts, numbers, columns = self._lanes
        n, stride = counts[at.SETTINGS, [at.N, at.STRIDE]]
        copy = empty_lanes(n, stride=1)
        for array, source in [(copy.counts, counts), (copy.numbers, numbers)]:
            array[: at.FIELDS + 1] = source[: at.FIELDS + 1]
            array[at.FIELDS + 1 :, 0] = source[at.FIELDS + 1 :, lane]
        copy.counts[at.SETTINGS, [at.STRIDE, at.ACTIVE, at.INDEXED]] = 1, 1, 0
        copy.columns[:] = columns[:, lane::stride]
        copy.columns[at.SDS, :n] = columns[at.SDS, :n]
        return copy

    def _in_both_ways(self, phase: int, first: int, last: int, *arrays: int) -> int:
        try:
            twin = deepcopy(self._copy)
            flags = int(C_FUNCTION(self._address)(phase, first, last, *arrays))
            if not flags & at.FAULT:  # The run itself will meet that, and report it.
                self._compare(phase, twin)
        except BaseException as error:  # noqa: BLE001 - it cannot pass through compiled code
            self._error = error
            return at.FAULT
        return flags

    def _compare(self, phase: int, twin: Lanes) -> None:
        compiled, name = self._values(phase, self._copy), METHODS[phase]
        try:
            run_in_python(self._program, twin, phase, 0, _FEW_ARMS)
        except Exception as error:
            raise self._mismatch(name, f"Python raises {error!r}") from error
        for what, values in self._values(phase, twin).items():
            differs = ~np.isclose(
                compiled[what], values, _RELATIVE_ROUNDING, _ABSOLUTE_ROUNDING, True
            )
            if differs.any():
                ours, pythons = compiled[what][differs][0], values[differs][0]
                said = f"{what} is {ours:.12g} compiled, but {pythons:.12g} in Python"
                raise self._mismatch("done" if what == "done" else name, said)

    def _values(self, phase: int, lanes: Lanes) -> dict[str, Array]:
        """What a phase gives."""
        counts, numbers, columns = lanes
        n = counts[at.SETTINGS, at.N]
        if phase in _COLUMN_OF_PHASE:
            return {"an arm's value": columns[_COLUMN_OF_PHASE[phase], : min(n, _FEW_ARMS)]}
        values = {"a number in its memory": numbers[at.TRIAL_MEMORY :, 0]}
        if self._program.uses & at.USES_MEMORY:
            values["a number in an arm's memory"] = columns[at.ARM_MEMORY :, :n].ravel()
        if phase == at.LEVEL_PHASE:
            return {"the level": numbers[at.LEVEL, :1], **values}
        if phase == at.ALLOCATE_PHASE:
            wanted: dict[str, Array] = {"a request": columns[at.REQUESTED, :n]}
        else:
            wanted = {"the choice": counts[[at.CHOICE, at.SECOND_CHOICE], 0]}
        return {"done": counts[at.DONE, :1], **wanted, **values}

    def _mismatch(self, method: str, said: str) -> RuntimeError:
        program, round = self._program, self._copy.counts[at.ROUND, 0]
        problem = (
            f"compiled, it does not do what its Python says: after {round:,} round(s), {said}. "
            "Unless it hinges on a last digit or on something that changes, that is a fault of "
            "the compiler's. To run it as it is written, set compiled = False on the class"
        )
        method = (
            method
            if method in program.written
            else min(program.written.keys() & {"done", "allocate"})
        )
        return RuntimeError(located(program, program.written[method].__code__, None, problem))

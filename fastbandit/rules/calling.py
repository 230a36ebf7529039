"""Calls a user's algorithm from the simulation loop, compiled or not, and explains any failure."""

import struct
import sys
from types import FrameType
from typing import Any

import numpy as np

from fastbandit import checks
from fastbandit.kernels.runtime.compiler import load_module
from fastbandit.kernels.runtime.intrinsics import BLOCK
from fastbandit.rules.engine import use
from fastbandit.rules.engine.lanes import Lanes
from fastbandit.rules.engine.phases import run_phase
from fastbandit.rules.engine.substeps import C_FUNCTION, FAULT, FIRST_LINE_BIT, address_of
from fastbandit.rules.program import METHODS, Program
from fastbandit.rules.state import RuleError

_MOST_LINES = 10**6  # A method that runs more lines, plus 100 for each arm, is taken to hang.
_COMPILED_ARITHMETIC_DIFFERS = (
    "compiled code cannot follow Python here{}. It needs whole numbers below 2^63, powers below "
    "2^53 where their last digits matter, and no division by zero. Use floats, or set "
    "compiled = False on the class"
)


def run_in_python(
    program: Program, lanes: Lanes, first: int, last: int, most_arms: int = checks.MOST_ARMS
) -> None:
    """Run the algorithm's current method in plain Python, for the trials `first` to `last`."""
    blocks = np.zeros(BLOCK, np.int64), np.zeros(BLOCK), np.zeros(2, np.int64)
    with np.errstate(all="ignore"):
        run_phase(program.rule, lanes, first, last, blocks, most_arms)


class RuleCaller:
    """Gives the simulation loop a C function that calls a user's algorithm, compiled or not."""

    def __init__(self, program: Program, lanes: Lanes, compiled: bool) -> None:
        self._program, self._lanes = program, lanes
        self._raised: BaseException | None = None
        self._lane, self.fields = 0, b""
        if compiled:
            # Loading numba's compiler takes half a second, so only those who need it do.
            compiled_entry = load_module("fastbandit.rules.entry").compiled_entry
            variables, constants = program.code.fields()
            lanes.rule = compiled_entry(program, variables, constants)
            layout = "".join("d" if type(it) is float else "q" for it in variables.values())
            self.fields = struct.pack(layout, *variables.values())
            lanes.fields = np.frombuffer(self.fields, np.int64).ctypes.data
        else:  # Uncompiled code may read anything, so every arm's index is recomputed at each step.
            lanes.uses &= ~use.LOCAL_INDEX
            self._callback = C_FUNCTION(self._called_back)
            lanes.rule = address_of(self._callback)

    def _called_back(self, _address: int, _length: int, first: int, last: int) -> None:
        try:
            for self._lane in range(first, last):
                run_in_python(self._program, self._lanes, self._lane, self._lane + 1)
        except BaseException as error:  # noqa: BLE001 - it cannot pass through compiled code
            self._raised, self._lanes.flags = error, FAULT

    def failure(self) -> BaseException:
        """Return the error for a failed algorithm method, rerun in Python to find its line."""
        if self._raised is not None and not isinstance(self._raised, RuleError):
            return self._raised
        lanes = self._lanes
        tracer = _LineTracer(self._program, _MOST_LINES + 100 * lanes.n)
        code, line = self._program.code.methods[METHODS[lanes.phase]].__code__, None
        problem = self._raised.args if self._raised else (_COMPILED_ARITHMETIC_DIFFERS, "")
        marks = int(lanes.flags) >> FIRST_LINE_BIT
        if marks and not self._raised:  # Python may well go on, as its whole numbers have no limit.
            code, line = self._program.code.lines[(marks & -marks).bit_length() - 1]
        previous = sys.gettrace()
        sys.settrace(tracer)
        try:
            for lane in [self._lane] if self._raised else range(lanes.first, lanes.last):
                run_in_python(self._program, lanes, lane, lane + 1)
        except RuleError as error:
            (code, line), problem = tracer.place or (code, line), error.args
        except Exception as error:  # noqa: BLE001 - the user's own, or Python's
            code, line = tracer.place or (code, line)
            said = f"{type(error).__name__}: {error}"
            failure = ValueError(self._program.code.located(code, line, said))
            failure.__cause__ = error
            return failure
        finally:
            sys.settrace(previous)
        return ValueError(self._program.code.located(code, line, problem[0].format(problem[1])))


class _LineTracer:
    """A trace function that records the user's last line, and interrupts an endless loop."""

    def __init__(self, program: Program, most_lines: int) -> None:
        self._codes = {function.__code__ for function in program.code.functions}
        self._most_lines, self._lines, self._depth = most_lines, 0, 0
        self.place: tuple[Any, int | None] | None = None

    def __call__(self, frame: FrameType, event: str, _argument: object) -> Any:
        if frame.f_code not in self._codes:
            return None
        self._depth += (event == "call") - (event == "return")
        self._lines = self._lines + 1 if self._depth else 0
        if event == "line" or (event == "return" and _argument is not None):
            self.place = frame.f_code, frame.f_lineno
        if self._lines > self._most_lines:
            raise RuleError("this loop does not end{}", "")
        return self

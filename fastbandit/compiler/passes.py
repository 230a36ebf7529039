"""Compiler passes that make a user's compiled code give Python's result, or else raise.

The main pass runs before numba's type inference. It inserts the checks of `arithmetic.py`, and
turns each `yield` into a call. It reads its options from the function's attribute `settings`.
"""

import math
import operator
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import ir
from numba.core.analysis import compute_cfg_from_blocks, compute_use_defs
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.ir_utils import build_definitions, convert_code_obj_to_function, rename_labels
from numba.core.postproc import PostProcessor
from numba.core.typed_passes import InlineOverloads
from numba.core.untyped_passes import InlineClosureLikes

from fastbandit.compiler import arithmetic
from fastbandit.compiler.array_passes import follow_numpy
from fastbandit.compiler.bytecode import resolve_super
from fastbandit.compiler.records import by_types, present
from fastbandit.compiler.supervised import count_iterations, is_stopped, note_line
from fastbandit.kernels.runtime.compiler import ALLOCATING_FLAGS, allocating, callee, inline
from fastbandit.kernels.runtime.pipelines import CalleeCompiler

FLAGS_NAME = "fault_flags_"
"""The name of the hidden argument through which a user's compiled code reports errors."""

MOST_ITERATIONS = 1 << 29
"""The most `while` iterations in one call of a user's method that Ctrl-C cannot interrupt."""

_ROUNDERS = int, round, math.floor, math.ceil, math.trunc
_ON_BITS = {operator.lshift, operator.rshift, operator.and_, operator.or_, operator.xor}
_TAKE_A_SIZE = np.empty, np.zeros, np.ones, np.full
_UNKNOWN = object()


class RewriteSettings(NamedTuple):
    """The options with which the compiler's passes rewrite one of a user's functions."""

    is_method: bool
    is_supervised: bool
    """Whether the function records its current line, and raises as soon as a check fails."""
    mark_of_line: Callable[[int], int | None]
    constants: Mapping[str, Any]
    """The fields of `self` whose values are fixed at compile time, such as strings."""
    inherited: Mapping[str, str]
    """Maps each name that the function calls on `super()` to the method's alias on `self`."""
    takes_flags: Callable[[object], bool]
    has_powers: bool
    """Whether the user's code has `**`, which compiles to a float where Python may give an int."""
    on_yield: Any
    """What to call, as `on_yield(flags, value)`, for `yield value`. None if it is no generator."""
    on_return: Any
    """What to call with a generator's return value, or None to pass that on to `yield from`."""


def _follow_python(state: Any) -> None:
    _Rewriter(state.func_ir, state.func_id.func.settings).rewrite()
    # numba infers types in the order of the labels, and can fail if new blocks come last.
    state.func_ir.blocks = rename_labels(state.func_ir.blocks)
    state.func_ir._definitions = build_definitions(state.func_ir.blocks)  # noqa: SLF001
    PostProcessor(state.func_ir).run()


@inline
def _count_iteration(iterations: int) -> int:
    if iterations > MOST_ITERATIONS:  # Ctrl-C cannot reach compiled code.
        raise RuntimeError
    return iterations + 1


@allocating
def _as_returned(_flags: Any, value: Any) -> Any:
    """Wrap a compiled generator's return value in a tuple, as a bare None means "limit reached"."""
    return (value,)


@by_types
def _unwrapped(sent: Any) -> Any:
    """Give a compiled `yield` its value, taking a `yield from`'s result out of its 1-tuple."""
    is_wrapped = isinstance(sent, types.Optional)
    return (lambda sent: present(sent)[0]) if is_wrapped else lambda sent: sent


class _Rewriter:
    """Rewrites one function's numba IR, adding run-time checks and replacing each `yield`."""

    def __init__(self, function: Any, settings: RewriteSettings) -> None:
        self._function, self._line = function, None
        self._blocks, self._arguments = function.blocks, function.arg_names
        self._settings = settings
        self._graph = compute_cfg_from_blocks(self._blocks)
        self._entry = self._blocks[self._graph.entry_point()]
        self._scope, self._loc = self._entry.scope, self._entry.loc
        assignments = [it for block in self._blocks.values() for it in block.find_insts(ir.Assign)]
        self._times_set = Counter(assignment.target.name for assignment in assignments)
        self._known: dict[str, Any] = {}
        """The values of the variables that are assigned only once, to a compile-time constant."""
        self._body: list[Any] = []

    def rewrite(self) -> None:
        unset = self._read_before_set()
        self._flags = self._new(ir.Arg(self._arguments[0], 0, self._loc))
        if self._settings.is_method:
            self._flags = self._new(ir.Expr.getattr(self._flags, FLAGS_NAME, self._loc))
        iterations = self._constant(0)
        is_set = {name: self._constant(False) for name in sorted(unset) if "$" not in name}
        opening, loops = self._body, self._graph.loops()
        for label, block in sorted(self._blocks.items()):
            self._body, self._loc = opening if block is self._entry else [], block.loc
            self._block, self._line = block, None
            if label in loops and self._settings.is_supervised:
                self._note_line()
                self._new(self._call(count_iterations, self._flags, self._constant(1)))
            elif label in loops and not any(block.find_exprs("iternext")):  # It is no `for` loop.
                self._assign(iterations, self._call(_count_iteration, iterations))
            for statement in block.body:
                self._loc = statement.loc
                if self._settings.is_supervised and _may_raise(statement):
                    self._note_line()
                target = statement.target if isinstance(statement, ir.Assign) else None
                for variable in statement.list_vars():
                    if variable.name in is_set and variable is not target:
                        self._check(arithmetic.IS_FALSE, *[is_set[variable.name]] * 3)
                self._rewrite(statement)
                if target is not None and target.name in is_set:
                    self._assign(is_set[target.name], ir.Const(True, self._loc))
            self._block.body = self._body

    def _note_line(self) -> None:
        if self._line != self._loc.line:
            self._line = self._loc.line
            place = self._constant(self._settings.mark_of_line(self._line))
            self._new(self._call(note_line, self._flags, place))

    def _new_block(self) -> int:
        label = max(self._blocks) + 1
        self._blocks[label] = ir.Block(self._scope, self._loc)
        return label

    def _rewrite_yield(self, statement: Any) -> None:
        """Replace a `yield` by a call that draws the rewards, and a return if a limit is reached.

        Raising an exception instead would leak the function's arrays, as numba does not free them.
        """
        sent = self._new(self._call(self._settings.on_yield, self._flags, statement.value.value))
        stop, go_on = self._new_block(), self._new_block()
        has_stopped = self._new(self._call(is_stopped, self._flags))
        self._block.body = [*self._body, ir.Branch(has_stopped, stop, go_on, self._loc)]
        self._body = self._blocks[stop].body
        nothing = self._new(ir.Expr.cast(self._constant(None), self._loc))
        self._body.append(ir.Return(nothing, self._loc))
        self._block, self._body = self._blocks[go_on], []
        self._assign(statement.target, self._call(_unwrapped, sent))

    def _read_before_set(self) -> set[str]:
        """The local variables that may be read before they are assigned, on some path."""
        live, sets = compute_use_defs(self._blocks)
        pending = list(self._blocks)
        while pending:
            label = pending.pop()
            for before, _ in self._graph.predecessors(label):
                if more := live[label] - sets[before] - live[before]:
                    live[before] |= more
                    pending.append(before)
        return set(live[self._graph.entry_point()])

    def _assign(self, variable: Any, value: Any) -> Any:
        self._body.append(ir.Assign(value, variable, self._loc))
        return variable

    def _new(self, value: Any) -> Any:
        return self._assign(self._scope.redefine("$added", self._loc), value)

    def _constant(self, value: Any) -> Any:
        return self._new(ir.Const(value, self._loc))

    def _call(self, function: Any, *arguments: Any) -> Any:
        called = self._new(ir.Global("added", function, self._loc))
        return ir.Expr.call(called, arguments, (), self._loc)

    def _check(self, check: Any, *variables: Any) -> Any:
        if self._settings.is_supervised:
            self._note_line()
        mark = None if self._settings.is_supervised else self._settings.mark_of_line(self._loc.line)
        return self._new(self._call(check, self._flags, self._constant(mark), *variables))

    def _as_whole(self, variable: Any) -> Any:
        return self._check(arithmetic.AS_WHOLE, variable) if self._settings.has_powers else variable

    def _rewrite(self, statement: Any) -> None:
        if isinstance(statement, ir.SetItem):
            statement.index = self._as_whole(statement.index)
        if not isinstance(statement, ir.Assign):
            self._body.append(statement)
            return
        value, target, check, operands = statement.value, statement.target, None, []
        kind = value.op if isinstance(value, ir.Expr) else None
        is_generator = self._settings.on_yield is not None
        if (known := self._value_of(value)) is not _UNKNOWN:
            if self._times_set[target.name] == 1:
                self._known[target.name] = known
            if isinstance(known, frozenset):  # A literal set after `in`.
                statement.value = ir.Const(tuple(known), self._loc)
            elif isinstance(value, ir.Expr) and isinstance(known, str | bool | None):
                statement.value = ir.Const(known, self._loc)
        elif kind in {"binop", "inplace_binop"}:
            function = value.fn if value.op == "binop" else value.immutable_fn
            is_square = function is operator.pow and repr(self._known.get(value.rhs.name)) == "2"
            if is_square and value.op == "binop" and self._settings.is_supervised:  # As in NumPy.
                value.fn, value.rhs, function = operator.mul, value.lhs, operator.mul
            elif function is operator.pow:
                value.lhs = self._check(arithmetic.AS_REAL, value.lhs)
            elif function in _ON_BITS:
                value.lhs, value.rhs = self._as_whole(value.lhs), self._as_whole(value.rhs)
            check, operands = arithmetic.AFTER_OPERATOR.get(function), [value.lhs, value.rhs]
        elif kind == "unary" and value.fn is not operator.not_:
            value.value = self._check(arithmetic.AS_NUMBER, value.value)
        elif kind == "getitem":
            value.index = self._as_whole(value.index)
        elif kind == "call":
            check, operands = self._rewrite_call(statement), list(value.args)
        elif kind == "make_function":  # Such as a sort's key.
            statement.value = ir.Global(value.code.co_name, self._inner(value), self._loc)
        elif is_generator and isinstance(value, ir.Yield):
            self._rewrite_yield(statement)
            return
        elif is_generator and kind == "cast":  # Before a return.
            finish = self._settings.on_return or _as_returned
            value.value = self._new(self._call(finish, self._flags, value.value))
        if check is None or not operands:
            self._body.append(statement)
            if kind == "call":  # The callee changes the line.
                self._line = None
        elif target.is_temp and target not in operands:
            self._body.append(statement)
            self._check(check, target, operands[0], operands[-1])
        else:  # The target may be an operand, so it is set only after the check.
            result = self._new(statement.value)
            self._check(check, result, operands[0], operands[-1])
            self._assign(target, result)

    def _inner(self, definition: Any) -> Any:
        """Compile a lambda that a user's code passes as an argument, so its failed checks raise."""
        function = convert_code_obj_to_function(definition, self._function)
        function.settings = self._settings._replace(
            is_method=False,
            is_supervised=False,
            mark_of_line=lambda _: None,
            inherited={},
            takes_flags=lambda _: False,
            on_yield=None,
        )
        return callee(function, USER_FLAGS)

    def _rewrite_call(self, statement: Any) -> Any:
        """Make a call's arguments convert as in Python, and return any run-time check it needs."""
        call, settings = statement.value, self._settings
        called = self._known.get(call.func.name, _UNKNOWN)
        if settings.takes_flags(called) or call.func.name in self._arguments:  # A passed function.
            call.args = [self._flags, *call.args]
            return None
        called = next((usual for it, usual in arithmetic.USUAL_OF.items() if it is called), called)
        is_math = getattr(called, "__module__", None) == "math"
        if is_math or called in (abs, round):
            call.args = [self._check(arithmetic.AS_NUMBER, argument) for argument in call.args]
        if called is range:  # numba would drop a fraction, as in `range(n / 2)`.
            call.args = [self._check(arithmetic.AS_WHOLE, argument) for argument in call.args]
        elif called is slice:
            call.args = list(map(self._as_whole, call.args))
        elif called in _TAKE_A_SIZE:
            call.args = [*map(self._as_whole, call.args[:1]), *call.args[1:]]
        elif called in (max, min) and call.args[1:] and not call.kws:
            extreme, *others = call.args
            for other in others:
                extreme = self._new(self._call(arithmetic.EXTREMES[called], extreme, other))
            statement.value = extreme
        elif called in _ROUNDERS:
            return arithmetic.NOT_EXACT if settings.has_powers else arithmetic.NOT_WHOLE
        elif called is divmod:
            self._check(arithmetic.AFTER_OPERATOR[operator.mod], call.args[0], *call.args)
        elif called is math.sqrt:
            return arithmetic.NEGATIVE
        elif called is math.log and not call.args[1:]:
            return arithmetic.NOT_POSITIVE
        elif called is pow or is_math:
            if called is pow:
                call.args = [self._check(arithmetic.AS_REAL, call.args[0]), *call.args[1:]]
            if called is math.log:
                self._check(arithmetic.NOT_POSITIVE, *[call.args[1]] * 3)
            return arithmetic.OUT_OF_RANGE
        return None

    def _value_of(self, value: Any) -> Any:
        """An expression's value if that is known at compile time, and otherwise `_UNKNOWN`."""
        if isinstance(value, ir.Const | ir.Global | ir.FreeVar):
            return value.value
        if isinstance(value, ir.Var):
            return self._known.get(value.name, _UNKNOWN)
        if not isinstance(value, ir.Expr) or value.op not in {"getattr", "binop", "unary"}:
            return _UNKNOWN
        operands = [self._known.get(variable.name, _UNKNOWN) for variable in value.list_vars()]
        if value.op == "getattr":
            if self._settings.is_method and value.value.name == self._arguments[0]:
                return self._settings.constants.get(value.attr, _UNKNOWN)
            is_module = isinstance(operands[0], ModuleType)
            return getattr(operands[0], value.attr, _UNKNOWN) if is_module else _UNKNOWN
        if value.op == "binop":
            operands = [self._known.get(side.name, _UNKNOWN) for side in (value.lhs, value.rhs)]
        is_test = value.fn is operator.not_ or any(isinstance(it, str | None) for it in operands)
        if is_test and not any(it is _UNKNOWN for it in operands):
            with suppress(TypeError):  # The expression may be in a branch that is never taken.
                return value.fn(*operands)
        return _UNKNOWN


def _may_raise(statement: Any) -> bool:
    if isinstance(statement, ir.Assign):
        return isinstance(statement.value, ir.Expr | ir.Yield)
    return not isinstance(statement, ir.Jump | ir.Branch | ir.Return)


def _as_pass(rewrite: Callable[[Any], None]) -> Any:
    """Register a function of the compiler's state as one of numba's passes."""

    @register_pass(mutates_CFG=True, analysis_only=False)
    class Pass(FunctionPass):
        _name = f"fastbandit_{rewrite.__name__}"

        def __init__(self) -> None:
            FunctionPass.__init__(self)

        def run_pass(self, state: Any) -> bool:
            rewrite(state)
            return True

    return Pass


_FollowPython, _FollowNumPy = _as_pass(_follow_python), _as_pass(follow_numpy)


class PythonicCompiler(CalleeCompiler):
    """The numba compiler for users' code. It adds checks so that results match Python's."""

    skipped_passes = ()

    def define_pipelines(self) -> list[Any]:
        """The list of numba's compiler passes, with those for scalar and array checks added."""
        resolve_super(self.state.bc, self.state.func_id.func.settings.inherited)
        (pipeline,) = super().define_pipelines()
        pipeline.add_pass_after(_FollowPython, InlineClosureLikes)
        pipeline.add_pass_after(_FollowNumPy, InlineOverloads)
        pipeline.finalize()
        return [pipeline]


# Users' code may allocate, and an index past the end of one of their arrays must raise.
USER_FLAGS = {**ALLOCATING_FLAGS, "boundscheck": True, "pipeline_class": PythonicCompiler}

"""Reads what a user's methods depend on: other methods, helper functions and global values."""

import dis
import hashlib
import inspect
import sys
from collections.abc import Iterator, Mapping
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

_LIBRARIES = {"numpy", "numba", "scipy", "pandas", *sys.stdlib_module_names} - {"__main__"}
_LOADS_OF_NAMES = {"LOAD_GLOBAL", "LOAD_DEREF"}
_LOADS_OF_ATTRIBUTES = {"LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"}


class _Names(NamedTuple):
    paths: tuple[tuple[str, ...], ...]
    """Each global or enclosed name that is read, with the attributes that follow it."""
    attributes: frozenset[str]
    instructions: str
    """What the code does, without its docstring or its place in a file."""


@lru_cache(maxsize=1024)
def _names_in(code: CodeType) -> _Names:
    paths: list[tuple[str, ...]] = []
    attributes: set[str] = set()
    instructions, on_a_path = [], False
    for instruction in dis.get_instructions(code):
        kind, value = instruction.opname, instruction.argval
        if isinstance(value, CodeType):
            inner = _names_in(value)
            paths = [*paths, *inner.paths]
            attributes = attributes | inner.attributes
            value = inner.instructions
        elif kind in _LOADS_OF_NAMES:
            paths.append((value,))
        elif kind in _LOADS_OF_ATTRIBUTES:
            attributes.add(value)
            if on_a_path:
                paths[-1] += (value,)
        if kind != "EXTENDED_ARG":
            on_a_path = kind in _LOADS_OF_NAMES or (on_a_path and kind in _LOADS_OF_ATTRIBUTES)
        instructions.append(
            f"{kind} {sorted(map(repr, value)) if isinstance(value, frozenset) else value!r}"
        )
    return _Names(tuple(dict.fromkeys(paths)), frozenset(attributes), ";".join(instructions))


def own_function(value: object) -> FunctionType | None:
    """The function of a user's own that `value` is, or that numba made `value` from."""
    function = getattr(value, "py_func", value) if callable(value) else None
    if not isinstance(function, FunctionType):
        return None
    return None if (function.__module__ or "").partition(".")[0] in _LIBRARIES else function


def do_the_same(first: FunctionType, second: FunctionType) -> bool:
    """Whether two functions have the same instructions."""
    return _names_in(first.__code__).instructions == _names_in(second.__code__).instructions


def values_read_by(function: FunctionType) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each global or enclosed value, by its path through modules, as ("math", "log")."""
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    enclosed = {name: cell.cell_contents for name, cell in cells if name != "__class__"}
    for path in _names_in(function.__code__).paths:
        scope = enclosed if path[0] in enclosed else function.__globals__
        if path[0] in scope:
            value, length = scope[path[0]], 1
            while (
                isinstance(value, ModuleType | type)
                and path[length:]
                and hasattr(value, path[length])
            ):
                value, length = getattr(value, path[length]), length + 1
            yield path[:length], value


def _is_ours(value: object) -> bool:
    return (value.__module__ or "").partition(".")[0] == "fastbandit"


def digest_of_users_code(algorithm: object) -> str | None:
    """Changes if a user edits an algorithm's methods or constants. A built-in one has none."""
    fields = getattr(algorithm, "__dataclass_fields__", {})
    members = {
        name: getattr(value, "fget", None) or getattr(value, "__func__", value)
        for kind in reversed(type(algorithm).__mro__[:-1])
        if not _is_ours(kind)
        for name, value in vars(kind).items()
        if name not in {*fields, "guarantee", "revision", "compiled"}
        and (name == "__post_init__" or not name.startswith("__"))
    }
    methods = {name: own for name in sorted(members) if (own := own_function(members[name]))}
    constants = [(name, _described(members[name])) for name in sorted(members.keys() - methods)]
    return Code(algorithm, methods, with_ours=False).digest(constants) if members else None


class Code:
    """All that some methods of an object reach."""

    def __init__(
        self, owner: object, methods: Mapping[str, FunctionType], with_ours: bool = True
    ) -> None:
        self.methods = dict(methods)
        self.functions: list[FunctionType] = []
        """The methods, and the helper functions that they call."""
        self.attributes: set[str] = set()
        """Every name that follows a dot."""
        waiting = list(methods.values())
        while waiting:
            if (function := waiting.pop(0)) in self.functions:
                continue
            if not with_ours and _is_ours(function):
                continue
            self.functions.append(function)
            self.attributes |= (attributes := _names_in(function.__code__).attributes)
            waiting += filter(None, (own_function(value) for _, value in values_read_by(function)))
            for name in sorted(attributes - self.methods.keys()):
                if method := own_function(inspect.getattr_static(owner, name, None)):
                    self.methods[name] = method
                    waiting.append(method)

    def digest(self, *more: object) -> str:
        """Changes if what the code does may have. Comments, docstrings and layout do not count."""
        digest = hashlib.sha256(
            repr(
                [[name for name, own in self.methods.items() if own in self.functions], more]
            ).encode()
        )
        for function in self.functions:
            digest.update(_names_in(function.__code__).instructions.encode())
            digest.update(_described(function.__defaults__))
            for _, value in values_read_by(function):
                digest.update(_described(value))
        return digest.hexdigest()[:20]


def _described(value: Any) -> bytes:
    """A constant by its content. Anything else goes by its name, as it has no stable content."""
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{value.shape}".encode() + value.tobytes()
    if isinstance(value, tuple):
        return b"(%b)" % b",".join(map(_described, value))
    if isinstance(value, int | float | complex | str | bytes | np.generic | None):
        return repr(value).encode()
    return str(getattr(value, "__name__", type(value).__name__)).encode()

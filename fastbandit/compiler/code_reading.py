"""Reads a user's code: the functions, values and fields that it uses, its lines, and its hash."""

import builtins
import dataclasses
import dis
import enum
import hashlib
import linecache
import math
import numbers
import re
import sys
from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from fastbandit.caching import cached_property

_LIBRARIES = {"numpy", "numba", "scipy", "pandas", *sys.stdlib_module_names} - {"__main__"}
_LOADS_OF_NAMES = {"LOAD_GLOBAL", "LOAD_DEREF"}
LOADS_OF_ATTRIBUTES = {"LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"}
_STORES_INTO = {"STORE_SUBSCR", "DELETE_SUBSCR", "STORE_ATTR"}
_MUTATORS = {"append", "extend", "insert", "add", "update", "setdefault", "pop", "clear"}
_COMPILED_TOOLS = "fastbandit.contract.play.tools"
_SPECIAL_METHODS = {"__init__", "__post_init__", "__call__", "__getitem__"}
_RANDOM_MODULES = {"random", "_random", "secrets", "numpy.random"}
_RANDOM_NAMES = {"rvs", "urandom", *(f"import {module}" for module in _RANDOM_MODULES)}

LOOP, POWER = "JUMP_BACKWARD", r"BINARY_OP (8|21);|'pow\\*'"  # Inner code has escaped quotes.
"""Patterns for the bytecode of any loop, and of `**`, `**=` or `pow`."""


class _Names(NamedTuple):
    paths: tuple[tuple[str, ...], ...]
    """Each global or closure variable that the code reads, with its attributes: ("np", "log")."""
    attributes: frozenset[str]
    """The code's attribute names, imports, and string constants, which `getattr` might be given."""
    inherited: frozenset[str]
    """The attribute names that the code looks up on `super()`."""
    written: frozenset[str]
    """The global or closure variables that the code modifies, such as a dict used as a cache."""
    instructions: str
    """The bytecode as text, without the docstring, the file name or line numbers."""


@lru_cache(maxsize=1024)
def _names_in(code: CodeType) -> _Names:
    paths: list[tuple[str, ...]] = []
    attributes, inherited, written, loaded_at = set[str](), set[str](), set[str](), {}
    instructions = [repr(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])]
    on_a_path = after_super = False
    for instruction in dis.get_instructions(code):
        kind, value = instruction.opname, instruction.argval
        start = instruction.positions and instruction.positions[::2]  # Its line and column.
        if isinstance(value, CodeType):
            inner = _names_in(value)
            paths, value = [*paths, *inner.paths], inner.instructions
            attributes, written = attributes | inner.attributes, written | inner.written
        elif kind in _LOADS_OF_NAMES:
            paths.append((value,))
            loaded_at[start], after_super = value, after_super or value == "super"
        elif kind in LOADS_OF_ATTRIBUTES:
            (inherited if after_super else attributes).add(value)
            if on_a_path and not after_super:
                paths[-1] += (value,)
            after_super = False
        elif kind == "KW_NAMES":
            value = code.co_consts[instruction.arg or 0]
        elif kind.startswith("IMPORT_") or (kind == "LOAD_CONST" and isinstance(value, str)):
            attributes.add(value if kind == "LOAD_CONST" else f"import {value}")
        elif kind == "STORE_GLOBAL" or (kind in _STORES_INTO and start in loaded_at):
            written.add(value if kind == "STORE_GLOBAL" else loaded_at[start])
        if kind != "EXTENDED_ARG":
            on_a_path = kind in _LOADS_OF_NAMES or (on_a_path and kind in LOADS_OF_ATTRIBUTES)
        shown = sorted(map(repr, value)) if isinstance(value, frozenset) else value
        instructions.append(f"{kind} {shown!r}")
    written |= {path[0] for path in paths if path[-1] in _MUTATORS}
    sets = map(frozenset, (attributes, inherited, written))
    return _Names(tuple(dict.fromkeys(paths)), *sets, ";".join(instructions))  # type: ignore[call-arg, arg-type]


def _module_of(value: object) -> str:
    """The name of the module that defines a value. A module is not asked, as that may warn."""
    return "" if isinstance(value, ModuleType) else getattr(value, "__module__", None) or ""


def _package_of(value: object) -> str:
    return _module_of(value).partition(".")[0]


def users_function(value: object) -> FunctionType | None:
    """The Python function behind `value` (plain or `numba.njit`), or None if it is a library's."""
    function = getattr(value, "py_func", value) if callable(value) else None
    if isinstance(function, FunctionType) and _package_of(function) not in _LIBRARIES:
        return function
    return None


def _is_identified_by_name(value: object) -> bool:
    """Whether `value` is a library's function or class, so that its name alone identifies it."""
    name, home = getattr(value, "__name__", None), _module_of(value)
    is_known = _package_of(value) in _LIBRARIES or home == _COMPILED_TOOLS
    homes = [builtins, math, np, sys.modules.get(home) if is_known else None]
    return isinstance(name, str) and any(it and vars(it).get(name) is value for it in homes)


def do_the_same(first: FunctionType, second: FunctionType) -> bool:
    """Whether two functions have the same bytecode, apart from docstrings and line numbers."""
    return _names_in(first.__code__).instructions == _names_in(second.__code__).instructions


def names_used_by(function: FunctionType) -> set[str]:
    """The globals, built-ins and attributes that a function names."""
    names = _names_in(function.__code__)
    return {*names.attributes, *(path[0] for path in names.paths)}


def _enclosed_by(function: FunctionType) -> dict[str, Any]:
    enclosed = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The name has no value yet.
            enclosed[name] = cell.cell_contents
    return enclosed


def values_read_by(function: FunctionType) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yield each global or closure value that a function reads, as (("math", "log"), math.log)."""
    enclosed = _enclosed_by(function)
    for path in _names_in(function.__code__).paths:
        scope = enclosed if path[0] in enclosed else function.__globals__
        if path[0] in scope and path[0] != "__class__":
            value, length = scope[path[0]], 1
            for name in path[1:]:
                if not (isinstance(value, ModuleType | type) and hasattr(value, name)):
                    break
                value, length = getattr(value, name), length + 1
            yield path[:length], value


def digest_of(values: object, with_ours: bool = True) -> str:
    """A hash of any functions or values, and of all that they refer to."""
    return UserCode("", None, {}, values, with_ours).digest()


def digest_of_users_code(algorithm: object) -> str | None:
    """A hash of the methods and constants of a user's algorithm class. None if it is built in."""
    ignored = {*getattr(algorithm, "__dataclass_fields__", {}), "guarantee", "revision", "compiled"}
    if dataclasses.is_dataclass(algorithm):
        ignored.add("__init__")  # Adding a field must not change the hash.
    members = {name: it for name, it in _members_of(type(algorithm)).items() if name not in ignored}
    return UserCode("", algorithm, {}, members, with_ours=False).digest() if members else None


def _members_of(kind: type) -> dict[str, Any]:
    """The methods and constants that a class and its bases define, leaving out libraries' bases."""
    members = {
        name: getattr(value, "fget", None) or getattr(value, "__func__", value)
        for base in reversed(kind.__mro__)
        if _package_of(base) not in {"fastbandit", *_LIBRARIES}
        for name, value in vars(base).items()
        if name in _SPECIAL_METHODS or not name.startswith("__")
    }
    return dict(sorted(members.items()))


class UserCode:
    """A user's functions, with all the functions and values that they refer to, recursively.

    Args:
        name: What to call the code in error messages.
        owner: The object whose `methods` these are, or None.
        methods: The methods to read, by name.
        more: Free-standing functions or other values to read, in any container.
        with_ours: If false, fastbandit's own functions count only by name, so that `digest`
            survives an upgrade.
    """

    def __init__(
        self, name: str, owner: object, methods: Mapping[str, FunctionType], more: object = None,
        with_ours: bool = True,
    ) -> None:  # fmt: skip
        self.name, self.owner, self._with_ours = name, owner, with_ours
        self.methods = dict(methods)
        self.functions: list[FunctionType] = []
        """The given methods, and every function that they call directly or indirectly."""
        self.attributes: set[str] = set()
        self.inherited: dict[FunctionType, dict[str, str]] = {}
        """For each function, maps a name that it calls on `super()` to a key of `methods`."""
        self.opaque: list[object] = []
        """The referenced values whose content cannot be hashed, such as arbitrary objects."""
        self._seen: set[int] = set()
        self._described: list[Any] = [self._describe(more), self._describe(dict(methods))]
        for function in self.functions:  # The list grows as it is read.
            self._read(function)
        written = {name for f in self.functions for name in _names_in(f.__code__).written}
        for function in self.functions:  # Data that they read may hold further functions.
            self._read_containers(function, written)

    def _read(self, function: FunctionType) -> None:
        names = _names_in(function.__code__)
        self.attributes |= names.attributes
        defaults = function.__defaults__, function.__kwdefaults__
        self._described += [names.instructions, self._describe(defaults)]
        called = [value for _, value in values_read_by(function) if callable(value)]
        self._described += map(self._describe, called)
        kind, lineage = _enclosed_by(function).get("__class__"), type(self.owner).__mro__
        members = ChainMap(*(getattr(it, "__dict__", {}) for it in (self.owner, *lineage)))
        for name in sorted((names.attributes - self.methods.keys()) & set(members)):
            self._add_method(name, members[name])  # Unlike getattr, this runs no property.
        for name in sorted(names.inherited) if kind in lineage else ():
            alias = f"{name}_after_class_{lineage.index(kind)}"
            self.inherited.setdefault(function, {})[name] = alias
            self._add_method(alias, getattr(super(kind, self.owner), name, None))

    def _add_method(self, name: str, member: object) -> None:
        if method := users_function(member.__func__ if isinstance(member, MethodType) else member):
            self.methods[name] = method
            self._described.append((name, self._describe(method)))

    def _read_containers(self, function: FunctionType, written: set[str]) -> None:
        known = len(self.functions)
        for path, value in values_read_by(function):
            if not callable(value) and (path[0] not in written or path[1:]):
                self._described.append(self._describe(value))
        while known < len(self.functions):
            self._read(self.functions[known])
            known += 1

    def _describe(self, value: Any) -> Any:
        """Plain data that represents `value` in the hash, and is the same in every process."""
        if isinstance(value, enum.Enum):
            return type(value).__name__, value.name, self._describe(value.value)
        if isinstance(value, int | float | complex | str | bytes | range | np.generic | None):
            return repr(value)
        if isinstance(value, np.ndarray) and value.dtype != object:
            return str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()
        if function := users_function(value):
            is_ours = _package_of(function) == "fastbandit"
            if is_ours and (not self._with_ours or _is_identified_by_name(function)):
                return function.__name__
            if function not in self.functions:
                self.functions.append(function)
            return self.functions.index(function)
        if id(value) in self._seen:  # A circular reference.
            return "..."
        self._seen.add(id(value))
        described = self._describe_parts(value)
        self._seen.remove(id(value))
        return described

    def _describe_parts(self, value: Any) -> Any:
        if isinstance(value, tuple | list | np.ndarray):
            return [getattr(value, "_fields", None), *map(self._describe, value)]
        if isinstance(value, set | frozenset):
            return sorted(repr(self._describe(item)) for item in value)
        if isinstance(value, Mapping):
            return self._describe(list(value.items()))
        if isinstance(value, partial):
            return self._describe((value.func, value.args, value.keywords))
        if isinstance(value, MethodType):
            return self._describe((value.__func__, value.__self__))
        if self._with_ours and _is_identified_by_name(value):  # A stored digest has no modules.
            return _module_of(value), value.__name__
        self.opaque.append(value)
        kind = value if isinstance(value, type) else type(value)
        parts = [] if isinstance(value, ModuleType) else [getattr(value, "__wrapped__", None)]
        if self._is_users_class(kind):
            parts.append(_members_of(kind))
            if kind is not value and dataclasses.is_dataclass(value):
                parts += [getattr(value, field.name) for field in dataclasses.fields(value)]
        return str(getattr(value, "__name__", kind.__name__)), self._describe(parts)

    def _is_users_class(self, kind: type) -> bool:
        file = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
        is_near = _package_of(kind) == _package_of(type(self.owner)) or "-packages" not in file
        return is_near and _package_of(kind) not in {"fastbandit", *_LIBRARIES}

    def has_operation(self, pattern: str) -> bool:
        """Whether any function's bytecode matches a pattern, such as `LOOP`."""
        return any(re.search(pattern, _names_in(it.__code__).instructions) for it in self.functions)

    def digest(self, *more: object) -> str:
        """A hash of the code, the values that it reads, and `more`. Comments do not affect it."""
        return hashlib.sha256(repr([self._described, more]).encode()).hexdigest()[:20]

    def refuse_other_randomness(self, instead: str) -> None:
        """Raise a TypeError if the code uses unseeded randomness, such as `np.random`."""
        for function in self.functions:
            names, fields = names_used_by(function), getattr(self.owner, "__dict__", {})
            read = {".".join(path): value for path, value in values_read_by(function)}
            read |= {f"self.{name}": fields.get(name) for name in names}
            found = [name for name, value in read.items() if _is_random(value)]
            if found := found + sorted(names & _RANDOM_NAMES):
                problem = f"use {instead}, not {found[0]}, which the seed would not repeat"
                raise TypeError(self.located(function.__code__, None, problem))

    def fields(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The attributes that the user's methods read from `self`, as (scalars, other values).

        Compiled code gets the scalars at run time. A field annotated as a float is converted to
        one, so that the values 1 and 1.5 share a compilation.
        """
        declared = dataclasses.fields(self.owner) if dataclasses.is_dataclass(self.owner) else ()
        reals = {field.name for field in declared if "float" in str(field.type)}
        variables: dict[str, Any] = {}
        constants: dict[str, Any] = {}
        for name in sorted(self.attributes - self.methods.keys()):
            value: Any = getattr(self.owner, name, self)
            is_whole = isinstance(value, int | np.integer) and abs(int(value)) < 2**63
            if isinstance(value, bool | np.bool_):
                variables[name] = bool(value)
            elif is_whole and name not in reals:
                variables[name] = int(value)
            elif isinstance(value, numbers.Real):
                variables[name] = float(value)
            elif isinstance(value, tuple | list) and not hasattr(value, "_fields"):
                are_real = all(isinstance(item, numbers.Real) for item in value)
                is_mixed = are_real and len(set(map(type, value))) > 1
                constants[name] = tuple(map(float, value) if is_mixed else value)
            elif isinstance(value, str | tuple | enum.Enum | np.ndarray | None):
                constants[name] = value
        return variables, constants

    @cached_property
    def lines(self) -> list[tuple[CodeType, int]]:
        """Every source line of the user's functions. Compiled code reports an index into it."""
        codes = [function.__code__ for function in self.functions]
        return [(code, line) for code in codes for line in _lines_of(code)]

    def located(self, code: CodeType, line: int | None, problem: str) -> str:
        """An error message with the function's name, file and line, `problem`, and the source."""
        is_method = any(method.__code__ is code for method in self.methods.values())
        name = f"{self.name}.{code.co_name}" if is_method else f"{code.co_name}, in {self.name}"
        line = line or code.co_firstlineno
        text = linecache.getline(code.co_filename, line).strip()
        place = f"{name} ({code.co_filename}, line {line})"
        return f"{place}: {problem}" + (f"\n    {text}" if text else "")


@lru_cache(maxsize=1024)
def _lines_of(code: CodeType) -> tuple[int, ...]:
    """The line numbers of a code object, including its comprehensions and inner functions."""
    inner = [line for it in code.co_consts if isinstance(it, CodeType) for line in _lines_of(it)]
    return tuple(dict.fromkeys([line for *_, line in code.co_lines() if line] + inner))


def _is_random(value: object) -> bool:
    """Whether `value` is a module, a function or a generator that makes random numbers."""
    homes = [getattr(value, "__module__", None), type(getattr(value, "__self__", value)).__module__]
    homes += [value.__name__] if isinstance(value, ModuleType) else []
    return any(".".join(str(home).split(".")[:2]) in _RANDOM_MODULES for home in homes)

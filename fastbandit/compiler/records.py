"""Builds numba struct types with methods, to represent Python objects in compiled code."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from numba import extending, types
from numba.extending import overload_attribute, overload_method

from fastbandit.kernels.runtime.compiler import ALLOCATING_FLAGS, operation


def record_type(name: str, members: Mapping[str, Any]) -> tuple[Any, Any]:
    """Define a numba struct type, and return it with a function that builds one from a tuple.

    `members` maps each member's name to its numba type. The struct is passed by value, so it costs
    nothing once its methods are inlined.
    """
    kind: Any = type(name, (types.Type,), {})
    record = kind(name)

    fields = [(f"member{key}", it) for key, it in members.items()]
    extending.register_model(kind)(functools.partial(extending.models.StructModel, members=fields))
    for member in members:
        extending.make_attribute_wrapper(kind, f"member{member}", member)

    @operation(record)
    def make(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        kinds, made = signature.args[0], context.get_constant_null(record)
        if context.enable_nrt:
            context.nrt.incref(builder, kinds, given)
        for at, wanted in enumerate(members.values()):
            value = context.cast(builder, builder.extract_value(given, at), kinds[at], wanted)
            made = builder.insert_value(made, value, at)
        return made

    return record, make


def add_member(record: Any, name: str, member: Any, flags: Mapping[str, Any]) -> None:
    """Give the struct type `record` a method or a property, compiled with these numba options."""
    function: Any = member.fget if isinstance(member, property) else member

    def typer(*_: Any, **__: Any) -> Any:
        return function

    vars(typer)["__signature__"] = inspect.signature(function)
    register = overload_attribute if isinstance(member, property) else overload_method
    register(type(record), name, strict=False, jit_options=dict(flags))(typer)


def by_types(choose: Callable[..., Any]) -> Any:
    """Define a compiled-only function. `choose` gets the argument types, and returns the body."""

    @functools.wraps(choose)
    def function(*_: Any) -> Any:
        raise NotImplementedError

    extending.overload(function, jit_options=dict(ALLOCATING_FLAGS), strict=False)(choose)
    return function


@operation(lambda optional: optional.type(optional.type))
def present(context: Any, builder: Any, signature: Any, value: Any) -> Any:
    """In compiled code, cast an Optional value that is known not to be None to its plain type."""
    context.nrt.incref(builder, signature.return_type, value)
    return value

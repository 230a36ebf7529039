"""Gives Python classes a twin in compiled code, so that their methods are written only once."""

import inspect
import operator
from collections.abc import Callable, Mapping
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import (
    intrinsic,
    make_attribute_wrapper,
    models,
    overload,
    overload_attribute,
    overload_method,
    register_model,
)


def record_type(name: str, members: Mapping[str, Any]) -> tuple[Any, Any]:
    """A new type with members of these types, and the function that makes one from a tuple.

    It is passed by value, so once its methods are inlined, nothing is left of it.
    """
    kind: Any = type(name, (types.Type,), {})
    record = kind(name)

    @register_model(kind)
    class Model(models.StructModel):
        def __init__(self, manager: Any, own_type: Any) -> None:
            super().__init__(
                manager, own_type, [(f"member{key}", own) for key, own in members.items()]
            )

    for member in members:
        make_attribute_wrapper(kind, f"member{member}", member)

    def make(_context: Any, given: Any) -> Any:
        def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            made = context.get_constant_null(record)
            values = cgutils.unpack_tuple(builder, arguments[0], len(given))
            for at, (value, was, wanted) in enumerate(
                zip(values, given, members.values(), strict=False)
            ):
                made = builder.insert_value(made, context.cast(builder, value, was, wanted), at)
            return made

        return record(given), generate

    return record, intrinsic(make)


def _typer_of(function: Callable[..., Any]) -> Callable[..., Any]:
    """What numba asks for the code to use for some types. It must take the same arguments."""

    def typer(*_: Any, **__: Any) -> Any:
        return function

    typer.__signature__ = inspect.signature(function)  # type: ignore[attr-defined]
    return typer


def add_method(
    record: Any, name: str, function: Callable[..., Any], flags: Mapping[str, Any]
) -> None:
    """Let compiled code call `function` as a method."""
    overload_method(type(record), name, strict=False, jit_options=dict(flags))(_typer_of(function))


def add_property(
    record: Any, name: str, function: Callable[..., Any], flags: Mapping[str, Any]
) -> None:
    """Let compiled code read `function` as an attribute."""
    overload_attribute(type(record), name, strict=False, jit_options=dict(flags))(
        _typer_of(function)
    )


class Text(types.Dummy):
    """A string that is known when compiling. Comparing it with another is a constant."""

    def __init__(self, text: str) -> None:
        super().__init__(f"Text({text!r})")
        self.text = text


register_model(Text)(models.OpaqueModel)


def _compare_as_constant(relation: Any) -> None:
    def typer(a: Any, b: Any) -> Any:
        texts = [getattr(side, "text", getattr(side, "literal_value", None)) for side in (a, b)]
        if Text not in {type(a), type(b)} or None in texts:
            return None
        holds = relation(*texts)
        return lambda _a, _b: holds

    overload(relation, prefer_literal=True, strict=False, jit_options={"forceinline": True})(typer)


_compare_as_constant(operator.eq)
_compare_as_constant(operator.ne)

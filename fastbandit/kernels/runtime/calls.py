"""Lets compiled code call another compiled function by its address, or call a Python method.

Unlike a call of a C function, these calls propagate exceptions to the caller.
"""

import ctypes
from collections.abc import Sequence
from typing import Any

from numba import types
from numba.core import cgutils

from fastbandit.kernels.runtime.compiler import operation


def kernel_address(dispatcher: Any, argument_types: Sequence[Any]) -> int:
    """Compile or load a numba function that returns an int64, and return its address."""
    dispatcher.compile(types.int64(*argument_types))
    compiled = dispatcher.overloads[tuple(argument_types)]
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.mangled_name))


def call_function(context: Any, builder: Any, function: Any, signature: Any, arguments: Any) -> Any:
    """Emit a call of a numba function that passes on its exception. `arguments` is one tuple."""
    kinds = [types.unliteral(kind) for kind in signature.args[-1]]
    status, result = context.call_conv.call_function(
        builder, function, signature.return_type, kinds, cgutils.unpack_tuple(builder, arguments)
    )
    with cgutils.if_unlikely(builder, status.is_error):
        context.call_conv.return_status_propagate(builder, status)
    return result


@operation(lambda _address, arguments: types.int64(types.int64, arguments))
def call_kernel(context: Any, builder: Any, signature: Any, address: Any, arguments: Any) -> Any:
    """Call the function at a `kernel_address`, with a tuple of the types it was compiled for."""
    kind = context.call_conv.get_function_type(types.int64, list(signature.args[-1]))
    kernel = builder.inttoptr(address, kind.as_pointer())
    return call_function(context, builder, kernel, signature, arguments)


def _call_python_uncompiled(address: int, method: str, arguments: tuple[Any, ...]) -> None:
    numbers = [it.ctypes.data if hasattr(it, "ctypes") else int(it) for it in arguments]
    getattr(ctypes.cast(address, ctypes.py_object).value, method)(*numbers)


@operation(lambda _address, *others: types.none(types.int64, *others), _call_python_uncompiled)
def call_python(
    context: Any, builder: Any, signature: Any, address: Any, _method: Any, arguments: Any
) -> None:
    """`call_python(id(object), "method", arguments)` calls a Python method from compiled code.

    `arguments` is a tuple of integers and arrays, and the method gets each array as its address.
    """
    (_, method, kinds), python = signature.args, context.get_python_api(builder)
    lock = python.gil_ensure()
    numbers = []
    for kind, value in zip(kinds, cgutils.unpack_tuple(builder, arguments), strict=True):
        number = value
        if isinstance(kind, types.Array):
            data = context.make_array(kind)(context, builder, value).data
            number = builder.ptrtoint(data, cgutils.intp_t)
        numbers.append(python.long_from_longlong(number))
    owner = builder.inttoptr(address, python.pyobj)
    result = python.call_method(owner, method.literal_value, numbers)
    for reference in (*numbers, result):
        python.decref(reference)
    python.gil_release(lock)
    with cgutils.if_unlikely(builder, cgutils.is_null(builder, result)):
        context.call_conv.return_exc(builder)

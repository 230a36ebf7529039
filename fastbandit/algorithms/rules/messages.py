"""Says where in a user's code something went wrong."""

import linecache
from types import CodeType

from fastbandit.algorithms.rules.program import Program


def located(program: Program, code: CodeType, line: int | None, problem: str) -> str:
    """`problem`, after the function's name and place, and before the line's text if it is known."""
    is_method = any(method.__code__ is code for method in program.code.methods.values())
    name = f"{program.name}.{code.co_name}" if is_method else f"{code.co_name}, in {program.name}"
    line = line or code.co_firstlineno
    text = linecache.getline(code.co_filename, line).strip()
    return f"{name} ({code.co_filename}, line {line}): {problem}" + (
        f"\n    {text}" if text else ""
    )

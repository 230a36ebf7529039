"""Results go to standard output, and everything else to standard error."""

import json
import math
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastbandit.reporting.text import aligned, printable


def notify(message: str) -> None:
    """Tell the user something that is not a result."""
    print(printable(message), file=sys.stderr)


def _without_nan(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        items = value.tolist() if isinstance(value, np.ndarray) else value
        return [_without_nan(item) for item in items]
    return None if isinstance(value, float) and math.isnan(value) else value


def print_json(value: object) -> None:
    """Print strict JSON. NaN becomes null."""
    print(json.dumps(_without_nan(value), indent=2))


def print_facts(facts: Mapping[str, object]) -> None:
    """Print names beside their values."""
    print(aligned([[name, str(value)] for name, value in facts.items()]))


def described(name: str, parameters: Mapping[str, Any]) -> str:
    """An algorithm in a line."""
    given = [f"{key}={value}" for key, value in parameters.items() if value is not None]
    return f"{name} ({', '.join(given)})"

"""Printing for the commands: results go to standard output, and notices to standard error."""

import json
import sys
from collections.abc import Mapping

from fastbandit.reporting.text import aligned, json_ready, printable


def notify(message: str) -> None:
    """Print a notice, warning or error on standard error."""
    print(printable(message), file=sys.stderr)


def print_json(value: object) -> None:
    """Print a value as standard JSON, in which NaN and infinity become null."""
    print(json.dumps(json_ready(value), indent=2))


def print_facts(facts: Mapping[str, object]) -> None:
    """Print a dict as two aligned columns, of its keys and its values."""
    print(aligned([[name, str(value)] for name, value in facts.items()]))

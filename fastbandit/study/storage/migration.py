"""Brings the manifest of an earlier format forward. Parts are the same in every format."""

import re
from typing import Any

_MADE_UP_LABEL = re.compile(r"\w+ [0-9a-f]{8}")  # What format 1 called arms without a label.


def migrated(stored: dict[str, Any]) -> dict[str, Any]:
    """A manifest of format 1 or 2, in format 3. The folder's next run stores it."""
    for record in stored["cells"].values():
        if stored["version"] == 1:  # One random stream served all cells, and none had conditions.
            record |= {"stream_revision": stored["stream_revision"], "conditions": {}}
            record |= {"attributes": {}, "bound": None}
        if _MADE_UP_LABEL.fullmatch(record["instance"]):
            record["family"] = ""
        if record["parameters"].get("epsilon"):  # What was stored as its bound is none.
            record["bound"] = None
        if record["algorithm"] == "sequential-halving":  # This was left out while it was false.
            record["parameters"].setdefault("pooled", False)
        if (record["algorithm"], record["revision"]) == ("lil-ucb", 1):
            record["guarantee"] = "none"  # It stopped sooner than its proof allows.
        record["code"] = None  # Code was read in another way. Playing trials again checks it.
        record["makers"] = [{"stream_revision": record.pop("stream_revision"), "after": []}]
    return stored

"""What an experiment stores so that any later release can go on with it."""

import secrets
from typing import Any, NamedTuple

from fastbandit.algorithms import catalogue
from fastbandit.algorithms.base import Algorithm, SequentialAlgorithm
from fastbandit.engine.drivers import check_algorithm
from fastbandit.protocol.scale import Scale
from fastbandit.version import __version__


class Settings(NamedTuple):
    """All that decides an experiment's path, apart from its rewards."""

    algorithm: Algorithm
    n: int
    scale: Scale
    seed: int


def resolved(algorithm: Algorithm, n: int, scale: Scale) -> Algorithm:
    """Check that `algorithm` can run live on these arms, and spell out its defaults."""
    check_algorithm(algorithm)
    if isinstance(algorithm, SequentialAlgorithm):
        raise ValueError(
            f"{type(algorithm).__name__} decides after every pull or two, so it has no rounds to "
            "ask for and cannot run an experiment; Racing needs few pulls too, in few rounds"
        )
    algorithm._check_against(n, scale)
    return algorithm._resolved(n, scale)


def _described(algorithm: Algorithm) -> dict[str, Any]:
    return {
        "name": catalogue.name_of(algorithm),
        "parameters": catalogue.parameters_of(algorithm),
        "revision": algorithm.revision,
    }


def to_json(settings: Settings) -> dict[str, Any]:
    """The settings as they are stored."""
    return {
        "algorithm": _described(settings.algorithm),
        "n": settings.n,
        "bounds": list(settings.scale),
        "seed": settings.seed,
        "created_by": f"fastbandit {__version__}",
        "token": secrets.token_hex(8),  # Tells apart experiments that are otherwise alike.
    }


def from_json(stored: dict[str, Any], given: Algorithm | None, file: str) -> Settings:
    """Rebuild the settings. A user's own algorithm must be `given`, and be the one stored."""
    n, scale, was = stored["n"], Scale(*stored["bounds"]), stored["algorithm"]
    built_in = was["name"] in catalogue.CATALOGUE
    algorithm = catalogue.build(was["name"], was["parameters"]) if built_in else given
    if algorithm is None:
        raise ValueError(
            f"{file} runs {was['name']!r}, which is not built into this fastbandit; if it is "
            "your own, open the file in Python with Experiment.open(path, algorithm=...)"
        )
    check_algorithm(given or algorithm)
    now = _described(given or algorithm)
    if built_in:  # What the caller left to a default has the stored value, however it was retuned.
        stated = {key: value for key, value in now["parameters"].items() if value is not None}
        now["parameters"] = was["parameters"] | stated
    for key, value in was.items():
        if now[key] != value:
            raise ValueError(
                f"{file} was made with the algorithm's {key} {value!r}, not {now[key]!r}, and "
                f"cannot go on by other rules; it was created by {stored['created_by']}"
            )
    return Settings(algorithm, n, scale, stored["seed"])

"""What an experiment stores so that any later release can go on with it."""

import secrets
from typing import Any, NamedTuple

import numpy as np

from fastbandit.algorithms import catalogue
from fastbandit.contract.algorithm import Algorithm, checked_algorithm
from fastbandit.kernels.runtime.types import Counts, Floats
from fastbandit.statistics.rewards import RewardModel, reward_model
from fastbandit.version import __version__


class Settings(NamedTuple):
    """All that decides which rounds an experiment asks for, apart from its rewards."""

    algorithm: Algorithm
    n: int
    rewards: RewardModel
    seed: int
    earlier: tuple[Counts, Floats] | None = None
    """Each arm's pulls and sum from before the experiment."""
    unserved_score_lowest: bool = False
    """The rule of format 1 for an arm without pulls in a forced round. It is now withdrawn."""


def to_json(settings: Settings) -> dict[str, Any]:
    """The settings as they are stored."""
    algorithm = settings.algorithm
    return {
        "algorithm": {
            "name": catalogue.name_of(algorithm),
            "parameters": catalogue.parameters_of(algorithm),
            "revision": algorithm.revision,
        },
        "n": settings.n,
        "rewards": settings.rewards.arguments(),
        "seed": settings.seed,
        "earlier": settings.earlier and [column.tolist() for column in settings.earlier],
        "created_by": f"fastbandit {__version__}",
        "token": secrets.token_hex(8),  # Tells apart experiments that are otherwise alike.
    }


def from_json(stored: dict[str, Any], given: Algorithm | None, file: str) -> Settings:
    """Rebuild the settings. A user's own algorithm must be `given`, and be the one stored."""
    n, format_1 = stored["n"], "rewards" not in stored
    rewards = reward_model(n, **({"bounds": stored["bounds"]} if format_1 else stored["rewards"]))
    earlier = stored.get("earlier")
    if earlier is not None:
        earlier = np.array(earlier[0], dtype=np.int64), np.array(earlier[1], dtype=np.float64)
    return Settings(_algorithm(stored, given, file), n, rewards, stored["seed"], earlier, format_1)


def _algorithm(stored: dict[str, Any], given: Algorithm | None, file: str) -> Algorithm:
    was = stored["algorithm"]
    built_in = was["name"] in catalogue.CATALOGUE
    algorithm = catalogue.build(**was) if built_in else given
    if algorithm is None:
        raise ValueError(
            f"{file} runs {was['name']!r}, which is not built into this fastbandit; if it is "
            "your own, open the file in Python with Experiment.open(path, algorithm=...)"
        )
    stated = checked_algorithm(given or algorithm)
    parameters = catalogue.as_stored_beside(stated, was["parameters"])
    if built_in:  # What the caller left to a default has the stored value, however it was retuned.
        retuned = {
            key: was["parameters"].get(key) for key, own in parameters.items() if own is None
        }
        parameters |= retuned
    now = {
        "name": catalogue.name_of(stated),
        "parameters": parameters,
        "revision": algorithm.revision,
    }
    for key, value in was.items():
        if now[key] != value:
            raise ValueError(
                f"{file} was made with the algorithm's {key} {value!r}, not {now[key]!r}, and "
                f"cannot go on by other rules; it was created by {stored['created_by']}"
            )
    return algorithm

"""A cell is one algorithm on one instance. It is known by its own settings, and by nothing else."""

import hashlib
import json
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from fastbandit.algorithms import catalogue
from fastbandit.algorithms.base import Algorithm, checked_algorithm, resolved
from fastbandit.algorithms.code_reading import digest_of_users_code
from fastbandit.arms.base import info_of
from fastbandit.engine.drivers import Driver, Options, driver_for, paired
from fastbandit.protocol.limits import Limits
from fastbandit.study.instances import Instance
from fastbandit.version import STREAM_REVISION

MOST_ARMS_WITH_SHARES = 100


@dataclass(frozen=True, eq=False)
class Cell:
    """An algorithm and an instance that have been checked against each other."""

    algorithm: Algorithm
    instance: Instance
    limits: Limits

    def __post_init__(self) -> None:
        try:
            self.driver().check_first_round()
        except (TypeError, ValueError) as error:
            raise type(error)(f"{self}: {error}") from None

    def driver(self) -> Driver:
        """A driver for this cell, to ask what kind of work it is."""
        pairing = paired(self.algorithm, self.instance.arms, self.instance.minimize, simulated=True)
        return driver_for(pairing, Options(seed=0))

    def __str__(self) -> str:
        return f"{self.algorithm!r} on {self.instance.label}"

    @cached_property
    def record(self) -> dict[str, Any]:
        """The cell's entry in the manifest."""
        algorithm, instance, arms = self.algorithm, self.instance, self.instance.arms
        conditions = {
            "minimize": instance.minimize or None,
            "max_pulls": self.limits.pulls,
            "max_rounds": self.limits.rounds,
        }
        code = digest_of_users_code(algorithm)
        return {
            "algorithm": catalogue.name_of(algorithm),
            "parameters": catalogue.parameters_of(algorithm),
            "resolved": catalogue.parameters_of(
                resolved(algorithm, len(arms), info_of(arms).rewards)
            ),
            "revision": algorithm.revision,
            "code": code and {"python": sys.implementation.cache_tag, "digest": code},
            "guarantee": algorithm.guarantee,
            "k": int(algorithm.k),
            "instance": instance.label,
            "family": instance.family,
            "n": len(arms),
            "attributes": dict(instance.attributes),
            "conditions": {name: value for name, value in conditions.items() if value is not None},
            "bound": self._bound(),
            "stream_revision": STREAM_REVISION,
        }

    def _bound(self) -> dict[str, Any] | None:
        """T*, and w* if the arms are few enough to be plotted."""
        few = len(self.instance.arms) <= MOST_ARMS_WITH_SHARES
        if not (few or hasattr(self.algorithm, "delta")):
            return None
        bound = self.instance.bound(
            int(self.algorithm.k), getattr(self.algorithm, "epsilon", None) or 0.0
        )
        if bound is None:
            return None
        return {"time": bound.time, "weights": bound.weights.tolist() if few else None}

    @cached_property
    def id(self) -> str:
        """Names the cell's files. It starts with a letter, so no spreadsheet sees a number."""
        settings = [self.record[key] for key in ("algorithm", "parameters", "instance")]
        settings += filter(None, [self.record["conditions"]])
        return "c" + hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:15]


def grid(algorithms: object, instances: list[Instance], limits: Limits) -> list[Cell]:
    """Pair every algorithm with every instance."""
    chosen = [
        *map(checked_algorithm, algorithms if isinstance(algorithms, Iterable) else [algorithms])
    ]
    if not (chosen and instances):
        raise ValueError("a study needs at least one algorithm and one set of arms")
    return [Cell(algorithm, instance, limits) for algorithm in chosen for instance in instances]

"""A cell is one algorithm on one instance. It is known by its own settings, and by nothing else."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fastbandit.algorithms import catalogue
from fastbandit.algorithms.base import Algorithm, checked_algorithm, resolved
from fastbandit.arms.base import Arms, info_of
from fastbandit.engine.drivers import Driver, Options, driver_for, paired
from fastbandit.version import STREAM_REVISION


@dataclass(frozen=True, eq=False)
class Instance:
    """Arms, and what they are called in a study."""

    label: str
    family: str
    """Instances of one family share a plot, in which n may vary."""
    arms: Arms
    minimize: bool = False

    @cached_property
    def digest(self) -> str:
        """Changes if the law of the rewards does."""
        return _digest(self.arms)


def _digest(arms: Arms) -> str:
    digest = hashlib.sha256()
    for part in info_of(arms).identity():
        if isinstance(part, str):
            digest.update(f"{part};".encode())
        else:
            digest.update(f"{part.size};".encode())
            digest.update(np.ascontiguousarray(part, part.dtype.newbyteorder("<")).data)
    return digest.hexdigest()


@dataclass(frozen=True, eq=False)
class Cell:
    """An algorithm and an instance that have been checked against each other."""

    algorithm: Algorithm
    instance: Instance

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
        algorithm, arms = self.algorithm, self.instance.arms
        return {
            "algorithm": catalogue.name_of(algorithm),
            "parameters": catalogue.parameters_of(algorithm),
            "resolved": catalogue.parameters_of(
                resolved(algorithm, len(arms), info_of(arms).rewards)
            ),
            "revision": algorithm.revision,
            "guarantee": algorithm.guarantee,
            "k": int(algorithm.k),
            "instance": self.instance.label,
            "family": self.instance.family,
            "n": len(arms),
            "conditions": {"minimize": True} if self.instance.minimize else {},
            "stream_revision": STREAM_REVISION,
        }

    @cached_property
    def id(self) -> str:
        """Names the cell's files. It starts with a letter, so no spreadsheet sees a number."""
        settings = [self.record[key] for key in ("algorithm", "parameters", "instance")]
        settings += filter(None, [self.record["conditions"]])
        return "c" + hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:15]


def grid(algorithms: object, arms: object, minimize: bool) -> list[Cell]:
    """Pair every algorithm with every instance. Unlabelled arms are named by their digest."""
    chosen: list[Any] = list(algorithms) if isinstance(algorithms, Iterable) else [algorithms]
    for algorithm in chosen:
        checked_algorithm(algorithm)
    if isinstance(arms, Mapping):
        labelled = [(str(label), own) for label, own in arms.items()]
    else:
        labelled = [("", own) for own in (arms if isinstance(arms, Iterable) else [arms])]
    if not (chosen and labelled):
        raise ValueError("a study needs at least one algorithm and one set of arms")
    instances = []
    for label, own in labelled:
        info_of(own, simulated=True)
        name = label or f"{type(own).__name__} {_digest(own)[:8]}"
        instances.append(Instance(name, name, own, minimize))
    sizes = {len(instance.arms) for instance in instances}
    labels_say_n = all(not label or str(len(own)) in label for label, own in labelled)
    if len(sizes) == len(instances) > 1 and labels_say_n:  # Take them for one sweep of n.
        instances = [replace(instance, family="") for instance in instances]
    return [Cell(algorithm, instance) for algorithm in chosen for instance in instances]

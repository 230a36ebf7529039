"""A cell is one algorithm on one instance. It is known by its own settings, and by nothing else."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fastbandit.algorithms import catalogue
from fastbandit.algorithms.base import Algorithm
from fastbandit.arms.base import Arms
from fastbandit.engine.drivers import check_algorithm, check_arms, check_first_round, check_pairing


@dataclass(frozen=True, eq=False)
class Instance:
    """Arms, and what they are called in a study."""

    label: str
    family: str
    """Instances of one family share a plot, in which n may vary."""
    arms: Arms

    @cached_property
    def digest(self) -> str:
        """Changes if the law of the rewards does."""
        return _digest(self.arms)


def _digest(arms: Arms) -> str:
    digest = hashlib.sha256()
    for part in arms._identity():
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
            check_pairing(self.algorithm, self.instance.arms, simulated=True)
            check_first_round(self.algorithm, self.instance.arms)
        except (TypeError, ValueError) as error:
            raise type(error)(f"{self}: {error}") from None

    def __str__(self) -> str:
        return f"{self.algorithm!r} on {self.instance.label}"

    @cached_property
    def record(self) -> dict[str, Any]:
        """The cell's entry in the manifest."""
        algorithm, arms = self.algorithm, self.instance.arms
        return {
            "algorithm": catalogue.name_of(algorithm),
            "parameters": catalogue.parameters_of(algorithm),
            "resolved": catalogue.parameters_of(algorithm._resolved(len(arms), arms._scale)),
            "revision": algorithm.revision,
            "guarantee": algorithm.guarantee,
            "k": int(algorithm.k),
            "instance": self.instance.label,
            "family": self.instance.family,
            "n": len(arms),
        }

    @cached_property
    def id(self) -> str:
        """Names the cell's files. It starts with a letter, so no spreadsheet sees a number."""
        settings = [self.record[key] for key in ("algorithm", "parameters", "instance")]
        return "c" + hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:15]


def grid(algorithms: object, arms: object) -> list[Cell]:
    """Pair every algorithm with every instance. Unlabelled arms are named by their digest."""
    chosen: list[Any] = list(algorithms) if isinstance(algorithms, Iterable) else [algorithms]
    for algorithm in chosen:
        check_algorithm(algorithm)
    if isinstance(arms, Mapping):
        labelled = [(str(label), own) for label, own in arms.items()]
    else:
        labelled = [("", own) for own in (arms if isinstance(arms, Iterable) else [arms])]
    if not (chosen and labelled):
        raise ValueError("a study needs at least one algorithm and one set of arms")
    instances = []
    for label, own in labelled:
        check_arms(own, simulated=True)
        name = label or f"{type(own).__name__} {_digest(own)[:8]}"
        instances.append(Instance(name, name, own))
    sizes = {len(instance.arms) for instance in instances}
    labels_say_n = all(not label or str(len(own)) in label for label, own in labelled)
    if len(sizes) == len(instances) > 1 and labels_say_n:  # Take them for one sweep of n.
        instances = [Instance(instance.label, "", instance.arms) for instance in instances]
    return [Cell(algorithm, instance) for algorithm in chosen for instance in instances]

"""The grid of a study: a cell is one algorithm on one instance, which is a labelled set of arms."""

import hashlib
import json
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastbandit.algorithms.catalogue import defaults_of, name_of, parameters_of
from fastbandit.arms.base import Arms, info_of
from fastbandit.caching import cached_property
from fastbandit.comparison.bound import LowerBound, bound_if_any
from fastbandit.compiler.code_reading import digest_of_users_code
from fastbandit.contract.algorithm import Algorithm, indexed, k_of, resolved
from fastbandit.engine.drivers import Driver, Options, checked_inputs, driver_for
from fastbandit.protocol.limits import Limits
from fastbandit.reporting.text import settings_text

_BOUND_DELTA = 0.1  # The lower bound's T* and w* are the same for any delta.


@dataclass(frozen=True, eq=False)
class Instance:
    """A set of arms in a study, with its label and the attributes that plots can use."""

    label: str
    family: str
    """The name shared by a study's sets of arms that differ only in size or in one parameter."""
    arms: Arms
    attributes: Mapping[str, Any]
    minimize: bool = False
    label_is_generated: bool = False
    _bounds: dict[int, LowerBound | None] = field(default_factory=dict)

    @cached_property
    def digest(self) -> str:
        """A SHA-256 hash of the arms' reward distributions. The arms' names do not affect it."""
        digest = hashlib.sha256()
        for part in info_of(self.arms).identity():
            if isinstance(part, str):
                digest.update(f"{part};".encode())
            else:
                digest.update(f"{part.size};".encode())
                digest.update(np.ascontiguousarray(part, part.dtype.newbyteorder("<")).data)
        return digest.hexdigest()

    def bound(self, k: int) -> LowerBound | None:
        """The lower bound on the pulls to find exactly the best k of these arms, if known."""
        if k not in self._bounds:
            self._bounds[k] = bound_if_any(self.arms, k, 0.0, _BOUND_DELTA, self.minimize)
        return self._bounds[k]


def instances_of(arms: object, minimize: bool) -> list[Instance]:
    """Make an `Instance` of each set of arms in the list or dict that `study.run` was given."""
    if isinstance(arms, Mapping):
        labelled = [(str(label), given) for label, given in arms.items()]
    else:
        labelled = [("", given) for given in (arms if isinstance(arms, Iterable) else [arms])]
    attributes = [info_of(given, simulated=True).attributes for _, given in labelled]
    settings_by_kind = defaultdict(list)
    for (_, given), own in zip(labelled, attributes, strict=True):
        settings_by_kind[own["kind"]].append((len(given), *own.values()))
    instances = []
    for (label, given), own in zip(labelled, attributes, strict=True):
        # Arms of one kind form a sweep if each has its own n or attributes. Just two labelled sets
        # are there to be compared, and arms with names are real ones, so neither is a sweep.
        kind, alike = own["kind"], settings_by_kind[own["kind"]]
        is_sweep = len(set(alike)) == len(alike) > 1 and len(labelled) > 2 and not given.names
        name, family = label or f"{kind}, n={len(given)}", kind if is_sweep or not label else label
        instances.append(Instance(name, family, given, own, minimize, not label))
    return instances


MOST_ARMS_WITH_SHARES = 100


@dataclass(frozen=True, eq=False)
class Cell:
    """One algorithm on one instance in a study. Making a cell checks that the two fit together."""

    algorithm: Algorithm
    instance: Instance
    limits: Limits

    def __post_init__(self) -> None:
        try:
            self.driver().check_first_round()
        except (TypeError, ValueError) as error:
            raise type(error)(f"{self}: {error}") from None

    def driver(self) -> Driver:
        """The engine object that simulates this algorithm on these arms, and sizes its batches."""
        instance = self.instance
        inputs = checked_inputs(self.algorithm, instance.arms, instance.minimize, simulated=True)
        return driver_for(inputs, Options(0, self.limits))

    def __str__(self) -> str:
        settings = ", ".join(settings_text(parameters_of(self.algorithm)))
        return f"{type(self.algorithm).__name__}({settings}) on {self.instance.label}"

    @cached_property
    def record(self) -> dict[str, Any]:
        """The settings of this algorithm and these arms, as JSON values for `manifest.json`."""
        algorithm, instance, arms = self.algorithm, self.instance, self.instance.arms
        conditions = {
            "minimize": instance.minimize or None,
            "max_pulls": self.limits.pulls,
            "max_rounds": self.limits.rounds,
            "checkpoints": list(self.limits.checkpoints) or None,
        }
        code, control = digest_of_users_code(algorithm), getattr(algorithm, "control", None)
        index = getattr(indexed(algorithm, len(arms), arms.names), "control", None)
        return {
            "algorithm": name_of(algorithm),
            "parameters": parameters_of(algorithm),
            "resolved": parameters_of(resolved(algorithm, len(arms), info_of(arms).rewards)),
            "named_arms": {} if index == control else {control: index},
            "revision": algorithm.revision,
            "code": code and {"python": sys.implementation.cache_tag, "digest": code},
            "guarantee": self.driver().inputs.procedure.goal.guarantee,
            "k": k_of(algorithm),
            "instance": instance.label,
            "family": instance.family,
            "n": len(arms),
            "listed": info_of(arms).listed or None,
            "attributes": dict(instance.attributes),
            "conditions": {name: value for name, value in conditions.items() if value is not None},
            "bound": self._bound(),
        }

    def _bound(self) -> dict[str, Any] | None:
        """These arms' characteristic time T* and, if they are few, the optimal allocation w*."""
        algorithm, few = self.algorithm, len(self.instance.arms) <= MOST_ARMS_WITH_SHARES
        k, is_exact = k_of(algorithm), not getattr(algorithm, "epsilon", None)
        is_shown = is_exact and (few or hasattr(algorithm, "delta"))
        if k and is_shown and (bound := self.instance.bound(k)):
            return {"time": bound.time, "weights": bound.weights.tolist() if few else None}
        return None


class CellIds:
    """Finds a cell's id, given the records of the cells that a study has stored, by their ids."""

    def __init__(self, stored: Mapping[str, dict[str, Any]]) -> None:
        self._ids = {_key(record, record["parameters"]): id for id, record in stored.items()}
        self._field_lists: dict[str, set[frozenset[str]]] = defaultdict(set)
        for record in stored.values():
            self._field_lists[record["algorithm"]].add(frozenset(record["parameters"]))

    def id_of(self, cell: Cell) -> str:
        """The cell's stored id, even if its algorithm has gained a field. If it is new, a hash."""
        record, defaults = cell.record, defaults_of(cell.algorithm)
        for fields in sorted(self._field_lists[record["algorithm"]], key=len, reverse=True):
            gained = defaults.keys() - fields
            known = {name: it for name, it in record["parameters"].items() if name not in gained}
            if id := self._ids.get(_key(record, known)):
                return id
        # The "c" keeps a spreadsheet from seeing a number.
        return "c" + hashlib.sha256(_key(record, record["parameters"]).encode()).hexdigest()[:15]


def _key(record: dict[str, Any], parameters: dict[str, Any]) -> str:
    conditions = [record["conditions"]] if record["conditions"] else []
    settings = [record["algorithm"], parameters, record["instance"], *conditions]
    return json.dumps(settings, sort_keys=True)

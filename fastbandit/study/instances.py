"""The arms of a study. They are known by their law, and described by a label and attributes."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from fastbandit.arms.base import Arms, info_of
from fastbandit.comparison.bound import LowerBound, bound_if_any

_BOUND_DELTA = 0.1  # T* and w* are the same for any delta.


@dataclass(frozen=True, eq=False)
class Instance:
    """Arms, and what they are called in a study."""

    label: str
    family: str
    """Instances of one family can share a plot, in which n or an attribute varies."""
    arms: Arms
    attributes: Mapping[str, Any]
    minimize: bool = False
    label_is_made_up: bool = False
    _bounds: dict[tuple[int, float], LowerBound | None] = field(default_factory=dict)

    @cached_property
    def digest(self) -> str:
        """Changes if the law of the rewards does."""
        digest = hashlib.sha256()
        for part in info_of(self.arms).identity():
            if isinstance(part, str):
                digest.update(f"{part};".encode())
            else:
                digest.update(f"{part.size};".encode())
                digest.update(np.ascontiguousarray(part, part.dtype.newbyteorder("<")).data)
        return digest.hexdigest()

    def bound(self, k: int, epsilon: float) -> LowerBound | None:
        """T* and w*, if they are known for such arms."""
        if (k, epsilon) not in self._bounds:
            self._bounds[k, epsilon] = bound_if_any(
                self.arms, k, epsilon, _BOUND_DELTA, self.minimize
            )
        return self._bounds[k, epsilon]


def instances_of(arms: object, minimize: bool) -> list[Instance]:
    """The instances for a user's list of arms, or dict of them by label."""
    if isinstance(arms, Mapping):
        labelled = [(str(label), own) for label, own in arms.items()]
    else:
        labelled = [("", own) for own in (arms if isinstance(arms, Iterable) else [arms])]
    kinds: dict[str, list[Instance]] = defaultdict(list)
    instances = []
    for label, own in labelled:
        attributes = info_of(own, simulated=True).attributes
        made_up = f"{attributes['kind']}, n={len(own)}"
        instances.append(Instance(label or made_up, label, own, attributes, minimize, not label))
        kinds[attributes["kind"]].append(instances[-1])

    def with_family(instance: Instance) -> Instance:
        # Two labelled sets are rivals, and arms with names are real ones. Neither is a sweep.
        alike = kinds[instance.attributes["kind"]]
        settings = {(len(own.arms), *own.attributes.values()) for own in alike}
        is_sweep = (
            len(settings) == len(alike) > 1 and len(instances) > 2 and not instance.arms.names
        )
        return (
            replace(instance, family=instance.attributes["kind"])
            if is_sweep or instance.label_is_made_up
            else instance
        )

    return list(map(with_family, instances))

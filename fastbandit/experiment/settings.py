"""What an experiment's file stores of its settings and of its algorithm's decisions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastbandit.algorithms import catalogue
from fastbandit.contract.algorithm import Algorithm, checked_algorithm
from fastbandit.contract.certificates import CERTIFICATES, Certificate
from fastbandit.contract.questions import BestK, Line, Question
from fastbandit.experiment.store import Record, Store
from fastbandit.kernels.runtime.types import Array, Counts, Flags, Floats
from fastbandit.kernels.statistics.totals import Totals
from fastbandit.statistics.rewards import RewardModel, arguments_of, reward_model


class Settings(NamedTuple):
    """The checked arguments of `Experiment.create`, as they are stored in the experiment's file."""

    algorithm: dict[str, Any]
    """The name, the parameters and the revision of the experiment's algorithm."""
    n: int
    rewards: RewardModel
    seed: int
    earlier: Totals | None
    """Each arm's pulls and sum of rewards from before the experiment, or None."""
    token: str
    """A random id, written in the experiment's CSV sheets so that no other accepts them."""
    created_by: str
    item_labels: Sequence[str | int] | None = None
    """The labels of the shared items, or None if there are no items or they are only numbered."""
    totals_since_start: bool = False
    """Whether files of cumulative counts always leave out the data from before the experiment."""

    def to_json(self) -> dict[str, Any]:
        """Return the experiment's settings as a dict of JSON values, for its file."""
        earlier = self.earlier and [column.tolist() for column in self.earlier]
        return self._asdict() | {"rewards": arguments_of(self.rewards), "earlier": earlier}

    @staticmethod
    def from_json(stored: dict[str, Any]) -> "Settings":
        """Return the `Settings` for the dict of JSON values that an experiment's file stores."""
        earlier = stored["earlier"] and Totals(*np.array(stored["earlier"], dtype=np.float64))
        rewards = reward_model(stored["n"], **stored["rewards"])
        return Settings(**stored)._replace(rewards=rewards, earlier=earlier)

    def built_in_or(self, given: Algorithm | None) -> Algorithm | None:
        """Build the built-in algorithm that these settings name, or else return `given`."""
        name, parameters = self.algorithm["name"], self.algorithm["parameters"]
        return catalogue.build(name, parameters) if name in catalogue.CATALOGUE else given

    def check_algorithm(self, given: object, file: str) -> None:
        """Raise ValueError if an algorithm's name or parameters differ from the stored ones.

        A field that the user has since added to their algorithm is accepted if it has its default.
        """
        algorithm, stored = checked_algorithm(given), dict(self.algorithm)
        stored["parameters"] = catalogue.defaults_of(algorithm) | stored["parameters"]
        parameters = catalogue.parameters_of(algorithm)
        if stored["name"] in catalogue.CATALOGUE:  # Unset parameters take their stored values.
            unset = [name for name, value in parameters.items() if value is None]
            parameters |= {name: stored["parameters"].get(name) for name in unset}
        for key, value in {"name": catalogue.name_of(algorithm), "parameters": parameters}.items():
            if stored[key] != value:
                raise ValueError(
                    f"{file} was made with the algorithm's {key} {stored[key]!r}, not {value!r}"
                )


def described(algorithm: Algorithm) -> dict[str, Any]:
    """Return an algorithm's name, parameters and revision, as an experiment's file stores them."""
    name, parameters = catalogue.name_of(algorithm), catalogue.parameters_of(algorithm)
    return {"name": name, "parameters": parameters, "revision": algorithm.revision}


class AlgorithmSpec(NamedTuple):
    """What an experiment stores of its algorithm: its goal, its guarantee and the pulls allowed."""

    k: int
    epsilon: float
    delta: float | None
    guarantee: str
    opaque: bool
    """Whether the algorithm is a user's code, which does not report the arms it has ruled out."""
    takes_any_pulls: bool
    """Whether the algorithm accepts any numbers of pulls, and not only those that it requested."""
    certificate: Certificate
    line: Line | None = None
    """The threshold or control arm that arms must beat, or None if the best k are sought."""

    @property
    def question(self) -> Question:
        """The algorithm's goal: the arms above a threshold or a control, or else the best k."""
        return self.line or BestK(self.k, self.epsilon)


class Decision(NamedTuple):
    """An algorithm's best arms after the closed rounds, and its request for the open round."""

    spec: AlgorithmSpec
    status: str | None
    """The `Status` with which the algorithm ended, or None while it is still running."""
    arms: Counts
    pulls: Counts
    best: Counts
    """The indices of the best k arms so far, or an empty array if they are not known."""
    estimates: Floats
    in_play: Flags
    beaten: Floats | None = None
    """For each arm, the fraction gathered so far of the evidence needed to rule it out."""
    places: Counts | None = None
    """The positions of the shared items that the open round requests, or None without items."""

    def store(self, store: Store) -> None:
        """Append this decision of the algorithm to the experiment's file, as a record."""
        arrays = {name: value for name, value in self._asdict().items() if hasattr(value, "dtype")}
        arrays["in_play"] = np.packbits(self.in_play)
        line = self.spec.line and self.spec.line._asdict()
        spec = self.spec._asdict() | {"certificate": self.spec.certificate.name, "line": line}
        store.add_record("decision", arrays, spec=spec, status=self.status)

    @staticmethod
    def of(record: Record, n: int) -> "Decision":
        """Return the `Decision` that a stored record holds, for an experiment with `n` arms."""
        arrays: dict[str, Array] = {
            name: array.astype(np.int64 if array.dtype.kind == "i" else array.dtype)
            for name, array in record.arrays.items()
        }
        arrays["in_play"] = np.unpackbits(arrays["in_play"], count=n).astype(bool)
        spec = record.about["spec"]
        line = spec["line"] and Line(**spec["line"])
        spec = spec | {"certificate": CERTIFICATES[spec["certificate"]], "line": line}
        return Decision(AlgorithmSpec(**spec), record.about["status"], **arrays)

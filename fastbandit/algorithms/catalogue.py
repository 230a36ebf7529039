"""The built-in algorithms, by the names that commands and files use."""

import dataclasses
import inspect
from collections.abc import Iterable, Mapping
from typing import Any

from fastbandit import checks
from fastbandit.algorithms.by_pull.kl_lucb import KLLUCB
from fastbandit.algorithms.by_pull.kl_racing import KLRacing
from fastbandit.algorithms.by_pull.lil_ucb import FirstLilUCB, LilUCB
from fastbandit.algorithms.by_pull.lucb import LUCB
from fastbandit.algorithms.by_pull.top_two import TopTwo
from fastbandit.algorithms.by_pull.track_and_stop import TrackAndStop
from fastbandit.algorithms.by_pull.ucb_e import UCBE
from fastbandit.algorithms.elimination.delta_elimination import DeltaElimination
from fastbandit.algorithms.elimination.exact_elimination import ExactElimination
from fastbandit.algorithms.elimination.exponential_gap import ExponentialGap
from fastbandit.algorithms.elimination.round_limited_elimination import RoundLimitedElimination
from fastbandit.algorithms.fixed_budget.sequential_halving import SequentialHalving
from fastbandit.algorithms.fixed_budget.successive_rejects import SuccessiveRejects
from fastbandit.algorithms.fixed_budget.uniform_allocation import UniformAllocation
from fastbandit.algorithms.halving.aggressive_elimination import AggressiveElimination
from fastbandit.algorithms.halving.me_as import MEAS
from fastbandit.algorithms.halving.median_elimination import MedianElimination
from fastbandit.algorithms.halving.pac_halving import PACHalving
from fastbandit.algorithms.racing.anytime_racing import AnytimeRacing
from fastbandit.algorithms.racing.racing import Racing
from fastbandit.contract.algorithm import ADDED_LATER, Algorithm

CATALOGUE: dict[str, type[Any]] = {
    "racing": Racing,
    "anytime-racing": AnytimeRacing,
    "delta-elimination": DeltaElimination,
    "round-limited-elimination": RoundLimitedElimination,
    "exact-elimination": ExactElimination,
    "exponential-gap": ExponentialGap,
    "sequential-halving": SequentialHalving,
    "median-elimination": MedianElimination,
    "me-as": MEAS,
    "pac-halving": PACHalving,
    "aggressive-elimination": AggressiveElimination,
    "lil-ucb": LilUCB,
    "lucb": LUCB,
    "track-and-stop": TrackAndStop,
    "top-two": TopTwo,
    "kl-lucb": KLLUCB,
    "kl-racing": KLRacing,
    "ucb-e": UCBE,
    "successive-rejects": SuccessiveRejects,
    "uniform-allocation": UniformAllocation,
}

EARLIER_REVISIONS: dict[tuple[str, int], type[Any]] = {("lil-ucb", 1): FirstLilUCB}
"""The classes that play what an algorithm did before its behaviour changed, for stored work."""

PARAMETERS = sorted({f.name for kind in CATALOGUE.values() for f in dataclasses.fields(kind)})
_NAMES = {kind: name for name, kind in CATALOGUE.items()}


def build(name: str, parameters: Mapping[str, Any], revision: int | None = None) -> Algorithm:
    """Make the algorithm called `name`. One that finds a single arm accepts k = 1."""
    kind = CATALOGUE[checks.known("algorithm", name, CATALOGUE)]
    return build_from(EARLIER_REVISIONS.get((name, revision or 0), kind), name, parameters)


def build_from(kind: type[Any], name: str, parameters: Mapping[str, Any]) -> Algorithm:
    """Make an algorithm of any class, with a clear message for a wrong or missing parameter."""
    fields, given = inspect.signature(kind).parameters, dict(parameters)
    own_k = getattr(kind, "k", 1) if isinstance(getattr(kind, "k", 1), int) else 1
    if "k" not in fields and given.pop("k", own_k) != own_k:
        finds = "one arm" if own_k == 1 else f"{own_k} arms"
        raise ValueError(f"{name} finds {finds}, so k must be {own_k}, got {parameters['k']!r}")
    for parameter in given:
        checks.known(f"parameter of {name}", parameter, fields)
    missing = [
        parameter
        for parameter, field in fields.items()
        if field.default is field.empty and parameter not in given
    ]
    if missing:
        raise ValueError(f"{name} needs {' and '.join(missing)}")
    algorithm: Algorithm = kind(**given)
    return algorithm


def name_of(algorithm: Algorithm) -> str:
    """A built-in algorithm's name, or the class name of a user's own."""
    earlier = (name for (name, _), kind in EARLIER_REVISIONS.items() if kind is type(algorithm))
    return _NAMES.get(type(algorithm)) or next(earlier, type(algorithm).__name__)


def parameters_of(algorithm: Algorithm) -> dict[str, Any]:
    """An algorithm's settings as JSON values, for storing and for telling algorithms apart.

    One that was added later is left out while it has the value that means the old behaviour.
    """
    if dataclasses.is_dataclass(algorithm):
        names = [
            field.name
            for field in dataclasses.fields(algorithm)
            if field.compare
            and not (field.metadata.get(ADDED_LATER) and _is_default(algorithm, field))
        ]
    else:
        names = [name for name in vars(algorithm) if not name.startswith("_")]
    return {
        name: _plain(f"{name_of(algorithm)}.{name}", getattr(algorithm, name)) for name in names
    }


def left_out_parameters(name: str) -> dict[str, Any]:
    """What `parameters_of` leaves out for a built-in algorithm, with the values that this means."""
    fields = dataclasses.fields(CATALOGUE[name]) if name in CATALOGUE else ()
    return {field.name: field.default for field in fields if field.metadata.get(ADDED_LATER)}


def as_stored_beside(algorithm: Algorithm, stored: Mapping[str, Any]) -> dict[str, Any]:
    """`parameters_of`, for comparing with `stored` ones, which may predate some of the fields.

    Users' algorithms gain fields too, so any that is not stored is left out while at its default.
    """
    fields: Iterable[dataclasses.Field[Any]] = (
        dataclasses.fields(algorithm) if dataclasses.is_dataclass(algorithm) else ()
    )
    newer = {f.name for f in fields if f.name not in stored and _is_default(algorithm, f)}
    return {name: value for name, value in parameters_of(algorithm).items() if name not in newer}


def _is_default(algorithm: object, field: dataclasses.Field[Any]) -> bool:
    return repr(getattr(algorithm, field.name)) == repr(field.default)


def _plain(name: str, value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy's arrays and scalars
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(name, item) for item in value]
    if isinstance(value, dict):
        return {str(key): _plain(name, item) for key, item in value.items()}
    if isinstance(value, Algorithm):
        return {"name": name_of(value), **parameters_of(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    raise TypeError(
        f"{name} cannot be stored: use numbers, strings and lists of them, got {value!r:.80}"
    )

"""Algorithms as commands and files know them: by a name and parameters, with some traits."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any, NamedTuple

from fastbandit import checks
from fastbandit.algorithms.by_pull.eb_tc import EBTC
from fastbandit.algorithms.by_pull.kl_lucb import KLLUCB
from fastbandit.algorithms.by_pull.kl_racing import KLRacing
from fastbandit.algorithms.by_pull.lil_ucb import LilUCB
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
from fastbandit.algorithms.halving.median_elimination import MedianElimination, PACHalving
from fastbandit.algorithms.racing.anytime.algorithm import AnytimeRacing
from fastbandit.algorithms.racing.batch_racing import BatchRacing
from fastbandit.algorithms.racing.pairwise.algorithm import PairwiseRacing
from fastbandit.algorithms.racing.staged.algorithm import Racing
from fastbandit.algorithms.thresholding.algorithm import Thresholding
from fastbandit.contract.algorithm import Algorithm, may_be_exact
from fastbandit.contract.questions import LINE_FIELDS

QUESTIONS = (
    "Which arms are within epsilon of the best, in few rounds?",
    "Which are exactly the best, in few rounds?",
    "Which are the best, if I can decide after every pull?",
    "Which arms beat a number, or a control?",
    "What is the best that a budget buys?",
)
_USUAL_ROUNDS = 2  # For an algorithm that needs a limit, where the question has none.


class Traits(NamedTuple):
    """An algorithm's class, and what commands, `compare` and the leaderboard must know about it."""

    kind: type[Any]
    by_pull: bool = False
    """Whether the algorithm decides after every pull or two, and so takes very many rounds."""
    round_for_each_arm: bool = False
    plans_as_it_goes: bool = False
    """Whether the algorithm takes about ten rounds, and accepts no limit on them."""
    variants: Mapping[str, Mapping[str, Any]] = {"": {}}
    """The sets of parameters that the leaderboard ranks separately, by name, the default first."""
    from_the_paper: bool = False
    """Whether the algorithm is one of the three of Jin, Shi, Xiao and Chen (2019)."""

    @property
    def question(self) -> str:
        """The heading in `QUESTIONS` under which `--help` lists the algorithm."""
        fields = inspect.signature(self.kind).parameters
        near_best, exact, by_pull, line, budget = QUESTIONS
        if fields.keys() & {*LINE_FIELDS}:
            return line
        if "delta" not in fields:
            return budget
        return by_pull if self.by_pull else near_best if "epsilon" in fields else exact

    def settings_for(self, question: Mapping[str, Any]) -> dict[str, Any] | None:
        """The algorithm's parameters for a task, or None if it cannot do that kind of task.

        `question` has k, and either delta and epsilon or a budget. It may add limits or a
        threshold.
        """
        fields = inspect.signature(self.kind).parameters
        needed = {"k"} if question["k"] > 1 else set()
        needed |= {name for name in ("epsilon", "delta", "budget") if question.get(name)}
        line = {name for name in LINE_FIELDS if question.get(name) is not None}
        if "k" not in fields and not line and fields.keys() & {*LINE_FIELDS}:
            return None
        needed |= line
        is_exact = question.get("epsilon") == 0
        needs_epsilon = "epsilon" in fields and not may_be_exact(self.kind)
        if not needed <= fields.keys() or (is_exact and needs_epsilon):
            return None
        settings = {name: value for name, value in question.items() if name in fields}
        if "rounds" in fields and fields["rounds"].default is inspect.Parameter.empty:
            settings["rounds"] = settings.get("rounds") or _USUAL_ROUNDS
        return settings

    def lacks(self, settings: Mapping[str, Any]) -> list[str]:
        """The names of the algorithm's required parameters that are missing from `settings`."""
        fields = inspect.signature(self.kind).parameters.values()
        return [it.name for it in fields if it.default is it.empty and it.name not in settings]


_HEURISTIC = {"threshold": "heuristic"}
_THRESHOLDS = {"": {}, "heuristic": _HEURISTIC}
_ROUND_LIMITS = {"": {}, "2 rounds": {"rounds": 2}, "4 rounds": {"rounds": 4}}
_LEADERS = {name: {"leader": name} for name in ("empirical", "thompson", "ucb")}
_LEADERS |= {f"{name}, heuristic": leader | _HEURISTIC for name, leader in _LEADERS.items()}

# Those that are often seen together come first, as plots give them the most distinct colours.
CATALOGUE = {
    "track-and-stop": Traits(TrackAndStop, by_pull=True, variants=_THRESHOLDS),
    "top-two": Traits(TopTwo, by_pull=True, variants=_LEADERS),
    "kl-lucb": Traits(KLLUCB, by_pull=True, variants=_THRESHOLDS),
    "kl-racing": Traits(KLRacing, by_pull=True, variants=_THRESHOLDS),
    "racing": Traits(Racing, variants=_ROUND_LIMITS),
    "anytime-racing": Traits(AnytimeRacing, plans_as_it_goes=True),
    "pairwise-racing": Traits(PairwiseRacing, plans_as_it_goes=True),
    "delta-elimination": Traits(DeltaElimination, from_the_paper=True),
    "round-limited-elimination": Traits(RoundLimitedElimination, from_the_paper=True),
    "median-elimination": Traits(MedianElimination),
    "exact-elimination": Traits(ExactElimination, from_the_paper=True),
    "exponential-gap": Traits(ExponentialGap),
    "sequential-halving": Traits(SequentialHalving, variants={"": {}, "pooled": {"pooled": True}}),
    "me-as": Traits(MEAS),
    "pac-halving": Traits(PACHalving),
    "aggressive-elimination": Traits(AggressiveElimination),
    "lil-ucb": Traits(LilUCB, by_pull=True, variants={"": {}, "heuristic": {"heuristic": True}}),
    "lucb": Traits(LUCB, by_pull=True),
    "ucb-e": Traits(UCBE, by_pull=True),
    "successive-rejects": Traits(SuccessiveRejects, round_for_each_arm=True),
    "uniform-allocation": Traits(UniformAllocation),
    "eb-tc": Traits(EBTC, by_pull=True, variants=_THRESHOLDS),
    "batch-racing": Traits(BatchRacing),
    "thresholding": Traits(Thresholding),
}

_NAMES = {traits.kind: name for name, traits in CATALOGUE.items()}
PARAMETERS = sorted({field.name for kind in _NAMES for field in dataclasses.fields(kind)})


def build(name: str, parameters: Mapping[str, Any]) -> Algorithm:
    """Make the built-in algorithm called `name`. One without a field k still accepts k = 1."""
    return build_from(CATALOGUE[checks.known("algorithm", name, CATALOGUE)].kind, name, parameters)


def build_from(kind: type[Any], name: str, parameters: Mapping[str, Any]) -> Algorithm:
    """Make an algorithm of any class, with a clear message for a wrong or missing parameter."""
    fields, given = inspect.signature(kind).parameters, dict(parameters)
    fixed_k = getattr(kind, "k", 1) if isinstance(getattr(kind, "k", 1), int) else 1
    if "k" not in fields and given.pop("k", fixed_k) != fixed_k:
        finds = "one arm" if fixed_k == 1 else f"{fixed_k} arms"
        raise ValueError(f"{name} finds {finds}, so k must be {fixed_k}, got {parameters['k']!r}")
    for parameter in given:
        checks.known(f"parameter of {name}", parameter, fields)
    if missing := Traits(kind).lacks(given):
        raise ValueError(f"{name} needs {' and '.join(missing)}")
    algorithm: Algorithm = kind(**given)
    return algorithm


def name_of(algorithm: Algorithm) -> str:
    """A built-in algorithm's name in commands and files, or the class name of a user's own."""
    return _NAMES.get(type(algorithm), type(algorithm).__name__)


def variant_of(name: str, parameters: Mapping[str, Any]) -> str:
    """An algorithm's name with that of the variant that its parameters fit, if there is one."""
    variants = CATALOGUE[name].variants if name in CATALOGUE else {}
    fitting = [label for label, set_ in variants.items() if set_.items() <= parameters.items()]
    return ", ".join(filter(None, [name, *fitting[-1:]]))


def parameters_of(algorithm: Algorithm) -> dict[str, Any]:
    """An algorithm's fields as JSON values, by name. Raises TypeError if one cannot be stored."""
    if dataclasses.is_dataclass(algorithm):
        names = [field.name for field in dataclasses.fields(algorithm) if field.compare]
    else:
        names = [name for name in vars(algorithm) if not name.startswith("_")]
    return {
        name: _plain(f"{name_of(algorithm)}.{name}", getattr(algorithm, name)) for name in names
    }


def defaults_of(algorithm: Algorithm) -> dict[str, Any]:
    """The fields of an algorithm that still have their default values, as JSON values by name."""
    fields: Any = dataclasses.fields(algorithm) if dataclasses.is_dataclass(algorithm) else ()
    unchanged = {it.name for it in fields if repr(getattr(algorithm, it.name)) == repr(it.default)}
    return {name: value for name, value in parameters_of(algorithm).items() if name in unchanged}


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

"""`Algorithm`, the base class of all algorithms, and the functions by which the engine uses one."""

import copy
import dataclasses
import inspect
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, get_args, get_origin

import numpy as np

from fastbandit import checks
from fastbandit.compiler.code_reading import UserCode, users_function
from fastbandit.contract import guarantees
from fastbandit.contract.guarantees import NO_GUARANTEE
from fastbandit.contract.play.in_python import Trial, play_trials
from fastbandit.contract.procedures import Batch, Goal, LoopProcedure, Procedure, RoundProcedure
from fastbandit.contract.questions import BestK, Line, Question, has_a_line
from fastbandit.kernels.runtime.compiler import JIT_DISABLED, load_module
from fastbandit.protocol.items import ENDLESS
from fastbandit.protocol.rounds import Play
from fastbandit.protocol.sets import Scores
from fastbandit.statistics.rewards import RewardModel

_MOST_COMPILED_TRIALS, _MOST_TRIALS_IN_PYTHON = 1 << 13, 1 << 7  # In one batch.
_LARGEST = {"k": checks.MOST_ARMS, "rounds": checks.MOST_PLANNED_ROUNDS}
_MAY_BE_OVERRIDDEN = {"compiled", "revision", "_abc_impl"}


class Algorithm:
    """The base class of all algorithms. To add your own, subclass it and write `play`.

    A subclass needs an attribute `k`, the number of arms to choose. To choose all arms that pass a
    threshold instead, it needs an attribute `above`, `control` or `within`. It may also define:

    - `epsilon`: the largest regret that `Trials.correct` counts as correct.
    - `guarantee`: a sentence that says what is proved of the answer. A further subclass inherits
      it only if that overrides nothing but the defaults of fields.
    - `revision`: an integer to increase when the algorithm's behaviour changes, so that stored
      studies and experiments are not continued by a different algorithm.

    >>> from dataclasses import dataclass
    >>> import fastbandit as fb
    >>> @dataclass(frozen=True, kw_only=True)
    ... class OneSweep(fb.Algorithm):
    ...     k: int
    ...     pulls: int
    ...
    ...     def play(self, n, rng):
    ...         sums = yield fb.Request(np.arange(n), self.pulls)
    ...         return fb.top_k(sums, self.k, rng=rng)
    >>> fb.run(OneSweep(k=1, pulls=500), fb.Bernoulli([0.2, 0.8, 0.5]), rng=0).selected.tolist()
    [1]
    """

    if TYPE_CHECKING:  # At run time, a dataclass would take this for its field's default.

        @property
        def k(self) -> int:
            """How many arms to choose."""

    revision: ClassVar[int] = 1

    compiled: ClassVar[bool] = False
    """Whether to compile `play` with numba in simulations. On real arms it runs in Python."""

    _promises_each_rank: ClassVar[bool] = True
    """If false, the guarantee is only that no chosen mean is over epsilon below the k-th best."""
    _takes_shared_items: ClassVar[bool] = False
    _needs_scale: ClassVar[bool] = True

    def __init_subclass__(cls, **options: Any) -> None:
        """Drop the inherited guarantee if a subclass overrides a method, as its proof may fail."""
        super().__init_subclass__(**options)
        depth = next(at for at, base in enumerate(cls.__mro__) if "guarantee" in vars(base))
        promising = cls.__mro__[depth]
        older = [base for base in cls.__mro__ if issubclass(promising, base) or is_built_in(base)]
        fields = {name for base in older for name in vars(base).get("__dataclass_fields__", ())}
        members = {name for base in older if base is not object for name in _names_in(base)}
        for base in cls.__mro__[:depth]:
            if base not in older and _names_in(base) & (members - fields - _MAY_BE_OVERRIDDEN):
                cls.guarantee = NO_GUARANTEE  # type: ignore[method-assign, assignment]

    @property
    def guarantee(self) -> str:
        """A sentence that says what is proved of a finished run's answer, or "none"."""
        return NO_GUARANTEE

    def play(self, n: int, rng: np.random.Generator) -> Trial:
        """Run one trial, as a generator. Override this to write your own algorithm.

        Args:
            n: The number of arms.
            rng: The trial's random generator, from which every random choice must come.

        Yields:
            A `Request` for each round. The `yield` gives the requested arms' reward sums, in order.

        Returns:
            The indices of the chosen arms.

        Raises:
            NotImplementedError: Unless overridden. Most built-in algorithms do not use `play`.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define play(self, n, rng)")

    def _prepared(self, n: int, rewards: RewardModel, compiled: bool) -> Procedure:
        if rewards.items is not None and not self._takes_shared_items:
            raise ValueError(
                f"{type(self).__name__} needs independent pulls, but these arms share their items. "
                "Use PairwiseRacing, Racing or, for a fixed budget, SequentialHalving, "
                "SuccessiveRejects or UniformAllocation"
            )
        self._check_against(n, rewards)
        promise = self.guarantee + ("" if self.guarantee == NO_GUARANTEE else rewards.proviso)
        question: Question
        if self._asks_for_a_line:
            question = Line.asked_by(self, self._tolerance, n)
        else:
            question = BestK(int(self.k), self._tolerance, self._promises_each_rank)
        on_items = rewards.items is not None
        goal = Goal(n, question, promise, needs_scale=self._needs_scale, on_items=on_items)
        procedure = self._procedure(goal, compiled)
        return procedure if goal.any_size or goal.k < n else RoundProcedure(goal, _choose_everyone)

    @property
    def _asks_for_a_line(self) -> bool:
        return not hasattr(self, "k") and has_a_line(self)

    def _procedure(self, goal: Goal, compiled: bool) -> Procedure:
        """The generator or loop that runs this algorithm. `compiled`: numba can draw rewards."""
        name, goal = type(self).__name__, goal._replace(needs_scale=False)  # `play` gets no sds.
        method = users_function(getattr(self.play, "__func__", None))
        if compiled and self.compiled is True and not JIT_DISABLED:
            if method is None or not inspect.isgeneratorfunction(method):
                raise TypeError(
                    f"{name}.play must yield a Request for each round, but has no yield"
                )
            # This import takes half a second, so it is put off until it is needed.
            module = load_module("fastbandit.contract.play.compiled")
            loop = module.CompiledPlay(UserCode(name, self, {"play": method}))
            return LoopProcedure(
                goal, loop, _MOST_COMPILED_TRIALS, pull_by_pull=None, side_by_side=False
            )
        play = partial(play_trials, self.play, name, goal)
        return RoundProcedure(goal, play, opaque=True, most_trials=_MOST_TRIALS_IN_PYTHON)

    @property
    def _tolerance(self) -> float:
        """The algorithm's epsilon: how far a chosen mean may fall short and count as correct."""
        return getattr(self, "epsilon", None) or 0.0

    def _check_against(self, n: int, rewards: RewardModel) -> None:
        """Raise if the algorithm's parameters, such as k, do not suit n arms with such rewards."""
        if not self._asks_for_a_line:
            if not hasattr(self, "k"):
                raise TypeError(
                    f"{type(self).__name__} needs an attribute k: how many arms it chooses. For an "
                    "answer of any size, it needs one called above, control or within"
                )
            if not isinstance(self.k, int | np.integer):
                raise TypeError(f"k must be an integer from 1 to {n:,}, got {self.k!r}")
            checks.whole("k", self.k, 1, n)
        if self._tolerance:
            rewards.check_difference("epsilon", self._tolerance)

    def _resolved(self, n: int, rewards: RewardModel) -> Self:  # noqa: ARG002
        """This algorithm with its defaults made explicit, so a later release cannot change them."""
        return self

    def _most_pulls(self, n: int, rewards: RewardModel, has_earlier_data: bool) -> int | None:  # noqa: ARG002
        """An upper bound on the pulls of any run of this algorithm, or None if there is none."""
        cells = None if rewards.items in {None, ENDLESS} else n * int(rewards.items or 0)
        return 0 if not self._asks_for_a_line and self.k == n else cells

    def _store(self, **checked: object) -> None:
        """Set fields of a frozen dataclass to their validated values, in `__post_init__`."""
        for name, value in checked.items():
            object.__setattr__(self, name, value)


def is_built_in(kind: type) -> bool:
    """Whether a class is defined in fastbandit, and not by a user."""
    return kind.__module__.startswith("fastbandit.")


def _names_in(kind: type) -> set[str]:
    names = {*vars(kind), *inspect.get_annotations(kind)}
    return {name for name in names if name == "__post_init__" or not name.startswith("__")}


def _choose_everyone(batch: Batch) -> Play[Scores]:
    yield from ()
    return batch.everyone.unscored(batch.streams)


class BuiltIn(Algorithm):
    """Base of built-in algorithms. It checks the fields k and rounds, and every flag and choice."""

    def __post_init__(self) -> None:
        kind = next(filter(is_built_in, type(self).__mro__))  # A user's own fields are left alone.
        for field in dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ():
            name, value = field.name, getattr(self, field.name)
            if name in _LARGEST and not (value is None and field.default is None):
                self._store(**{name: checks.whole(name, value, 1, _LARGEST[name])})
            elif field.type is bool:
                self._store(**{name: checks.flag(name, value)})
            elif get_origin(field.type) is Literal:
                checks.known(name, value, get_args(field.type))


class FixedConfidence(BuiltIn):
    """Base of built-in algorithms that err with probability ≤ delta. It validates their fields."""

    if TYPE_CHECKING:
        delta: float

    _may_be_exact: ClassVar[bool] = False
    """Whether the algorithm accepts epsilon = 0, which asks for exactly the best arms."""
    _delta_below_a_quarter: ClassVar[bool] = False
    """Whether delta must be below 1/4, as the proofs of Jin et al. (2019) require."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if "epsilon" in (given := vars(self)):
            ends = "[)" if self._may_be_exact else "()"
            self._store(epsilon=checks.real("epsilon", given["epsilon"], 0, ends=ends))
        self._store(delta=guarantees.checked_delta(self.delta, self._delta_below_a_quarter))

    @property
    def guarantee(self) -> str:
        """A sentence that says what is proved of a finished run's answer, or "none"."""
        if (proviso := self._proviso()) is None:
            return NO_GUARANTEE
        if self._promises_each_rank:
            return guarantees.by_rank(self.k, self._tolerance, self.delta, proviso)
        return guarantees.near_the_kth(self.k, self._tolerance, self.delta)

    def _proviso(self) -> str | None:
        """The guarantee's extra assumption ("" if none), or None if nothing is proved."""
        return ""


class RoundAlgorithm(BuiltIn):
    """Base of built-in algorithms that advance a batch of trials together, round by round."""

    _needs_scale: ClassVar[bool] = False

    def _play_batch(self, batch: Batch) -> Play[Scores]:
        """Yield a request for each round, then return each trial's k chosen arms and means."""
        raise NotImplementedError

    def _procedure(self, goal: Goal, compiled: bool) -> Procedure:  # noqa: ARG002
        return RoundProcedure(goal, self._play_batch)


def checked_algorithm(algorithm: object) -> Algorithm:
    """Return `algorithm`, or raise a TypeError if it is not an instance of `Algorithm`."""
    if not isinstance(algorithm, Algorithm):
        raise TypeError(
            "algorithm must be an instance such as DeltaElimination(epsilon=0.05, delta=0.1), "
            f"got {algorithm!r:.80}"
        )
    return algorithm


# The rest of the library reaches an algorithm's private members through the functions below. Users
# subclass Algorithm, so a public method on it could clash with one of their fields.


def prepared(algorithm: object, n: int, rewards: RewardModel, compiled: bool = False) -> Procedure:
    """Validate an algorithm for n arms, and return the generator or compiled loop that runs it."""
    return checked_algorithm(algorithm)._prepared(n, rewards, compiled)  # noqa: SLF001


def asks_for_a_line(algorithm: Algorithm) -> bool:
    """Whether an algorithm chooses all arms that pass a threshold, and not a fixed number k."""
    return algorithm._asks_for_a_line  # noqa: SLF001


def k_of(algorithm: Algorithm) -> int | None:
    """How many arms an algorithm chooses, or None if it chooses all that pass a threshold."""
    return None if asks_for_a_line(algorithm) else int(algorithm.k)


def indexed(algorithm: object, n: int, names: tuple[str, ...] | None) -> Algorithm:
    """Return the algorithm with its control arm, if that is given by name, replaced by an index."""
    checked = checked_algorithm(algorithm)
    control: Any = getattr(checked, "control", None)
    if asks_for_a_line(checked) and control is not None:
        checked = copy.copy(checked)
        object.__setattr__(checked, "control", checks.one_arm("control", control, n, names))
    return checked


def resolved(algorithm: Algorithm, n: int, rewards: RewardModel) -> Algorithm:
    """The algorithm with its defaults made explicit, so that a later release cannot change them."""
    return algorithm._resolved(n, rewards)  # noqa: SLF001


def most_pulls(
    algorithm: Algorithm, n: int, rewards: RewardModel, has_earlier_data: bool = False
) -> int | None:
    """An upper bound on the pulls of any run of an algorithm on n arms, or None if it has none."""
    return algorithm._most_pulls(n, rewards, has_earlier_data)  # noqa: SLF001


def takes_items(kind: type[Algorithm]) -> bool:
    """Whether an algorithm class supports arms that are all scored on the same items."""
    return kind._takes_shared_items  # noqa: SLF001


def may_be_exact(kind: type[Algorithm]) -> bool:
    """Whether an algorithm class accepts epsilon = 0, which asks for exactly the best arms."""
    epsilon = inspect.signature(kind).parameters.get("epsilon")
    return getattr(kind, "_may_be_exact", False) or (epsilon is not None and epsilon.default == 0)

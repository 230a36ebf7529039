"""Simulated arms with known means, whose rewards come from a user's function."""

import ctypes
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fastbandit import checks
from fastbandit.arms.known import KnownArms
from fastbandit.arms.simulated import SimulatedSource
from fastbandit.arms.simulator_checks import check_simulator
from fastbandit.arms.source import Resources, Source
from fastbandit.compiler.code_reading import UserCode, digest_of, users_function
from fastbandit.kernels.runtime.compiler import JIT_DISABLED, load_module
from fastbandit.kernels.runtime.types import Array, Counts, Floats, Words
from fastbandit.kernels.sampling.laws import SIMULATOR, Law
from fastbandit.protocol.rounds import Sweep
from fastbandit.protocol.sets import ArmSets
from fastbandit.protocol.streams import trial_streams
from fastbandit.statistics.rewards import LARGEST_REWARD, Bounded, declared_rewards

Draw: TypeAlias = Callable[[np.random.Generator, int, float], float]
Total: TypeAlias = Callable[[np.random.Generator, int, float, int], float]

ROUNDING = 1e-12
"""The relative amount by which a reward may exceed its declared bounds, to allow for rounding."""

_ARMS_TO_PROBE = 8


class Simulator(KnownArms):
    """Simulated arms with known means, whose rewards your own function draws.

    At the first run, sample rewards are tested against `means`, and `total` against `draw`. A
    disagreement raises a ValueError. A correct simulator fails with a probability below 10^-9.

    Args:
        means: (n,) the true mean reward of each arm, by which answers are graded. The keys of a
            dict, or the labels of a pandas Series, serve as names.
        draw: `draw(rng, arm, mean)` returns one reward, and takes every random choice from `rng`.
        total: `total(rng, arm, mean, pulls)` returns the sum of `pulls` rewards. Give it if
            that is quicker than drawing each.
        bounds: The least and the greatest reward. A reward outside them is an error.
        sd: In place of `bounds`: the standard deviation of one pull, or an upper bound on it, as
            one number or one for each arm. Guarantees then assume sub-Gaussian rewards.
        names: A distinct name for each arm.
        compiled: Whether to compile the functions. If not, they may be any Python.

    Raises:
        ValueError: If neither `bounds` nor `sd` is given, or a mean is outside `bounds`.
        TypeError: If `draw` or `total` is not a function.

    >>> import fastbandit as fb
    >>> waits = Simulator([3.0, 2.0, 4.0], lambda rng, arm, mean: rng.exponential(mean), sd=4)
    >>> fb.run(fb.SequentialHalving(budget=900), waits, minimize=True, rng=0).selected.tolist()
    [1]
    """

    _compiled: ClassVar[bool] = True

    def __init__(
        self,
        means: ArrayLike | Mapping[Any, float],
        draw: Draw,
        *,
        total: Total | None = None,
        bounds: tuple[float, float] | None = None,
        sd: ArrayLike | None = None,
        names: Iterable[object] | None = None,
        compiled: bool = True,
    ) -> None:
        given = self._take_means(means, names, -LARGEST_REWARD, LARGEST_REWARD)
        sd = checks.in_order_of(self._names, "sd", sd)
        self._functions = RewardFunctions(given.size, draw, total, bounds, sd, compiled)
        checks.reals("means", given, *self._functions.range)
        self._rewards, self._draws_in_python = self._functions.rewards, not compiled
        self._means -= self._rewards.offset

    def _prepare(self) -> None:
        self._functions.prepare(lambda: self._means[0])

    def _source(self, streams: Words, resources: Resources) -> Source:  # noqa: ARG002
        return self._functions.source(self._means, resources)

    def _identity(self) -> list[Any]:
        return ["simulator", self._means, *self._functions.identity(self._means[0])]


class RewardFunctions:
    """A user's functions that draw one reward or a sum, with the rewards' declared bounds or sd.

    Its methods take means from which the reward model's `offset` has been subtracted.
    """

    def __init__(
        self, n: int, draw: Draw, total: Total | None, bounds: object, sd: object, compiled: object
    ) -> None:
        self.draw, self.total, self.compiled = draw, total, checks.flag("compiled", compiled)
        self._given: dict[str, Any] = {"draw": draw} | ({} if total is None else {"total": total})
        for name, function in self._given.items():
            if not callable(function):
                raise TypeError(f"{name} must be a function, got {function!r:.80}")
            if compiled and not users_function(function):
                raise TypeError(
                    f"only a plain function can be compiled, but {name} is {function!r:.80}. "
                    "Call it from one, or give a Simulator compiled=False"
                )
        if bounds is None and sd is None:
            raise ValueError(
                "declare the rewards: give the least and the greatest with bounds=(low, high), or "
                "the standard deviation of one pull with sd="
            )
        self.rewards = rewards = declared_rewards(n, binary=False, bounds=bounds, sd=sd)
        self.range = -LARGEST_REWARD, LARGEST_REWARD
        if isinstance(rewards, Bounded):
            self.range = rewards.low, rewards.high
        self._checked_digest: str | None = None
        self._compiled_draws: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_compiled_draws": None}

    def prepare(self, means: Callable[[], Floats]) -> None:
        """Compile the user's functions, and test their draws against `means()` if they changed."""
        code = UserCode("the simulator", None, {}, self._given)
        if self.compiled and not JIT_DISABLED:
            # This import takes half a second, so it is put off until it is needed.
            module = load_module("fastbandit.arms.compiled_functions")
            self._compiled_draws = module.compile_draws(code, self.draw, self.total)
        if self._checked_digest != (digest := code.digest()):
            check_simulator(self._sample, means(), self.rewards, has_total=self.total is not None)
            self._checked_digest = digest

    def source(self, means: Floats, resources: Resources) -> SimulatedSource:
        """Make the object that draws rewards for arms with these `means`. Call `prepare` first."""
        sds = np.array(getattr(self.rewards, "sd", ()), dtype=np.float64)
        if self._compiled_draws is None:
            drawer: Any = _DrawsInPython(self, resources.check_in)
            law = Law(SIMULATOR, means, sds, supervisor=id(drawer))
        else:
            (address, new_supervisor), (low, high) = self._compiled_draws, self.range
            drawer = new_supervisor(
                resources.check_in, low=low, high=high, offset=self.rewards.offset
            )
            law = Law(SIMULATOR, means, sds, simulator=address, supervisor=drawer.address)
        return SimulatedSource(law, resources, kept_alive=drawer)

    def identity(self, means: Floats) -> list[Any]:
        """Values that identify the simulator: its code's hash and, if uncompiled, a few draws."""
        declared = np.ravel(getattr(self.rewards, "sd", self.range))
        parts = [type(self.rewards).__name__, declared, str(self.compiled)]
        parts.append(digest_of(self._given, with_ours=False))
        if not self.compiled:
            arms = np.arange(min(means.size, _ARMS_TO_PROBE))
            parts.append(self._sample(means, arms, pulls=1, repeats=2, use_total=False, seed=0))
        return parts

    def _sample(
        self, means: Floats, arms: Counts, pulls: int, repeats: int, use_total: bool, seed: int
    ) -> Floats:
        """Draw independent sums of `pulls` rewards, as an array of shape (repeats, arms)."""
        sets = ArmSets.shared(means.size, arms.astype(np.int32), repeats)
        source, streams = self.source(means[None], Resources()), trial_streams(seed, range(repeats))
        return source.draw(Sweep.of(sets, pulls), streams, use_total).reshape(repeats, -1)


class _DrawsInPython:
    """Runs a user's uncompiled `draw` and `total` when a compiled loop calls back into Python."""

    def __init__(self, functions: RewardFunctions, check_in: Callable[[], None]) -> None:
        self._functions, self._check_in = functions, check_in

    def draw_block(self, size: int, with_squares: int, *addresses: int) -> None:
        """Draw `size` reward sums in Python, into arrays at addresses that compiled code gives."""
        functions, offset = self._functions, self._functions.rewards.offset
        kinds = [np.uint64, np.int64, *[np.float64] * 4]
        words, arms, means, counts, sums, squares = map(_array_at, addresses, kinds, [size] * 6)
        for i, arm in enumerate(arms.tolist()):
            self._check_in()
            rng = np.random.default_rng(words[i])
            mean, pulls = float(means[i] + offset), int(counts[i])
            if functions.total and pulls > 1 and not with_squares:
                sums[i] = self._checked("total", functions.total(rng, arm, mean, pulls), pulls)
                continue
            total = deviations = 0.0
            for _ in range(pulls):
                reward = self._checked("draw", functions.draw(rng, arm, mean), 1)
                total, deviations = total + reward, deviations + (reward - means[i]) ** 2
            sums[i] = total
            if with_squares:
                squares[i] = max(deviations - (total - pulls * means[i]) ** 2 / pulls, 0.0)

    def _checked(self, name: str, result: Any, pulls: int) -> float:
        low, high = (pulls * end for end in self._functions.range)
        if not isinstance(result, int | float | np.number | np.bool_):
            raise TypeError(f"{name} must return one number, got {result!r:.80}")
        if not low - ROUNDING * abs(low) <= result <= high + ROUNDING * abs(high):
            raise ValueError(
                f"{name} must return a number from {low:.15g} to {high:.15g}, got {result}"
            )
        return min(max(float(result), low), high) - pulls * self._functions.rewards.offset


def _array_at(address: int, kind: Any, size: int) -> Array:
    array: Array = np.ctypeslib.as_array((ctypes.c_int64 * size).from_address(address)).view(kind)
    return array

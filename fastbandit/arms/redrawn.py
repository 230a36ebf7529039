"""Arms whose means differ from trial to trial: drawn anew, or taken from a list."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike

from fastbandit import checks
from fastbandit.arms.base import Arms
from fastbandit.arms.gaussian import WIDEST_SPREAD, Gaussian
from fastbandit.arms.lazy_plans import plan_for_redrawn
from fastbandit.arms.simulated import SimulatedSource
from fastbandit.arms.simulator import Draw, RewardFunctions, Total
from fastbandit.arms.source import Resources, Source
from fastbandit.arms.synthetic import FAMILIES, draw_means, normal, segment, uniform
from fastbandit.caching import cached_property
from fastbandit.compiler.code_reading import users_function
from fastbandit.kernels.runtime.compiler import JIT_DISABLED, load_module
from fastbandit.kernels.runtime.types import Floats, Words
from fastbandit.kernels.sampling.laws import BERNOULLI, GAUSSIAN, Law
from fastbandit.protocol.streams import Purpose, substreams, trial_streams
from fastbandit.statistics.rewards import BINARY, LARGEST_REWARD, Normal, RewardModel

_MEANS_TO_PROBE = 1 << 14
_MEANS = "the means from Redrawn's function"


@dataclass(frozen=True)
class Redrawn(Arms):
    """Simulated arms whose means are drawn anew in each trial.

    Under one seed, every algorithm gets the same means. Rewards are Bernoulli by default, Gaussian
    if `sd` is given or `family` returns standard deviations, and drawn by `draw` if that is given.

    Args:
        family: "uniform", "normal", or a function of (a NumPy Generator, n) that returns n means,
            or a pair of means and sds. It must take every random choice from that generator.
        n: The number of arms.
        sd: The standard deviation of one pull: one number, or one for each arm.
        draw: `draw(rng, arm, mean)` returns one reward. It is compiled, and needs `bounds` or `sd`.
        total: Optional. `total(rng, arm, mean, pulls)` returns the sum of `pulls` rewards at once.
        bounds: The least and the greatest reward that `draw` can return.
        compiled: Whether to compile the function `family` too.

    Raises:
        ValueError: If the arguments conflict, such as `bounds` without `draw`.

    >>> rates = Redrawn(lambda rng, n: rng.beta(4, 396, n), 1000)
    >>> bool(0.009 < rates.means(trial=7, rng=0).mean() < 0.011)
    True
    >>> noisy = Redrawn(lambda rng, n: (rng.normal(size=n), rng.uniform(1, 3, n)), 20)
    """

    family: Literal["uniform", "normal"] | Callable[[np.random.Generator, int], Any]
    n: int
    sd: ArrayLike | None = field(default=None, repr=False)
    _: KW_ONLY
    draw: Draw | None = field(default=None, repr=False)
    total: Total | None = field(default=None, repr=False)
    bounds: tuple[float, float] | None = field(default=None, repr=False)
    compiled: bool = field(default=False, repr=False)

    _compiled: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if not (is_function := callable(self.family)):
            checks.known("family, and not a function", self.family, ["uniform", "normal"])
        object.__setattr__(self, "n", checks.arm_count(self.n))
        object.__setattr__(self, "_extra_entries", self.n)
        name = getattr(self.family, "__name__", "function") if is_function else self.family
        attributes: dict[str, Any] = {"kind": f"{name}, redrawn"}
        if self.sd is not None:
            sds = Normal.checked(self.sd, self.n).sd.tolist()
            attributes |= {"sd": sds[0]} if len(sds) == 1 else {}
            object.__setattr__(self, "sd", sds[0] if len(sds) == 1 else tuple(sds))
        object.__setattr__(self, "_attributes", attributes)
        checks.flag("compiled", self.compiled)
        if self.compiled and is_function and not users_function(self.family):
            raise TypeError(f"only a plain function can be compiled, got {self.family!r:.80}")
        if self.draw is not None and self._redraws_sds:
            raise ValueError(
                "with draw, Redrawn's function must return only means. Give bounds, or an sd that "
                "no arm's exceeds"
            )
        _ = self._functions  # This validates `draw` and `total` now.

    @cached_property
    def _functions(self) -> RewardFunctions | None:
        return _functions_if_any(self.n, self.draw, self.total, self.bounds, self.sd)

    def __len__(self) -> int:
        return self.n

    @cached_property
    def _redraws_sds(self) -> bool:
        has_sds = callable(self.family) and _is_pair(self.family(np.random.default_rng(0), self.n))
        if has_sds and self.sd is not None:
            raise ValueError("Redrawn's function returns sds, so give it no sd as well")
        return has_sds

    @cached_property
    def _rewards(self) -> RewardModel:
        if self._functions:
            return self._functions.rewards
        if self._redraws_sds:  # Unequal placeholders, so that no algorithm assumes a common sd.
            return Normal(sd=np.linspace(0.5, 1.0, self.n))
        return BINARY if self.sd is None else Normal.checked(self.sd, self.n)

    def means(self, trial: int = 0, *, rng: checks.Rng) -> Floats:
        """The n true means of trial number `trial`, in a simulation with the seed `rng`."""
        trial = checks.whole("trial", trial, 0, checks.LAST_TRIAL)
        return self._drawn(trial_streams(checks.seed(rng), range(trial, trial + 1)))[0].ravel()

    def _drawn(self, streams: Words) -> tuple[Floats, Floats | None]:
        """Draw the arms' means from each trial's seed. Return them with any sds, flattened."""
        sds = getattr(self._rewards, "sd", None)
        if isinstance(self.family, str):
            means = draw_means(self.family, self.n, streams)
            if not self._functions:
                return means, sds
        else:
            means = np.empty((streams.size, self.n))
            own_sds = np.empty_like(means) if self._redraws_sds else None
            self._call_family(substreams(streams, Purpose.MEANS), means, own_sds)
            if own_sds is not None:
                sds = _checked_rows("sd", own_sds, 1 / LARGEST_REWARD, LARGEST_REWARD)
        _check_means(_MEANS, means, sds, self._functions)
        return means, None if sds is None else sds.ravel()

    def _call_family(self, seeds: Words, means: Floats, sds: Floats | None) -> None:
        if self.compiled and not JIT_DISABLED:
            module = load_module("fastbandit.arms.compiled_functions")
            module.draw_instances(self.family, seeds, means, sds)
            return
        assert callable(self.family)
        for row, seed in enumerate(seeds.tolist()):
            drawn = self.family(np.random.default_rng(seed), self.n)
            if _is_pair(drawn) != self._redraws_sds:
                raise ValueError("Redrawn's function must return sds in every trial, or in none")
            if sds is not None:
                drawn, sds[row] = drawn[0], Normal.checked(drawn[1], self.n).sd
            if (drawn := checks.numeric(_MEANS, drawn, 1)).size != self.n:
                raise ValueError(f"{_MEANS} must number n = {self.n:,}, got {drawn.size:,}")
            means[row] = drawn

    def _prepare(self) -> None:
        if self._functions:
            self._functions.prepare(lambda: self._probes()[0][0] - self._rewards.offset)

    def _source(self, streams: Words, resources: Resources) -> Source:
        means, sds = self._drawn(streams)
        if self._functions:
            return self._functions.source(means - self._rewards.offset, resources)
        return _source_of(means, sds, resources, lambda: self._probes()[0])

    def _probes(self) -> tuple[Floats, Floats | None]:
        """The arms' means and sds in a few trials under seed 0, as a fixed sample of instances."""
        return self._drawn(trial_streams(0, range(_rows_to_probe(self.n))))

    def _identity(self) -> list[Any]:
        means, sds = self._probes()  # A function is identified by what it draws.
        family = self.family if isinstance(self.family, str) else means
        drawn_by = self._functions.identity(means[0]) if self._functions else []
        return ["redrawn", family, str(self.n), *([] if sds is None else [sds]), *drawn_by]


class Listed(Arms):
    """Simulated arms that cycle through a table of means: trial i uses row i modulo the rows.

    Args:
        means: A row for each problem instance, and a column for each arm.
        sd: The standard deviation of one pull: one number, or one for each arm. Without `draw`,
            rewards are Gaussian if `sd` is given, and otherwise Bernoulli.
        draw: `draw(rng, arm, mean)` returns one reward. It is compiled, and needs `bounds` or `sd`.
        total: Optional. `total(rng, arm, mean, pulls)` returns the sum of `pulls` rewards at once.
        bounds: The least and the greatest reward that `draw` can return.

    Raises:
        ValueError: If `means` is not a 2-D table, or a mean is outside the rewards' range.

    >>> import fastbandit as fb
    >>> instances = Listed([[0.9, 0.1], [0.1, 0.9], [0.8, 0.2]])
    >>> trials = fb.simulate(fb.SequentialHalving(budget=200), instances, trials=6, rng=0)
    >>> trials.selected.reshape(2, 3).tolist()
    [[0, 1, 0], [0, 1, 0]]
    """

    _compiled: ClassVar[bool] = True

    def __init__(
        self,
        means: ArrayLike,
        sd: ArrayLike | None = None,
        *,
        draw: Draw | None = None,
        total: Total | None = None,
        bounds: tuple[float, float] | None = None,
    ) -> None:
        table = checks.numeric("means", means, dimensions=2)
        if not len(table):
            raise ValueError("means must have a row for at least one instance")
        self._extra_entries = n = checks.arm_count(table.shape[1])
        self._functions = _functions_if_any(n, draw, total, bounds, sd)
        usual = BINARY if sd is None else Normal.checked(sd, n)
        self._rewards = self._functions.rewards if self._functions else usual
        self._sds: Floats | None = getattr(self._rewards, "sd", None)
        self._means = np.array(table, dtype=np.float64, order="C")
        self._listed = len(table)
        _check_means("means", self._means, self._sds, self._functions)

    def __len__(self) -> int:
        return int(self._means.shape[1])

    def __repr__(self) -> str:
        return f"<Listed: {len(self._means):,} instances of {len(self):,} arms>"

    def means(self, trial: int = 0) -> Floats:
        """The n true means that trial number `trial` uses."""
        row = checks.whole("trial", trial, 0, checks.LAST_TRIAL) % len(self._means)
        return np.array(self._means[row])

    def _prepare(self) -> None:
        if self._functions:
            self._functions.prepare(lambda: self._means[0] - self._rewards.offset)

    def _source(self, streams: Words, resources: Resources) -> Source:  # noqa: ARG002
        trials, rows = resources.trials, len(self._means)
        places = trials.start % rows + trials.step % rows * np.arange(len(trials))
        means = self._means.take(places % rows, axis=0)
        if self._functions:
            return self._functions.source(means - self._rewards.offset, resources)
        step = max(rows // _rows_to_probe(len(self)), 1)
        return _source_of(means, self._sds, resources, self._means[::step].copy)

    def _identity(self) -> list[Any]:
        sds = np.empty(0) if self._sds is None else self._sds
        drawn_by = self._functions.identity(self._means[0]) if self._functions else []
        return ["listed", str(len(self)), self._means, sds, *drawn_by]


def _rows_to_probe(n: int) -> int:
    return min(max(_MEANS_TO_PROBE // n, 1), 64)


def _functions_if_any(
    n: int, draw: Draw | None, total: Total | None, bounds: object, sd: object
) -> RewardFunctions | None:
    if draw is None and not (total is None and bounds is None):
        raise ValueError("total and bounds go with draw, the function that draws one reward")
    return None if draw is None else RewardFunctions(n, draw, total, bounds, sd, compiled=True)


def _checked_rows(what: str, table: Floats, low: float, high: float) -> Floats:
    if not (low <= table.min() and table.max() <= high):
        row = int((~((table >= low) & (table <= high))).any(axis=1).argmax())
        checks.reals(f"means[{row}]" if what == "means" else what, table[row], low, high)
    return table


def _check_means(
    what: str, means: Floats, sds: Floats | None, functions: RewardFunctions | None
) -> None:
    usual = (0, 1) if sds is None else (-LARGEST_REWARD, LARGEST_REWARD)
    _checked_rows(what, means, *(functions.range if functions else usual))
    if sds is not None and (np.abs(means) > WIDEST_SPREAD * sds).any():
        raise ValueError(f"{what} must lie within 2^40 times their sd of 0")


def _is_pair(drawn: object) -> bool:
    return isinstance(drawn, tuple | list) and len(drawn) == 2 and np.ndim(drawn[0]) == 1


def _source_of(
    means: Floats, sds: Floats | None, resources: Resources, probes: Callable[[], Floats]
) -> Source:
    """Draws Bernoulli rewards, or normal ones with `sds`, for a row of means in each trial."""
    if sds is not None:  # To skip Gaussian arms that are unlikely to win needs constant means.
        return SimulatedSource(Law(GAUSSIAN, means, np.require(sds, None, "W")), resources)
    make_plan = partial(plan_for_redrawn, probes, resources)
    return SimulatedSource(Law(BERNOULLI, means), resources, make_plan)


def by_name(
    family: str, n: int, *, k: int, seed: int, redraw: bool, sd: float | None = None
) -> Arms:
    """Build arms by name, such as "uniform", for a command or study. `sd` makes them Gaussian."""
    if checks.known("instance", family, FAMILIES) == "segment":  # It has nothing to redraw.
        arms = segment(n, k=k)
    elif redraw:
        return Redrawn("uniform" if family == "uniform" else "normal", n, sd)
    else:
        arms = (uniform if family == "uniform" else normal)(n, rng=seed)
    return arms if sd is None else Gaussian(arms.means, sd)

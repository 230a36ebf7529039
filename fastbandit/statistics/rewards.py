"""Reward models: what an algorithm may assume of one pull's reward, such as its range.

For precision, a constant `offset` is subtracted from each reward. Algorithms then work in *standard
units*, in which higher is better and Hoeffding's inequality holds as it does on [0, 1].
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from fastbandit import checks
from fastbandit.caching import cached_property
from fastbandit.kernels.runtime.types import Array, Floats
from fastbandit.protocol.items import ENDLESS
from fastbandit.protocol.rounds import Units
from fastbandit.protocol.sets import UNKNOWN

LARGEST_REWARD = 1e100

_FAR = 2.0**20  # Adding a number that is this many times larger costs six of sixteen digits.
_ROUNDING = 1e-9  # How far, relatively, adding up floats may take a sum past its bound.
_SINGLE_ROUNDING = 1e-6  # How far, relatively, single precision may take a reward past its bound.
LEAST_VARIANCE = 1e-30
_LEAST_RESOLUTION = 1e-100  # Far past every limit on pulls, yet its square is still a float.


def offset_for(low: float, high: float, span: float) -> float:
    """Return a constant to subtract from numbers in [low, high] so that sums keep precision.

    It is 0, unless the numbers are far from zero compared with `span`, the scale of their
    differences.
    """
    nearest_zero = min(max(low, 0.0), high)
    return nearest_zero if abs(nearest_zero) > _FAR * span else 0.0


@dataclass(frozen=True, eq=False, kw_only=True)
class RewardModel(ABC):
    """What is assumed of one pull's reward, and whether the highest or the lowest mean is best."""

    offset: float = 0.0
    minimize: bool = False
    items: float | None = None
    """How many test items all arms are scored on, perhaps endless. None for independent pulls."""
    declared: bool = False
    """Whether a user asserted this reward model, as for real arms, so that it might be untrue."""

    @property
    @abstractmethod
    def span(self) -> float:
        """The rewards' scale in Hoeffding's inequality: their range, or twice their largest sd."""

    @property
    def sign(self) -> float:
        """-1 if the lowest mean is best, and otherwise 1: the factor that makes higher better."""
        return -1.0 if self.minimize else 1.0

    @cached_property
    def units(self) -> Units:
        """The linear map that rescales rewards so that higher is better and their range is 1."""
        return Units(0.0, self.span, self.sign)

    @property
    def worst(self) -> float:
        """The worst possible reward, shifted and signed so higher is better. -inf if unbounded."""
        return -math.inf

    @property
    def standard_worst(self) -> float:
        """The worst possible reward, after rescaling so higher is better and the range is 1."""
        return (self.worst - self.units.zero) / self.span

    @property
    def proviso(self) -> str:
        """Sentences to append to a guarantee, which state what it assumes of the rewards."""
        pulls = "pulls are independent, and that " if self.items is None else ""
        assumed = f" This assumes that {pulls}{self._assumption}." if self.declared else ""
        if self.items is None or self.items == ENDLESS:
            return assumed
        return f"{assumed} The means are those over these {self.items:,} items."

    @property
    @abstractmethod
    def _assumption(self) -> str:
        """The reward model in words, to follow "This assumes that" in a guarantee."""

    def directed(self, minimize: object) -> Self:
        """Return this reward model with its direction set by a user's `minimize` argument."""
        minimize = checks.flag("minimize", minimize)
        return self if minimize == self.minimize else replace(self, minimize=minimize)

    def to_rewards(self, standard: Floats) -> Floats:
        """Convert rescaled means back to the user's units. An unknown mean becomes NaN."""
        means = self.offset + self.sign * self.units.from_standard(standard)
        return np.where(standard == UNKNOWN, np.nan, means)

    def standard_sums(self, pulls: Floats, sums: Floats) -> Floats:
        """Rescale sums of rewards from the user's units, so higher is better and the range is 1."""
        return (self.sign * (sums - self.offset * pulls) - self.units.zero * pulls) / self.span

    def standard_variances(self, n: int) -> Floats:
        """Return each arm's sub-Gaussian variance for rewards scaled so that the largest is 1/4."""
        return np.full(n, 0.25)

    def check_difference(self, name: str, difference: float) -> None:
        """Refuse a difference of means, such as epsilon, that is far off the rewards' scale."""
        if not _LEAST_RESOLUTION < checks.real(name, difference, 0) / self.span < LARGEST_REWARD:
            too_small = difference < self.span
            why = "would need more than 2^52 pulls of an arm" if too_small else "is too large"
            raise ValueError(f"{name} = {difference!r} {why}")

    def impossible_sum(self, sums: Floats, pulls: Array) -> tuple[int, str] | None:
        """Return the index of the first sum that its pulls cannot give, and why, or else None."""
        if (impossible := np.abs(sums) > pulls * LARGEST_REWARD).any():
            at = impossible.argmax()
            valid = f"at most {LARGEST_REWARD:g} a pull in size" if pulls[at] else "0 without pulls"
            return int(at), f"must be {valid}, got {sums[at]:.15g}"
        return None

    def clipped(self, sums: Floats, pulls: Array) -> Floats:  # noqa: ARG002
        """Return sums of rewards, clipped to the range that their numbers of pulls allow."""
        return sums


@dataclass(frozen=True, eq=False, kw_only=True)
class Bounded(RewardModel):
    """The reward model in which every reward lies in [low, high]."""

    low: float = 0.0
    high: float = 1.0

    @staticmethod
    def between(low: float, high: float) -> "Bounded":
        """Return the model of rewards in [low, high], with an offset that keeps sums precise."""
        return Bounded(low=low, high=high, offset=offset_for(low, high, high - low))

    @staticmethod
    def checked(bounds: object) -> "Bounded":
        """Return the reward model for a user's `bounds`, or raise unless they are (low, high)."""
        ends = checks.reals("bounds", bounds, -LARGEST_REWARD, LARGEST_REWARD)
        if ends.size != 2 or ends[0] >= ends[1]:
            raise ValueError(f"bounds must be (low, high) with low < high, got {bounds!r}")
        return Bounded.between(*ends.tolist())

    @property
    def span(self) -> float:
        """The width of the rewards' range, high - low."""
        return self.high - self.low

    @property
    def _assumption(self) -> str:
        return f"each reward is from {self.low:.15g} to {self.high:.15g}"

    @property
    def worst(self) -> float:
        """The worst end of the rewards' range, less a constant, and negated if lower is better."""
        return self.offset - self.high if self.minimize else self.low - self.offset

    @cached_property
    def units(self) -> Units:
        """The linear map to a range of 1, with the worst reward at 0 unless precision suffers."""
        zero = self.worst
        if self.minimize or zero < -_FAR:
            zero = min(max(zero, 0.0), zero + self.span)
        return Units(zero, self.span, self.sign)

    def check_difference(self, name: str, difference: float) -> None:
        """Refuse a difference of means, such as epsilon, that is tiny or not below the range."""
        if checks.real(name, difference, 0) >= self.span:
            raise ValueError(
                f"{name} must be in (0, {self.span:.15g}), as the rewards range from "
                f"{self.low:.15g} to {self.high:.15g}, got {difference!r}"
            )
        super().check_difference(name, difference)

    def excludes(self, sums: Any, pulls: Any = 1) -> Any:
        """Mask the sums, or single rewards, that are outside their range by more than rounding."""
        size = max(abs(self.low), abs(self.high))
        slack = max(_ROUNDING * size, _SINGLE_ROUNDING * min(size, 100 * self.span))
        return (sums < pulls * (self.low - slack)) | (sums > pulls * (self.high + slack))

    def impossible_sum(self, sums: Floats, pulls: Array) -> tuple[int, str] | None:
        """Return the index of the first sum outside its pulls' range, and why, or else None."""
        if (impossible := self.excludes(sums, pulls)).any():
            at = impossible.argmax()
            return int(at), (
                f"must be from {pulls[at] * self.low:.15g} to {pulls[at] * self.high:.15g}, as it "
                f"has {int(pulls[at]):,} pull(s) with rewards from {self.low:.15g} to "
                f"{self.high:.15g}, got {sums[at]:.15g}"
            )
        return None

    def clipped(self, sums: Floats, pulls: Array) -> Floats:
        """Return sums of rewards, each clipped to [pulls * low, pulls * high]."""
        return np.clip(sums, pulls * self.low, pulls * self.high)


class Binary(Bounded):
    """The reward model in which every reward is 0 or 1."""

    _assumption = "each reward is 0 or 1"

    def impossible_sum(self, sums: Floats, pulls: Array) -> tuple[int, str] | None:
        """Return the index of the first sum that is no count of successes, and why, or None."""
        counts = np.clip(np.rint(sums), 0, pulls)
        if (impossible := np.abs(sums - counts) > _ROUNDING * np.maximum(counts, 1)).any():
            at = impossible.argmax()
            return int(at), (
                f"must be from 0 to {int(pulls[at]):,} and whole, as each pull is a success or a "
                f"failure, got {sums[at]:.15g}. For other rewards, give the least and the greatest "
                "reward of one pull, with bounds= or --bounds LOW HIGH"
            )
        return None


@dataclass(frozen=True, eq=False, kw_only=True)
class SubGaussian(RewardModel):
    """The reward model in which an arm's tails are no heavier than a normal one's with its `sd`."""

    sd: Floats
    """The standard deviation of one pull's reward: one for all arms, or one for each arm."""

    @classmethod
    def checked(cls, sd: object, n: int) -> Self:
        """Return the reward model for a user's `sd`: one positive number, or one per arm."""
        sds = checks.reals("sd", sd, 1 / LARGEST_REWARD, LARGEST_REWARD, dimensions=None)
        if sds.shape not in {(), (n,)}:
            raise ValueError(
                f"sd must be one number or one for each of {n:,} arms, got shape {sds.shape}"
            )
        return cls(sd=sds.reshape(-1))

    @cached_property
    def span(self) -> float:
        """Twice the largest sd, since a reward with a range of 2s is sub-Gaussian with sd s."""
        return 2 * float(self.sd.max())

    @property
    def _assumption(self) -> str:
        law = "normal" if isinstance(self, Normal) else "normal or sub-Gaussian"
        sd = f"an sd of {self.sd[0]:.15g}" if self.sd.size == 1 else "the sd given for each arm"
        return f"rewards are {law}, with {sd}"

    def standard_variances(self, n: int) -> Floats:
        """Return each arm's variance, scaled so that the largest is 1/4, and at least 1e-30."""
        return np.full(n, np.maximum((self.sd / self.span) ** 2, LEAST_VARIANCE))


class Normal(SubGaussian):
    """The reward model in which each arm's rewards are normal, with exactly its `sd`."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Unbounded(RewardModel):
    """The reward model with no known range or variance, for arms scored on endless shared seeds."""

    items: float | None = ENDLESS
    declared: bool = True
    _assumption = (
        "the difference between two arms on an item is symmetric about its mean, as a normal one "
        "is. Otherwise nothing is promised"
    )
    span = 1.0
    """The rewards' scale, which is taken as 1 because their range is not known."""


UNIT_INTERVAL, BINARY = Bounded(), Binary()


def declared_rewards(
    n: int, *, binary: object, bounds: object, sd: object, items: float | None = None, **others: Any
) -> RewardModel:
    """Return the model of a user's real rewards, given exactly one of `binary`, `bounds` and `sd`.

    There is no default, because sums do not show the range of one reward: revenue in whole dollars
    looks like a count of clicks. Only rewards on shared items default to [0, 1].
    """
    binary = checks.flag("binary", binary)
    if binary and not (bounds is None and sd is None):
        raise ValueError("give only one of binary, bounds and sd: binary rewards are 0 or 1")
    if binary and items is not None:
        raise ValueError("leave out binary: rewards on items are from 0 to 1, or have bounds")
    if not binary and bounds is None and sd is None and items is None:
        raise ValueError(
            "say what one pull's reward can be. For 0 or 1, add binary=True (--binary). Otherwise "
            "give the least and greatest reward with bounds=(low, high) (--bounds LOW HIGH), or "
            "its standard deviation with sd= (--sd)"
        )
    return reward_model(n, bounds=bounds, sd=sd, items=items, **others)


def reward_model(
    n: int,
    *,
    bounds: object = None,
    sd: object = None,
    normal: object = False,
    minimize: object = False,
    items: float | None = None,
) -> RewardModel:
    """Return the reward model for a user's keywords. With no `bounds`, `sd` or `items`, binary."""
    model: RewardModel = BINARY
    if checks.flag("normal", normal) and sd is None:
        raise ValueError("normal needs sd: the standard deviation of one pull")
    if sd is not None and items is not None:
        raise ValueError("rewards on a set of items need bounds, and take no sd")
    if sd is not None and bounds is not None:
        raise ValueError(f"give bounds or sd, not both: got bounds={bounds!r} and sd={sd!r:.40}")
    if sd is not None:
        model = (Normal if normal else SubGaussian).checked(sd, n)
    elif bounds is not None or items is not None:
        model = Bounded.checked((0, 1) if bounds is None else bounds)
    return replace(model, items=items, declared=True).directed(minimize)


def arguments_of(model: RewardModel) -> dict[str, Any]:
    """Return the keywords of `reward_model` that recreate a model, as JSON values."""
    if isinstance(model, SubGaussian):
        sd, law = model.sd.tolist(), {"normal": True} if isinstance(model, Normal) else {}
        return {"sd": sd[0] if len(sd) == 1 else sd, "minimize": model.minimize, **law}
    if isinstance(model, Binary):
        return {"minimize": model.minimize}
    assert isinstance(model, Bounded)  # Rewards without a known range are never stored.
    shared = {} if model.items is None else {"items": model.items}
    return {"bounds": [model.low, model.high], "minimize": model.minimize, **shared}

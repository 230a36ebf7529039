"""The `rng` that users' compiled code is given. It has the usual methods of NumPy's `Generator`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from fastbandit.compiler import distributions
from fastbandit.compiler.records import add_member, by_types, record_type
from fastbandit.compiler.supervised import FLAGS
from fastbandit.kernels.runtime.compiler import ALLOCATING_FLAGS, allocating, compiled_as, inline

_SUM_TOLERANCE = 1.5e-8  # NumPy's, for chances that should add up to 1.


@by_types
def as_array(items: Any) -> Any:
    """In compiled code, convert a list, a tuple or a range to an array. An array is not copied."""
    if isinstance(items, types.Array):
        return lambda items: items
    if isinstance(items, types.RangeType):
        return lambda items: np.arange(items.start, items.stop, items.step)
    if isinstance(items, types.BaseTuple) and not len(items):
        return lambda _: np.empty(0, np.int64)
    return lambda items: np.array(items)


@by_types
def _broadcast(parameter: Any, _out: Any) -> Any:
    """Broadcast a distribution's array parameter to the output's shape, and flatten it."""

    def of_array(parameter: Any, out: Any) -> Any:
        if len(parameter) != len(out):
            raise ValueError("arrays of parameters must have the result's size")
        return as_array(parameter)

    def broadcast(parameter: Any, out: Any) -> Any:
        return np.broadcast_to(as_array(parameter), out.shape).ravel()

    if isinstance(parameter, types.Number):
        return lambda parameter, _: parameter
    return of_array if _out.ndim == getattr(parameter, "ndim", 1) == 1 else broadcast


def _item_by_types(values: Any, _place: Any) -> Any:
    if isinstance(values, types.Array):
        return lambda values, place: values[np.uint64(place)]
    return lambda values, _: values


@compiled_as(_item_by_types)
def item_of(values: Any, place: int) -> Any:
    """`values[place]`, with no bounds check, if `values` is an array, or else the scalar itself."""
    return values[place] if np.ndim(values) else values


@by_types
def _shape_for(a: Any, b: Any, size: Any) -> Any:
    """The shape of a random array: `size`, or else that of the parameter with more dimensions."""
    if size is not types.none:
        return lambda _a, _b, size: size
    rank_a, rank_b = (getattr(it, "ndim", not isinstance(it, types.Number)) for it in (a, b))
    if rank_a >= rank_b:
        return lambda a, _b, _size: as_array(a).shape
    return lambda _a, b, _size: as_array(b).shape


def _with_size(draw: Any, parameter: Any = np.float64, result: Any = np.float64) -> Any:
    """Extend the scalar sampler `draw` to take array parameters and a `size`, as NumPy's do."""

    def one(rng: Any, a: Any, b: Any, _size: None) -> Any:
        return draw(rng.state, parameter(a), parameter(b))

    def many(rng: Any, a: Any, b: Any, size: Any) -> Any:
        out = np.empty(_shape_for(a, b, size), result)
        flat, first, second = out.ravel(), _broadcast(a, out), _broadcast(b, out)
        for i in range(flat.size):
            flat[i] = draw(rng.state, parameter(item_of(first, i)), parameter(item_of(second, i)))
        return out

    def choose(_rng: Any, a: Any, b: Any, size: Any) -> Callable[..., Any]:
        are_numbers = isinstance(a, types.Number) and isinstance(b, types.Number)
        return one if are_numbers and size is types.none else many

    return by_types(choose)


_uniform, _normal = _with_size(distributions.uniform), _with_size(distributions.normal)
_lognormal, _gumbel = _with_size(distributions.lognormal), _with_size(distributions.gumbel)
_gamma, _beta = _with_size(distributions.gamma), _with_size(distributions.beta)
_exponential = _with_size(distributions.exponential)
_integers = _with_size(distributions.integers, np.int64, np.int64)
_binomial = _with_size(distributions.binomial, result=np.int64)
_poisson = _with_size(distributions.poisson, result=np.int64)


@by_types
def _population(a: Any) -> Any:
    """The items for `choice` or `permutation`: `arange(a)` for an integer, and else `a` itself."""
    return (lambda a: np.arange(a)) if isinstance(a, types.Integer) else lambda a: as_array(a)


@by_types
def _swap(x: Any, _i: Any, _j: Any) -> Any:
    def items(x: Any, i: int, j: int) -> None:
        x[i], x[j] = x[j], x[i]

    def rows(x: Any, i: int, j: int) -> None:
        x[i], x[j] = x[j].copy(), x[i].copy()

    if getattr(x, "mutable", False):
        return rows if getattr(x, "ndim", 1) > 1 else items
    return None


@inline
def _check_chances(chances: Any, count: int) -> None:
    total = 0.0
    for chance in chances:
        total += chance if chance >= 0 else np.nan
    if len(chances) != count or not abs(total - 1.0) <= _SUM_TOLERANCE:
        raise ValueError("the chances must be one for each item, at least 0, and add up to 1")


@allocating
def _weighted_places(rng: Any, chances: Any, count: int, replace: bool) -> Any:
    places, left = np.empty(count, np.int64), chances.astype(np.float64)
    running = np.cumsum(left)
    for i in range(count):
        if not running[-1] > 0:
            raise ValueError("too few items have a chance above 0")
        point, low, high = rng.random() * running[-1], 0, left.size - 1
        while low < high:
            middle = (low + high) // 2
            low, high = (low, middle) if point <= running[middle] else (middle + 1, high)
        places[i] = low
        if not replace:
            left[low] = 0.0
            running = np.cumsum(left)
    return places


@allocating
def _random_places(rng: Any, n: int, count: int, replace: bool, p: Any) -> Any:
    if count < 0 or (count > n and not replace):
        raise ValueError("size must be at least 0, and without replacement at most the items")
    if p is not None:
        _check_chances(as_array(p), n)
        return _weighted_places(rng, as_array(p), count, replace)
    if replace:
        return rng.integers(0, n, count)
    places = np.arange(n)
    for i in range(count):
        _swap(places, i, rng.integers(i, n))
    return places[:count]


@by_types
def _choice(_rng: Any, a: Any, size: Any, _replace: Any, p: Any) -> Any:
    def several(rng: Any, a: Any, size: Any, replace: bool, p: Any) -> Any:
        items, out = _population(a), np.empty(size, np.int64)
        places = _random_places(rng, len(items), out.size, replace, p)
        return np.take(items, places.reshape(out.shape))

    def weighted(rng: Any, a: Any, _size: None, replace: bool, p: Any) -> Any:
        items = _population(a)
        return items[_random_places(rng, len(items), 1, replace, p)[0]]

    if size is not types.none:
        return several if getattr(a, "ndim", 1) == 1 else None
    if p is not types.none:
        return weighted
    if isinstance(a, types.Integer):
        return lambda rng, a, _size, _replace, _p: rng.integers(0, a)
    return lambda rng, a, _size, _replace, _p: a[rng.integers(0, len(a))]


class _Methods:
    """The compiled `rng`'s methods. Each draws as `numpy.random.Generator`'s of that name does."""

    def random(self: Any, size: Any = None) -> Any:
        return _uniform(self, 0.0, 1.0, size)

    def uniform(self: Any, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        return _uniform(self, low, high, size)

    def integers(self: Any, low: Any, high: Any = None, size: Any = None) -> Any:
        if high is None:
            return _integers(self, 0, low, size)
        return _integers(self, low, high, size)

    def standard_normal(self: Any, size: Any = None) -> Any:
        return _normal(self, 0.0, 1.0, size)

    def normal(self: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return _normal(self, loc, scale, size)

    def lognormal(self: Any, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
        return _lognormal(self, mean, sigma, size)

    def exponential(self: Any, scale: Any = 1.0, size: Any = None) -> Any:
        return _exponential(self, scale, 0.0, size)

    def gumbel(self: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return _gumbel(self, loc, scale, size)

    def gamma(self: Any, shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
        return _gamma(self, shape, scale, size)

    def beta(self: Any, a: Any, b: Any, size: Any = None) -> Any:
        return _beta(self, a, b, size)

    def binomial(self: Any, n: Any, p: Any, size: Any = None) -> Any:
        return _binomial(self, n, p, size)

    def poisson(self: Any, lam: Any = 1.0, size: Any = None) -> Any:
        return _poisson(self, lam, 0.0, size)

    def multinomial(self: Any, n: int, pvals: Any) -> Any:
        chances = as_array(pvals)
        _check_chances(chances, len(chances))
        counts, left = np.zeros(len(chances), np.int64), np.cumsum(chances[::-1])[::-1]
        for i in range(len(chances)):
            counts[i] = self.binomial(n, chances[i] / left[i]) if n else 0
            n -= counts[i]
        return counts

    def shuffle(self: Any, x: Any) -> None:
        for i in range(len(x) - 1, 0, -1):
            _swap(x, i, self.integers(0, i + 1))

    def permutation(self: Any, x: Any) -> Any:
        items = _population(x).copy()
        self.shuffle(items)
        return items

    def choice(self: Any, a: Any, size: Any = None, replace: bool = True, p: Any = None) -> Any:
        return _choice(self, a, size, replace, p)


RNG, new_rng = record_type("rng", {"state": FLAGS})
"""The numba type of the compiled `rng`, and the function that makes one from `(state,)`."""

for _name, _method in vars(_Methods).items():
    if not _name.startswith("_"):
        add_member(RNG, _name, _method, ALLOCATING_FLAGS)

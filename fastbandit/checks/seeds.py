"""Turns a user's `rng` into an integer seed."""

import secrets
from typing import Any, TypeAlias

import numpy as np

from fastbandit.checks.scalars import whole

Rng: TypeAlias = int | np.integer[Any] | np.random.SeedSequence | np.random.Generator | None

_SEED_BITS = 53  # A seed that we choose survives JSON readers that have only doubles.


def seed(rng: Rng) -> int:
    """Return the integer seed that `rng` stands for. A Generator is advanced."""
    if rng is None:
        return secrets.randbits(_SEED_BITS)
    if isinstance(rng, np.random.SeedSequence):
        rng = np.random.default_rng(rng)
    if isinstance(rng, np.random.Generator):
        return int(rng.integers(2**_SEED_BITS))
    if isinstance(rng, bool) or not isinstance(rng, int | np.integer):
        raise TypeError(f"rng must be None, an integer, a SeedSequence or a Generator, got {rng!r}")
    return whole("the seed", rng, 0)

"""Turns a user's `rng` into an integer seed."""

import secrets
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from fastbandit.checks.scalars import whole

Rng: TypeAlias = (
    int | np.integer[Any] | Sequence[int] | np.ndarray[Any, Any] | np.random.SeedSequence
    | np.random.BitGenerator | np.random.Generator | np.random.RandomState | None
)  # fmt: skip

_SEED_BITS = 53  # A seed that we choose survives JSON readers that have only doubles.


def seed(rng: Rng) -> int:
    """Return the integer seed that `rng` stands for. A Generator is advanced."""
    if rng is None:
        return secrets.randbits(_SEED_BITS)
    if isinstance(rng, int | np.integer):
        return whole("the seed", rng, 0)
    try:
        return int(np.random.default_rng(rng).integers(2**_SEED_BITS))
    except (TypeError, ValueError) as error:
        raise type(error)(
            "rng must be None, an integer, a Generator, or anything else that "
            f"numpy.random.default_rng takes, got {rng!r:.80}"
        ) from None

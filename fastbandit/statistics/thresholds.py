"""How much evidence a pull-by-pull method demands before it stops. Rules compile these."""

import math

import numpy as np

THRESHOLDS = ("proved", "heuristic")

_GRID = 1 - np.geomspace(1e-4, 0.5, 2001)[:-1]  # Any point of (1/2, 1) gives a valid threshold.


def heuristic_threshold(t: int, delta: float) -> float:
    """The customary threshold, which has no proof."""
    return math.log((1 + math.log(t)) / delta)


def glr_constants(n: int, k: int, delta: float) -> dict[str, float]:
    """The parts of the proved GLR thresholds that do not depend on t."""
    log_risk = math.log(max(k * (n - k), 1) / delta)  # Any pair across the top k may be at fault.
    return {
        "bounded_constant": math.log(2) + log_risk,
        "gaussian_constant": 2 * calibration(log_risk / 2),
    }


def calibration(x: float) -> float:
    """The function G of Kaufmann and Koolen (2021), for Gaussian mixture martingales."""
    from scipy.special import zeta  # noqa: PLC0415 - slow to load, and seldom needed

    own = 2 * _GRID * (1 - np.log(4 * _GRID)) + np.log(zeta(2 * _GRID)) - np.log(1 - _GRID) / 2
    return float(((own + x) / _GRID).min())


def bounded_glr_threshold(t: int, constant: float) -> float:
    """Theorem 10 of Garivier and Kaufmann (2016), which holds for any bounded rewards."""
    return constant + math.log(t)


def gaussian_glr_threshold(t: int, constant: float) -> float:
    """The threshold of Kaufmann and Koolen (2021)."""
    return constant + 4 * math.log(4 + math.log(t / 2))


def exploration_rate(t: int, n: int, delta: float) -> float:
    """The level at which all KL bounds hold at once (Kaufmann and Kalyanakrishnan, 2013)."""
    z = math.log(405.5 * n / delta) + 1.1 * math.log(max(t, 1))
    return z + math.log(z)

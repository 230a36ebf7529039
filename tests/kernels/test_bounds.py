import mpmath
import numba
from hypothesis import given
from hypothesis import strategies as st

from fastbandit.algorithms.racing.staged import passes as bounds


@numba.njit
def lower_bound(total, m, level):
    return bounds.lower_bound(total, m, level)


def evidence(total, m, y):
    total, y = mpmath.mpf(total), mpmath.mpf(y)
    failures = (m - total) * mpmath.log((m - total) / (m * (1 - y))) if total < m else 0
    return total * mpmath.log(total / (m * y)) + failures


@given(
    st.integers(1, 2**52) | st.integers(1, 1000), st.floats(0, 1), st.floats(1, 250), st.booleans()
)
def test_a_bound_is_safe_tight_and_no_worse_than_hoeffdings(m, share, level, whole):
    total = float(int(m * share)) if whole else m * share
    y = lower_bound(total, float(m), level)
    assert max(0, total / m - (level / 2 / m) ** 0.5 - 2e-15) <= y <= total / m
    with mpmath.workdps(60):
        if y > 0:
            assert evidence(total, m, y) >= level
        nearer = y + 1e-6 * (total / m - y) + 4e-15
        if nearer < total / m and y > 0:
            assert evidence(total, m, nearer) < level

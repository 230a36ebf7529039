import time

from fastbandit.kernels.runtime.watch import WorkStopwatch


def test_a_clock_that_has_not_ticked_still_gives_a_time(monkeypatch):
    monkeypatch.setattr(time, "thread_time", lambda: 1.0)
    stopwatch = WorkStopwatch()
    sum(range(10_000))
    assert stopwatch.seconds() > 0

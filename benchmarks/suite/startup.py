"""A short command in a new process, with and without compiled kernels on the disk."""

import tempfile

from .workloads import command_seconds


class Startup:
    def track_cold(self):
        with tempfile.TemporaryDirectory() as empty:
            return command_seconds(NUMBA_CACHE_DIR=empty)

    def track_cached(self):
        return min(command_seconds() for _ in range(4))

    track_cold.unit = track_cached.unit = "seconds"

"""Plays any algorithm against any arms: limits, batches, threads and results."""

"""Benchmarks. Nothing here is installed with the library."""

"""Algorithms that are stated as a few scalar functions, and how those are compiled and run."""

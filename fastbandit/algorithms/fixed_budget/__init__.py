"""Algorithms that spend a given number of pulls in rounds."""

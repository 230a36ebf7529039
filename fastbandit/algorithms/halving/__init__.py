"""Algorithms that keep a planned share of the arms in each round, with a guarantee."""

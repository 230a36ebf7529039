"""Racing. docs/proofs/racing.md defines the words that are used here.

The guarantee rests on every file but `planning`, which only steers.
"""

"""Compiled loops over arrays and scalars. They check nothing and allocate nothing.

A *ragged* argument is a pair `offsets, arms`: trial t owns the entries from `offsets[t]` up to
`offsets[t + 1]`, in no particular order. `ragged.members` says how to read it.
"""

"""The engine for rules.

On few arms it plays many trials side by side, one in each vector lane. On many arms it plays one
trial at a time, with the arms in the lanes, and finds again only what a pull has changed.

A step is a list of stages, each a C function that is compiled when a rule first needs it. One more
C function runs a *phase* of the rule's own methods, so a new rule has only those to compile.
"""

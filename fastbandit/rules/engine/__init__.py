"""The engine for rules, which plays many trials side by side, one in each vector lane.

The loops here are compiled once. They call a rule's methods through one C function, which runs one
*phase* of a step for all lanes, so a new rule has only its own methods to compile.
"""

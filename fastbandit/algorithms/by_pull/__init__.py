"""Algorithms that decide after every pull or two."""

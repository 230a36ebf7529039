"""Loops that decide after every pull."""

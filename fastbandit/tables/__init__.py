"""Reads a table, as people save them."""

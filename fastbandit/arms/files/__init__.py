"""Reads arms and results from tables, as people save them."""

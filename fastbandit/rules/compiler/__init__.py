"""Turns a rule's methods into machine code."""

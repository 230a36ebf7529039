"""Algorithms that pull each arm until the evidence settles its fate."""

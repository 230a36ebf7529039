"""Divergences and confidence bounds."""

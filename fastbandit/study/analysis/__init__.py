"""Summaries, tables, plots and reports. Nothing here runs what a study names."""

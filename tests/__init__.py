"""The tests mirror the package. What they share is in `helpers` and `statistics`."""

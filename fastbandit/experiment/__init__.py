"""Live experiments: the same algorithms, driven by real rewards over days, in one file."""

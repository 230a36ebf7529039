"""The algorithms, by family. `catalogue` has their names and traits."""

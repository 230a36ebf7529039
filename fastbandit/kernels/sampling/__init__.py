"""Random words, and exact draws of rewards."""

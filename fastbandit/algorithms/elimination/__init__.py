"""The algorithms of Jin, Shi, Xiao and Chen (2019)."""

"""The experiments of Jin, Shi, Xiao and Chen (NeurIPS 2019), run again."""

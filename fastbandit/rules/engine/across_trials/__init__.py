"""The stages for few arms, where each vector lane has a trial."""

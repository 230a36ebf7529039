"""The stages for many arms, where one trial is in play and the vector lanes have its arms."""

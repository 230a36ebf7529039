"""Where rewards come from: simulated arms, a user's function, and tables of real arms."""

"""Effects on a network that counts molecules, from Gillespie trajectories."""

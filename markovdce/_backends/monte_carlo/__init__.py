"""Effects estimated from sampled trajectories, with errors that cover the true values."""

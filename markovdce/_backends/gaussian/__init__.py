"""Effects on linear Gaussian systems, in closed form."""

"""Effects over a grid of parameters."""

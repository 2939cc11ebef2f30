"""Grid refinement with an error estimate."""

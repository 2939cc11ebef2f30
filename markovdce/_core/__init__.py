"""State spaces, initial conditions, horizons, entropies and protocols."""

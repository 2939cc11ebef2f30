"""Effects that depend on whole trajectories of an SDE or a map: finite horizons, and the long run."""

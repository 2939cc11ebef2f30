"""Models that are given as equations."""

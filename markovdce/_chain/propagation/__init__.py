"""Propagation over finite horizons."""

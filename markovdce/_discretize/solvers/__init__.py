"""Stationary distributions and time propagation of the generators on grids."""

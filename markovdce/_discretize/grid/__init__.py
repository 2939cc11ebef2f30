"""Grids, and initial distributions on them."""

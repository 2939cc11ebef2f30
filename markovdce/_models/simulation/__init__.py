"""Numerical integration of equations."""

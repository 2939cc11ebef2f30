"""Discretization schemes."""

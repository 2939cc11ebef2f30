"""Readers of Boolean and Bayesian networks."""

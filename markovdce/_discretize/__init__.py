"""Discretization of equation models and reaction networks into Markov chains."""

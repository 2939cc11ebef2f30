"""Estimates from arrays of sampled futures, whichever simulator produced them."""

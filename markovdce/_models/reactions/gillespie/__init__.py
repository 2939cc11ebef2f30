"""Exact simulation of molecule counts by Gillespie's direct method."""

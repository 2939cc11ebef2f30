"""Slow modes, committors and metastable sets of a chain, and its reduction to groups of states."""

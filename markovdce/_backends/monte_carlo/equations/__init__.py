"""Sampled effects on SDEs and maps."""

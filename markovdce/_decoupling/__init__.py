"""Removal of a coupling from a system."""

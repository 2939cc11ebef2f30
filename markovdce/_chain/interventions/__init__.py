"""Interventions on a chain."""

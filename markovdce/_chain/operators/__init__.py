"""Representations of a transition operator."""

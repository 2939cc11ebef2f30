"""Readers of transition matrices and generators."""

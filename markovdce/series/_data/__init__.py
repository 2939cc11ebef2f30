"""Validation of time series data."""

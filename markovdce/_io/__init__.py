"""Readers and writers of models and time series."""

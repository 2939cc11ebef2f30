"""The reader of time series."""

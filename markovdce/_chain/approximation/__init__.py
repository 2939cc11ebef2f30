"""Chains that approximate a model, and the companion chains from which the error of their results is estimated."""

"""Estimators of information and regression statistics."""

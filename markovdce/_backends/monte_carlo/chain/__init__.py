"""The estimators of each quantifier on a chain of mechanisms."""

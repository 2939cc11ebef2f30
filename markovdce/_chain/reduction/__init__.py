"""Exact reduction of a chain of mechanisms to the variables and states that determine a result."""

"""Causal graphs, interventional queries and natural causal effects."""

"""Conditional probability tables, and operations on them."""

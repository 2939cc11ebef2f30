"""Subtraction-free elimination and Krylov eigensolvers."""

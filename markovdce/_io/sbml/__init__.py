"""SBML files, of level 1, 2 or 3."""

from .document import read_sbml

__all__ = ["read_sbml"]

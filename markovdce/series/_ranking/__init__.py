"""Ranking a variable's possible parents by invariance across environments."""

from .api import CRITERIA, Ranking, rank_parents

__all__ = ["CRITERIA", "Ranking", "rank_parents"]

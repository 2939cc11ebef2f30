"""The chemical master equation of a reaction network."""

from .chain import build_master_equation

__all__ = ["build_master_equation"]

"""`markovdce report`."""

from .command import report

__all__ = ["report"]

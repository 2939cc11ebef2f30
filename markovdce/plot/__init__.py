"""Figures of systems, effects and estimates. Each function accepts and returns matplotlib axes."""

from ._distribution import distribution
from ._effects import against, matrix
from ._graph import graph
from ._modes import committor, eigenvectors, metastable_sets, timescales
from ._parents import parents
from ._screen import screen
from ._series import asymmetry, links
from ._trajectory import trajectory

__all__ = [
    "against",
    "asymmetry",
    "committor",
    "distribution",
    "eigenvectors",
    "graph",
    "links",
    "matrix",
    "metastable_sets",
    "parents",
    "screen",
    "timescales",
    "trajectory",
]

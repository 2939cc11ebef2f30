"""Markov chains over named variables, and their distributions. __init__.pyi lists the names, which load lazily."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

"""Chemical reaction networks."""

from .network import ReactionNetwork

__all__ = ["ReactionNetwork"]

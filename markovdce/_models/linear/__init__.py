"""Linear systems with Gaussian noise."""

from .base import LinearSystem
from .models import VAR, LinearSDE

__all__ = ["VAR", "LinearSDE", "LinearSystem"]

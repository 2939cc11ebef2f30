"""The options that select and tune a backend."""

import math
from dataclasses import dataclass

from .._core.entropy import get_information_unit
from .._utils.errors import make_unknown_error
from .._utils.parallel import validate_n_jobs
from .._utils.validation import validate_integer, validate_positive
from .units import INFORMATION

DEFAULT_TOLERANCE = 1e-4
DEFAULT_SAMPLING_TOLERANCE = 0.02
SAMPLING_METHOD = "monte_carlo"
TRAJECTORY_METHOD = "trajectory"
RATE_EQUATION_METHOD = "rate_equations"  # internal: "trajectory" as an approximation of a network's counts
# In order of preference.
BACKEND_NAMES = ("chain", TRAJECTORY_METHOD, "gaussian", "master_equation", "grid", SAMPLING_METHOD)
METHODS = ("auto", "exact", *BACKEND_NAMES)


@dataclass(frozen=True, kw_only=True)
class Options:
    """The validated arguments that change how an effect is computed and reported, but not what it is."""

    method: str = "auto"
    requested_tolerance: float | None = None
    base: float = math.e
    seed: int | None = 0
    n_jobs: int = 1

    def __post_init__(self) -> None:
        if self.method not in (*METHODS, RATE_EQUATION_METHOD):
            raise make_unknown_error("method", self.method, METHODS)
        if self.requested_tolerance is not None:
            validate_positive(self.requested_tolerance, "tolerance")
        get_information_unit(self.base)
        if self.seed is not None:
            validate_integer(self.seed, "seed", 0)
        validate_n_jobs(self.n_jobs)

    @property
    def tolerance(self) -> float:
        """The relative tolerance of the deterministic backends."""
        return float(self.requested_tolerance or DEFAULT_TOLERANCE)

    @property
    def sampling_tolerance(self) -> float:
        """The relative tolerance of the backend "monte_carlo"."""
        return float(self.requested_tolerance or DEFAULT_SAMPLING_TOLERANCE)

    def get_unit_size(self, unit: str) -> float:
        """Return the divisor that converts a value in a backend's `unit` for display."""
        return math.log(self.base) if unit == INFORMATION else 1.0

"""One refinement level: a grid, its chains and their stationary distributions."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..._models.equations.dynamics import Dynamics
from ..._utils.arrays import Array
from ..grid.grid import Grid
from ..schemes.base import GridChain, Scheme
from ..schemes.finite_difference import SignedChain
from ..solvers.signed_generator import SignedGenerator
from ..solvers.stationary_solver import solve_balance_equation
from .subgrid_error import estimate_subgrid_error

REFINEMENT_RATIO = 1.32  # approximate ratio of the cell widths of successive levels
_NON_UNIQUE_HINT = "The result depends on the initial state. Add noise, or restrict `bounds` to one basin."


def compute_refinement_factor(index: int) -> float:
    return round(4 * REFINEMENT_RATIO**index) / 4


@dataclass
class GridLevel:
    """A grid with one chain for each model. Densities below `density_threshold` times the peak may be truncated."""

    grid: Grid
    schemes: Sequence[Scheme]
    chains: list[GridChain]
    index: int
    density_threshold: float
    density: Array = field(default_factory=lambda: np.zeros(0))  # maximum over distributions, each of peak 1
    boundary_error: float = 0.0  # estimated relative truncation error, from the boundary density and the leak
    propagation_error: float = 0.0  # estimated relative error from the time propagation of a generator
    initial_guesses: dict[int, Array] = field(default_factory=dict)  # of the stationary distributions, by model index
    cache: dict[Hashable, Any] = field(default_factory=dict)

    @property
    def refinement_factor(self) -> float:
        """The cell width of the coarsest level divided by the cell width of this level."""
        return compute_refinement_factor(self.index)

    @cached_property
    def subgrid_error(self) -> Array:
        """The estimated relative error, by axis, from features of the equations between cell centres."""
        models = [scheme.model for scheme in self.schemes if scheme.uses_cell_centres]
        errors = [estimate_subgrid_error(model, self.grid, self.density) for model in models]
        return np.max([np.zeros(len(self.grid.axes)), *errors], axis=0)

    def get_stationary(self, model_index: int = 0) -> Array:
        """Return the stationary probability of each state, strictly positive."""
        weights = abs(self.get_signed_stationary(model_index)) + 1e-200
        return weights / weights.sum()

    def get_signed_stationary(self, model_index: int = 0) -> Array:
        """Return the stationary vector with any small negative entries, which make expectations more accurate."""
        if model_index not in self._stationary_cache:
            guess = self.initial_guesses.get(model_index)
            self._stationary_cache[model_index] = self._solve_stationary(self.chains[model_index], guess)
        return self._stationary_cache[model_index]

    @cached_property
    def _stationary_cache(self) -> dict[int, Array]:
        return {}

    def _solve_stationary(self, chain: GridChain, guess: Array | None) -> Array:
        if isinstance(chain, SignedChain):
            return chain.operator.solve_signed_stationary(guess)
        if guess is not None and not chain.continuous:  # rows are nearly dense, so elimination is slow
            weights = solve_balance_equation(lambda p: chain.operator.push_forward(p) - p, guess, 1e-13, 10)
            if weights is not None:
                return weights
        return chain.require_stationary(_NON_UNIQUE_HINT).probabilities

    def get_propagation_chain(self, model_index: int = 0) -> GridChain:
        """Return the chain for time propagation. Generators on grids are too stiff for uniformization."""
        chain = self.chains[model_index]
        if not chain.continuous:
            return chain
        if not isinstance(chain, SignedChain):
            operator = SignedGenerator(chain.operator.to_matrix(), self.grid, self.density_threshold, self.index)
            chain = SignedChain.from_grid(self.grid, operator, chain.leak_rates)
        chain.operator.density = self.density if self.density.size else None
        # A weak effect is a small part of the propagated functions, so its relative error is larger than theirs.
        self.propagation_error = 100 * chain.operator.backward_tolerance
        return chain

    def with_model(self, model_index: int, model: Dynamics) -> GridLevel:
        """Return this level with the model at `model_index` replaced by a similar `model`, on the same grid."""
        old, chains = self.schemes[model_index], list(self.chains)
        scheme = type(old)(model, old.axes, old.points)
        chains[model_index] = scheme.build_chain(self.grid, self.density_threshold, self.index)
        guesses = {k: self.get_stationary(k) for k in self.initial_guesses}
        return replace(self, chains=chains, initial_guesses=guesses, cache={})

"""The interface of discretization schemes, and the chain type that they build."""

from abc import ABC, abstractmethod
from typing import Self

from ..._chain.approximation.chain import ApproximateChain
from ..._chain.operators.base import Operator
from ..._models.equations.dynamics import Dynamics
from ..._utils.arrays import Array
from ..distributions import compute_conditional_stds
from ..grid.axes import Axis, transform_to_coordinates
from ..grid.grid import Grid


class GridChain(ApproximateChain):
    """A Markov chain whose state labels are cell centres.

    Attributes
    ----------
    method : str
        Name of the discretization scheme.
    error : float
        Estimated relative error of the means and covariances of the stationary distribution and of the transitions.
    leak : float
        Stationary probability, per step or per unit time, of a transition that would leave the grid.
    """

    leak_rates: Array  # each state's probability or rate of leaving the grid

    @classmethod
    def from_grid(cls, grid: Grid, operator: Operator, leak_rates: Array) -> Self:
        chain = cls.__new__(cls)
        chain.space, chain.operator, chain.leak_rates = grid.space, operator, leak_rates
        chain._continuous = operator.continuous
        return chain


class Scheme(ABC):
    """A discretization scheme for one model. `points` is a sample of the model's typical states."""

    name: str
    powers: tuple[int, ...] = ()  # powers of the cell width in the error expansion, which extrapolation cancels
    order: float  # highest order of convergence that is assumed after extrapolation
    requires_full_box = False  # whether every cell of the box must be a state
    uses_cell_centres = True  # whether the equations are evaluated only at cell centres
    is_ergodic = True  # whether the chain can be assumed to have a unique stationary distribution
    adapts_widths = False  # whether the cell widths are fitted to the computed stationary distribution
    min_density_threshold = 1e-17  # smallest density, relative to the peak, that is distinguishable from 0

    def __init__(self, model: Dynamics, axes: list[Axis], points: Array):
        self.model, self.axes, self.points = model, axes, points

    @abstractmethod
    def compute_initial_widths(self) -> Array:
        """Return the cell widths of the coarsest useful grid."""

    @abstractmethod
    def compute_max_cell_count(self, grid: Grid) -> float:
        """Return the limit on the number of cells, for cells like those of `grid`."""

    @abstractmethod
    def build_chain(self, grid: Grid, threshold: float, level_index: int) -> GridChain:
        """Build the chain at refinement level `level_index`. Relative densities below `threshold` may be dropped."""

    def estimate_stationary_widths(self) -> Array:
        """Estimate each variable's stationary standard deviation, conditional on the other variables."""
        return compute_conditional_stds(transform_to_coordinates(self.axes, self.points))

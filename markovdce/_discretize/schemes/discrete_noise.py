"""The scheme for a map with discrete noise, whose next value has no density."""

import numpy as np

from ..._models.equations.maps import Map
from ..._utils import memory
from ..._utils.arguments import FrozenDistribution
from ..._utils.arrays import Array
from ..._utils.errors import NotConverged
from ..distributions import is_discrete, transform_from_normal
from ..exploration.pilot_run import create_nan_error
from ..grid.axes import Axis, transform_to_coordinates, transform_to_values
from ..grid.grid import GRID_SIZE_HINT, Grid
from .transition_density import FactoredNystromScheme

_MAX_EVALUATION_COUNT = 2e8  # evaluations of the equations for one chain
_MAX_ATOM_COUNT = 10_000
_TAIL_PROBABILITY, _MAX_SCORE = 1e-13, 7  # truncation of discrete and of continuous noise


class DiscreteNoiseScheme(FactoredNystromScheme):
    """A sum over the noise values, with each next value distributed over four cells by a cubic B-spline.

    At any position in a cell, the spline preserves the mean and adds a third of the squared cell width to the variance.
    The error is therefore smooth in the cell width, and extrapolation cancels it. Rounding lacks that property.
    """

    name = "B-spline shares"
    powers, order = (2, 4, 6), 4

    @classmethod
    def is_applicable(cls, model: Map, axes: list[Axis], points: Array) -> bool:
        used = [noise for axis in axes for noise in model.compiled.used_noise_terms[axis.name]]
        return len(used) == len(set(used)) and any(is_discrete(model.noise[noise]) for noise in used)

    def __init__(self, model: Map, axes: list[Axis], points: Array):
        super().__init__(model, axes, points)
        self.noise_transform.copies = {}  # a copied value is distributed over cells like any other

    def _estimate_sensitivities(self, k: int) -> tuple[dict[str, float], Array]:
        """Return the sensitivity of variable `k`'s next coordinate to each continuous noise score and coordinate."""
        terms, s = self.model.noise, transform_to_coordinates(self.axes, self.points)

        def advance(s: Array, term: str = "", score: float = 0.0) -> Array:
            draws = [transform_from_normal(noise, np.array([score * (name == term)])) for name, noise in terms.items()]
            updated = self.model.compiled.evaluate_update(transform_to_values(self.axes, s), np.array(draws))
            return self.axes[k].to_coordinates(updated[k])

        used_terms = self.model.compiled.used_noise_terms[self.axes[k].name]
        continuous = [name for name in used_terms if not is_discrete(terms[name])]
        gains = {name: float(np.median(abs(advance(s, name, 1) - advance(s)))) for name in continuous}
        step_sizes = 1e-4 * self.estimate_stationary_widths() + 1e-300
        jacobian = [abs(advance(s + step[:, None]) - advance(s)) / step.sum() for step in np.diag(step_sizes)]
        return gains, np.quantile(np.nan_to_num(jacobian), 0.9, axis=1)

    def compute_initial_widths(self) -> Array:
        widths = self.estimate_stationary_widths() / 2.5
        for k in range(len(widths)):
            gains, jacobian = self._estimate_sensitivities(k)
            if gain := max(gains.values(), default=0):
                jacobian[k] = max(jacobian[k], 1)
                widths = np.minimum(widths, 0.6 * gain / (jacobian + 1e-300))
        return widths

    def _build_quadrature_rule(self, grid: Grid, k: int) -> tuple[Array, Array]:
        """Return nodes for all noise terms, and their weights, for integrating the next value of variable `k`."""
        draws, weights, gains = np.zeros((len(self.model.noise), 1)), np.ones(1), self._estimate_sensitivities(k)[0]
        for row, (name, noise) in enumerate(self.model.noise.items()):
            if name in gains:
                scores = np.linspace(-_MAX_SCORE, _MAX_SCORE, int(29 + 3 * _MAX_SCORE * gains[name] / grid.widths[k]))
                nodes, probabilities = transform_from_normal(noise, scores), np.exp(-(scores**2) / 2)
            elif name in self.model.compiled.used_noise_terms[self.axes[k].name]:
                nodes, probabilities = _enumerate_atoms(name, noise)
            else:
                continue
            memory.require_bytes(200 * len(weights) * len(nodes), f"The sum over the noise {name!r}", GRID_SIZE_HINT)
            draws, weights = np.repeat(draws, len(nodes), axis=1), np.outer(weights, probabilities).ravel()
            draws[row] = np.resize(nodes, len(weights))
        return draws, weights / weights.sum()

    def compute_max_cell_count(self, grid: Grid) -> float:
        shape = np.array(grid.active.shape, dtype=float)
        node_counts = [len(self._build_quadrature_rule(grid, k)[1]) for k in range(len(shape))]
        work = sum(shape[self.get_parent_indices(k)].prod() * count for k, count in enumerate(node_counts))
        return min(super().compute_max_cell_count(grid), grid.size * _MAX_EVALUATION_COUNT / work)

    def compute_table(self, grid: Grid, points: Array, k: int, threshold: float) -> tuple[Array, Array]:
        (draws, weights), count = self._build_quadrature_rule(grid, k), grid.active.shape[k]
        table, leaked = np.zeros((points.shape[1], count)), np.zeros(points.shape[1])
        batch_size = max(2**16 // len(weights), 1)
        for first in range(0, len(table), batch_size):
            window = slice(first, first + batch_size)
            rows = np.repeat(np.arange(len(table[window])), len(weights))
            starts = points[:, window][:, rows]
            updated = self.model.compiled.evaluate_update(starts, np.tile(draws, len(table[window])))
            ends = self.model.compiled.apply_boundaries(updated)[k]
            if not np.isfinite(ends).all():
                raise create_nan_error(self.model, starts[:, ~np.isfinite(ends)])
            cell = np.clip((self.axes[k].to_coordinates(ends) - grid.centres[k][0]) / grid.widths[k], -3, count + 2)
            below, probabilities = np.floor(cell), np.resize(weights, len(rows))
            for offset, fraction in enumerate(_compute_spline_weights(cell - below), -1):
                cells, outside = grid.apply_boundary(k, below.astype(int) + offset)
                added = np.bincount(rows * count + cells, probabilities * fraction, table[window].size)
                table[window] += added.reshape(-1, count)
                leaked[window] += np.bincount(rows, probabilities * fraction * outside)
        return table, leaked


def _compute_spline_weights(t: Array) -> list[Array]:
    """Return the weights of the cells at offsets -1 to 2, for a value `t` cell widths above a cell centre."""
    u = 1 - t
    return [u * u * u / 6, 2 / 3 - t * t * (1 - t / 2), 2 / 3 - u * u * (1 - u / 2), t * t * t / 6]


def _enumerate_atoms(name: str, noise: FrozenDistribution) -> tuple[Array, Array]:
    """Return the values of a discrete distribution, and their probabilities."""
    low, high = noise.ppf(_TAIL_PROBABILITY), noise.isf(_TAIL_PROBABILITY)
    family: FrozenDistribution = getattr(noise, "dist", noise)
    if hasattr(family, "xk"):
        return family.xk + (noise.support()[0] - family.xk[0]), family.pk
    if not high - low < _MAX_ATOM_COUNT:
        raise NotConverged(f"The noise {name!r} has over {_MAX_ATOM_COUNT:,} values. Use a continuous distribution.")
    nodes = low + np.arange(round(high - low) + 1)
    return nodes, np.diff(noise.cdf(nodes + 0.5), prepend=0)

"""Initial conditions of equation models, and their discretization on a grid."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, Protocol

import numpy as np

from ..._core.initial import MODEL_START, UNIFORM
from ..._core.state_space import align_axes
from ..._models.equations.dynamics import Dynamics
from ..._utils.arguments import FrozenDistribution, is_distribution, validate_distribution, validate_real
from ..._utils.arrays import Array
from ..._utils.errors import InputError, Undefined, format_names
from ..distributions import compute_conditional_stds, has_density_discontinuity, transform_from_normal
from .grid import Grid

_INTERPOLATION_NODE_COUNT = 10  # nodes of the Lagrange polynomial for a value between cell centres
_RELATIVE_SHIFT = 1e-5  # of a cell, in the difference quotient of that polynomial


class StationaryGrid(Protocol):
    """A grid with the stationary distribution of each model on it. `GridLevel` implements this protocol."""

    grid: Grid

    @property
    def refinement_factor(self) -> float: ...
    def get_stationary(self, model_index: int = 0, /) -> Array: ...
    def get_signed_stationary(self, model_index: int = 0, /) -> Array: ...


@dataclass(frozen=True)
class GridInitialCondition:
    """A product of fixed `values`, independent `distributions`, and one normal distribution of `joint_names`.

    All other variables keep their joint stationary marginal.
    """

    values: Mapping[str, float] = field(default_factory=dict)
    distributions: Mapping[str, FrozenDistribution] = field(default_factory=dict)
    joint_names: tuple[str, ...] = ()
    mean: Array = field(default_factory=lambda: np.zeros(0))
    covariance: Array = field(default_factory=lambda: np.zeros((0, 0)))

    @property
    def names(self) -> set[str]:
        return {*self.values, *self.distributions, *self.joint_names}

    def restrict_to(self, names: Collection[str]) -> GridInitialCondition:
        """Return the marginal initial condition of `names`."""
        values = {name: value for name, value in self.values.items() if name in names}
        distributions = {name: distribution for name, distribution in self.distributions.items() if name in names}
        rows = [row for row, name in enumerate(self.joint_names) if name in names]
        joint = tuple(self.joint_names[row] for row in rows)
        return GridInitialCondition(values, distributions, joint, self.mean[rows], self.covariance[rows][:, rows])

    @property
    def random_part(self) -> GridInitialCondition:
        """The initial condition without the variables that have a fixed value."""
        return self.restrict_to(self.names - set(self.values))

    def with_values(self, values: Mapping[str, float]) -> GridInitialCondition:
        rest = self.restrict_to(self.names - set(values))
        return replace(rest, values={**rest.values, **values})

    def sample_points(self, names: list[str], stationary: Array, rng: np.random.Generator) -> Array:
        """Return a copy of the points `stationary` in which the specified variables are resampled."""
        points, count = stationary.copy(), len(stationary.T)
        for name, value in self.values.items():
            points[names.index(name)] = value
        for name, distribution in self.distributions.items():
            points[names.index(name)] = transform_from_normal(distribution, rng.standard_normal(count))
        normal = np.linalg.cholesky(self.covariance) @ rng.standard_normal((len(self.joint_names), count))
        points[[names.index(name) for name in self.joint_names]] = self.mean[:, None] + normal
        return points

    def compute_max_widths(self, names: list[str], s: Array) -> Array:
        """Return the largest cell widths that resolve the initial densities, given the coordinates `s` of a sample."""
        widths = np.full(len(names), np.inf)
        if rows := [names.index(name) for name in (*self.distributions, *self.joint_names)]:
            widths[rows] = 0.8 * compute_conditional_stds(s[rows])
        return widths

    def compute_weights(self, level: StationaryGrid, model_index: int = 0, *, smoothed: bool = False) -> Array:
        """Return each state's weight. A value between cell centres gives negative weights, unless `smoothed`."""
        grid, marginals = level.grid, {}
        for name, value in self.values.items():
            k = grid.space.axis[name]
            if smoothed:
                marginals[name] = _compute_gaussian_weights(grid, k, value, level.refinement_factor)
            else:
                marginals[name] = compute_interpolation_weights(grid, k, value)
        return self._combine_marginals(level, model_index, marginals)

    def iter_interpolation_terms(self, level: StationaryGrid) -> Iterator[tuple[float, Array]]:
        """Yield (coefficient, distribution) pairs, whose weighted sum interpolates any smooth functional."""
        grid, axis_index = level.grid, level.grid.space.axis
        weights = {name: compute_interpolation_weights(grid, axis_index[name], x) for name, x in self.values.items()}
        for cells in product(*map(np.flatnonzero, weights.values())):
            pairs = list(zip(weights.items(), cells, strict=True))
            marginals = {name: 1.0 * (np.arange(len(row)) == cell) for (name, row), cell in pairs}
            coefficient = math.prod(row[cell] for (_, row), cell in pairs)
            yield coefficient, self._combine_marginals(level, 0, marginals, positive=True)

    def _combine_marginals(
        self, level: StationaryGrid, model_index: int, marginals: Mapping[str, Array], positive: bool = False
    ) -> Array:
        grid, space = level.grid, level.grid.space
        weights = np.ones(1)
        if space.get_other_names(list(self.names)):
            weights = level.get_stationary(model_index) if positive else level.get_signed_stationary(model_index)
            if not self.names:
                return weights
            weights = grid.scatter_to_box(weights).sum(tuple(space.axis[name] for name in self.names), keepdims=True)
        densities = {
            name: _discretize_density(grid, space.axis[name], distribution)
            for name, distribution in self.distributions.items()
        }
        for name, marginal in {**densities, **marginals}.items():
            weights = weights * align_axes(marginal, [space.axis[name]], space.shape)
        if self.joint_names:
            axes = [space.axis[name] for name in self.joint_names]
            x = np.array(np.meshgrid(*(grid.nodes[k] for k in axes), indexing="ij")).reshape(len(axes), -1)
            scores = np.linalg.solve(np.linalg.cholesky(self.covariance), x - self.mean[:, None])
            weights = weights * align_axes(np.exp(-(scores**2).sum(axis=0) / 2), axes, space.shape)
            for k in axes:
                weights = weights * align_axes(grid.cell_lengths[k], [k], space.shape)
        return weights.ravel() / weights.sum()


def compute_interpolation_weights(grid: Grid, k: int, value: float) -> Array:
    """Return the Lagrange weights of the cell centres on axis `k` for interpolation at `value`."""
    count, axis = grid.active.shape[k], grid.axes[k]
    position = (axis.to_coordinates(np.array([value]))[0] - grid.centres[k][0]) / grid.widths[k]
    if (not axis.periodic and not -0.51 < position < count - 0.49) or (axis.curve and not axis.contains_values(value)):
        raise Undefined(
            f"{axis.name} = {value:g} is too far from the system's typical states for one grid. Use a closer value."
        )
    nodes = min(_INTERPOLATION_NODE_COUNT, count)
    first = math.ceil(position - nodes / 2)
    cells = np.arange(nodes) + (first if axis.periodic else np.clip(first, 0, count - nodes))
    is_diagonal = np.eye(nodes, dtype=bool)
    weights = np.where(is_diagonal, 1, (position - cells) / (cells[:, None] - cells + is_diagonal)).prod(axis=1)
    return np.bincount(cells % count, weights, count)


def differentiate_weights(grid: Grid, k: int, weights: Array) -> Array:
    """Return the derivative of the states' `weights` with respect to a shift of the variable on axis `k`."""
    matrix = [
        (compute_interpolation_weights(grid, k, x + step) - compute_interpolation_weights(grid, k, x - step)) / step / 2
        for x, step in zip(grid.nodes[k], _RELATIVE_SHIFT * grid.cell_lengths[k], strict=True)
    ]
    return np.moveaxis(np.tensordot(grid.scatter_to_box(weights), matrix, (k, 0)), -1, k)[grid.active]


def _compute_gaussian_weights(grid: Grid, k: int, value: float, cells: float) -> Array:
    axis = grid.axes[k]
    distance = grid.centres[k] - axis.to_coordinates(np.array([value]))
    if axis.periodic:
        distance = (distance + (axis.high - axis.low) / 2) % (axis.high - axis.low) - (axis.high - axis.low) / 2
    return np.exp(-((distance / grid.widths[k] / cells) ** 2) / 2)


def _discretize_density(grid: Grid, k: int, distribution: FrozenDistribution) -> Array:
    """Return each cell's probability: by the midpoint rule, or from the CDF if the density is discontinuous."""
    if not has_density_discontinuity(distribution):
        return distribution.pdf(grid.nodes[k]) * grid.cell_lengths[k]
    faces = (grid.axes[k].to_values(grid.centres[k] + offset * grid.widths[k]) for offset in (-0.5, 0.5))
    return np.diff([distribution.cdf(x) for x in faces], axis=0)[0]


def parse_initial_condition(model: Dynamics, initial: Any) -> GridInitialCondition:
    """Convert `initial`, or one arm of a variation, to densities and points of the dynamic variables."""
    if initial is None:
        return GridInitialCondition()
    parsed, condition = model.parse_initial(initial), GridInitialCondition()
    if parsed.rest == MODEL_START or not (parsed.joint is None or hasattr(parsed.joint, "cov_object")):
        raise InputError(
            "The initial condition must be a dict of numbers or scipy.stats distributions, or a scipy.stats."
            "multivariate_normal. A Distribution applies only to md.discretize(model), and 'start' to a network."
        )
    entries, free_names = (
        dict(parsed.values),
        [x for x in model.dynamic_variables if x not in model.intervened_variables],
    )
    omitted = [name for name in free_names if name not in entries]
    if parsed.joint is not None:
        mean, covariance = np.asarray(parsed.joint.mean), np.asarray(parsed.joint.cov)
        condition = _parse_multivariate_normal(model.variables, mean, covariance).restrict_to(omitted)
    elif parsed.rest == UNIFORM:
        from scipy.stats import uniform

        limits = {**model.bounds, **model.periodic}
        if unbounded := [name for name in omitted if math.isinf(np.ptp(limits.get(name, (0, math.inf))))]:
            raise InputError(
                f"{format_names(unbounded)} has no `bounds` or `periodic` range, so `initial` cannot be uniform."
            )
        entries |= {name: uniform(limits[name][0], np.ptp(limits[name])) for name in omitted}
    label = "The initial value of {!r}".format
    distributions = {name: validate_distribution(x, label(name)) for name, x in entries.items() if is_distribution(x)}
    values = {name: validate_real(x, label(name)) for name, x in entries.items() if name not in distributions}
    condition = replace(condition, values={**condition.values, **values}, distributions=distributions)
    _validate_support(condition := condition.restrict_to(model.dynamic_variables), model)
    return condition


def _parse_multivariate_normal(names: tuple[str, ...], mean: Array, covariance: Array) -> GridInitialCondition:
    if len(mean) != len(names):
        raise InputError(f"The initial mean has {len(mean)} entries, expected one for each of {format_names(names)}.")
    fixed = {name: float(x) for name, x, v in zip(names, mean, np.diag(covariance), strict=True) if not v}
    condition = GridInitialCondition({}, {}, tuple(names), mean, covariance).with_values(fixed)
    stds = np.sqrt(np.diag(condition.covariance))
    if np.linalg.eigvalsh(condition.covariance / np.outer(stds, stds)).min(initial=1) < 1e-9:
        raise InputError("The initial covariance is singular, so it has no density. Add a small diagonal term.")
    return condition


def _validate_support(condition: GridInitialCondition, model: Dynamics) -> None:
    for name, value in condition.values.items():
        low, high = model.bounds.get(name, (-math.inf, math.inf))
        if not (low <= value <= high and math.isfinite(value)):
            raise InputError(f"The initial value of {name!r} must be finite and in [{low:g}, {high:g}], got {value:g}.")
    for name, distribution in condition.distributions.items():
        if not hasattr(distribution.dist, "pdf"):
            raise InputError(f"The initial distribution of {name!r} has no density. Pass a number or a continuous one.")
    for name, (low, high) in {**model.bounds, **model.periodic}.items():
        if name in condition.distributions or name in condition.joint_names:
            from scipy.stats import norm

            marginal = condition.restrict_to([name])
            distribution = marginal.distributions.get(name) or norm(
                marginal.mean[0], math.sqrt(marginal.covariance[0, 0])
            )
            if (outside := distribution.cdf(low) + distribution.sf(high)) > 1e-9:
                raise InputError(
                    f"The initial distribution of {name!r} has probability {outside:.2g} outside its range "
                    f"[{low:g}, {high:g}]. Pass a distribution whose support lies within that range."
                )

"""The windowed flow on a grid. A window's edges lie between cell centres, so each window is a quadrature rule."""

import math
from functools import reduce

import numpy as np

from ..._core.state_space import Name
from ..._discretize.grid.grid import Grid
from ..._models.equations.dynamics import Dynamics
from ..._utils.arrays import Array, to_dense
from ..._utils.errors import Undefined, format_names
from ..chain.context import ChainContext
from ..chain.quantifiers import compute_initial_joint
from .preconditions import GridModel, find_noise_free_variables


def compute_windowed_flow(
    context: ChainContext,
    grid: Grid,
    min_probability: float,
    source: list[Name],
    initial_window: float,
    distinction_window: float,
) -> float:
    """Compute Smirnov's Eq. 11 on a full box of cells, at one finite horizon. `min_probability` is the noise floor."""
    space, response = grid.space, context.response
    if response.time_count > 1:
        raise Undefined(f"On a grid, finite windows require one time in `horizon`, got {response.time_count}.")
    axes = [space.axis[name] for name in response.target]
    initial_weights, final_weights = (
        reduce(np.kron, [_compute_window_weights(grid, axis_index, window) for axis_index in axes])
        for window in (initial_window, distinction_window)
    )
    volumes = reduce(np.kron, [grid.cell_lengths[axis_index] for axis_index in axes])
    joint = compute_initial_joint(context, source).T
    transitions = np.zeros((*joint.shape, len(joint)))
    transitions[space.project_onto(response.target)[1], space.project_onto(source)[1]] = to_dense(response.to_block())
    reference = np.tensordot(initial_weights * joint.sum(axis=1), transitions, 1)
    alternative = initial_weights @ np.einsum("xy,xyo->xo", joint, transitions)
    total = np.maximum(abs(initial_weights @ joint.sum(axis=1)), 1e-300)[:, None, None]

    def compute_window_entropy(distributions: Array) -> Array:
        distributions = np.maximum(distributions / total, 0) + min_probability
        terms = -np.log(distributions / volumes)
        mean = np.einsum("cyo,co->cy", distributions * terms, final_weights) / (
            abs(np.einsum("cyo,co->cy", distributions, final_weights)) + 1e-300
        )
        return np.clip(mean, terms.min(axis=2), terms.max(axis=2))

    return float((joint * (compute_window_entropy(alternative[:, None]) - compute_window_entropy(reference))).sum())


def validate_windowed_rate(
    model: GridModel, target: list[Name], initial_window: float, distinction_window: float
) -> None:
    """Raise Undefined unless the rate for these windows is 0 (both are 0) or `compute_windowed_rate` applies."""
    windows = f"`initial_window`={initial_window:g} and `distinction_window`={distinction_window:g}"
    noise_parents = set().union(*(model.compiled.noise_parents[str(name)] for name in target))
    if initial_window <= distinction_window and (
        find_noise_free_variables(model, target) or noise_parents - set(target)
    ):
        raise Undefined(
            f"With {windows}, a rate requires noise on {format_names(target)} that does not depend on the source. "
            "Give a finite `horizon`."
        )
    if initial_window and (len(target) > 1 or target[0] in model.bounds or target[0] in model.periodic):
        raise Undefined(
            f"With {windows}, a rate requires one target variable without `bounds` or a `periodic` range, got "
            f"{format_names(target)}. Give a finite `horizon`."
        )


def compute_windowed_rate(
    context: ChainContext, grid: Grid, model: Dynamics, initial_window: float, distinction_window: float
) -> float:
    """Compute Smirnov's Eq. 12 on a full box of cells, for one target variable and windows > 0.

    Both ensembles start from the same density ρ(x) of the target. Averaged over the source's values, their probability
    currents differ by G = ρ δf − ∂(ρ δD), where δ is the mean over the source given x minus that given the window's
    centre, f is the drift and D is half the noise variance. Arrays are indexed by [centre, x].
    """
    from scipy.interpolate import make_interp_spline

    k = grid.space.axis[context.response.target[0]]
    axis, s, lengths = grid.axes[k], grid.centres[k], grid.cell_lengths[k]
    basis = make_interp_spline(s, np.eye(len(s)), k=min(7, len(s) - 1))
    derivative = basis(s, 1).T * grid.widths[k] / lengths  # acts on rows from the right
    probabilities, drift, variance = (
        np.moveaxis(values.reshape(grid.active.shape), k, 0).reshape(len(s), -1)
        for values in (
            context.distribution.probabilities,
            model.compiled.evaluate_drift(grid.points)[k],
            model.compiled.evaluate_noise_covariance(grid.points)[k, k],
        )
    )
    marginal = probabilities.sum(axis=1)
    density, conditionals = marginal / lengths, probabilities / marginal[:, None]
    drifts, diffusions = conditionals @ drift.T, conditionals @ variance.T / 2
    window = min(initial_window, distinction_window)
    weights = _compute_window_weights(grid, k, window) * lengths
    # The lower limit matters only in the tails, where the density is rounding noise.
    masses = np.maximum(weights @ density, 0.3 * density * np.minimum(window, lengths))
    if initial_window < distinction_window:  # the target stays in the window, and its entropy changes by E[∂ δf]
        means = np.diag(drifts)
        slopes = (density * means) @ derivative - means * (density @ derivative) - density * (drifts @ derivative)
        return float(marginal @ ((weights * slopes).sum(axis=1) / masses))
    currents = density * (np.diag(drifts) - drifts) - (density * (np.diag(diffusions) - diffusions)) @ derivative
    log_density = np.log(density)
    entropies = -(weights @ (density * log_density)) / masses
    changes = (weights * (currents @ derivative) * (1 + log_density + entropies[:, None])).sum(axis=1)
    # At a common edge of both windows, diffusion halves the density at once, and the drift shifts that profile.
    for sign in (-1, 1) * (initial_window == distinction_window):
        edges = np.nan_to_num(axis.to_coordinates(grid.nodes[k] + sign * window), nan=sign * np.inf)
        interpolation, is_inside = basis(np.clip(edges, s[0], s[-1])), (s[0] < edges) & (edges < s[-1])
        surprisals = np.log(2 * abs(interpolation @ density) + 1e-300) + entropies
        changes -= sign / 2 * is_inside * (interpolation * currents).sum(axis=1) * surprisals
    return float(marginal @ (changes / masses))


def _compute_window_weights(grid: Grid, axis_index: int, window: float) -> Array:
    """Return the quadrature weight of each cell (column) in the window around each cell centre (row)."""
    from scipy.interpolate import make_interp_spline

    axis, s, x = grid.axes[axis_index], grid.centres[axis_index], grid.nodes[axis_index]
    if window in (0, math.inf):
        return np.ones((len(s), len(s))) if window else np.eye(len(s))
    integral = make_interp_spline(s, np.eye(len(s)) / grid.widths[axis_index], k=min(7, len(s) - 1)).antiderivative()
    faces = s[0] - grid.widths[axis_index] / 2, s[-1] + grid.widths[axis_index] / 2
    low, high = (integral(np.clip(axis.to_coordinates(x + offset), *faces)) for offset in (-window, window))
    return high - low

"""The equilibria of a drift and the fixed points of a map. Every basin of attraction that is convex contains one."""

import numpy as np

from ..._models.equations.dynamics import Dynamics
from ..._models.equations.maps import Map
from ..._symbolic.codegen import CompiledFunction
from ..._symbolic.expressions import TIME, Expression, apply_operation, make_symbol, substitute_symbols
from ..._symbolic.roots import MAX_RESOLVED_MAGNITUDE, EquationSystem
from ..._symbolic.tracing import inline_callables
from ..._utils.arrays import Array
from ..grid.axes import create_uniform_axes, get_axis_limits
from .pilot_simulation import get_noise_mask

_MAX_BOX_COUNT = 8192
_PROBE_COUNT, _MAX_CANDIDATE_COUNT = 2**15, 64
_PROBE_RADIUS = 50  # in standard deviations of the typical points
_MAX_BISECTION_DIMENSION = 4  # the interval search is exponential in the dimension
_LINE_POINT_COUNT, _LINE_RADIUS = 2**13, 1e6  # the spacing is 0.35% of the distance
_NEWTON_WORK, _MIN_GUESS_COUNT, _MAX_GUESS_COUNT = 3e5, 8, 64  # the work is the count times the dimension cubed


def find_equilibria(model: Dynamics, points: Array) -> tuple[Array, Array]:
    """Return the equilibria other than saddles that are accessible from the typical `points`, and their Jacobians.

    The shapes are (d, n) and (n, d, d). For a map, the Jacobian is that of the increment under the median noise.
    """
    names, stds = model.dynamic_variables, points.std(axis=1) + 1e-300
    increments, scales = _build_increments(model), stds + abs(np.median(points, axis=1))
    box, barriers = _find_search_box(model, increments, points, scales)
    system = EquationSystem(increments, names)
    if any(increment.has_callable for increment in increments):
        roots = system.solve_newton(_sample_initial_guesses(system, box, points))
        roots = roots[:, np.unique(np.round(roots / scales[:, None], 6), axis=1, return_index=True)[1]]
        jacobians = np.nan_to_num(system.evaluate_jacobians(roots), posinf=0, neginf=0)
    else:
        roots, jacobians, _ = system.find_isolated_roots(box, scales, _MAX_BOX_COUNT)
    is_candidate = ((barriers[0] + 1e-6 * stds < roots.T) & (barriers[1] - 1e-6 * stds > roots.T)).all(axis=1)
    is_candidate &= np.linalg.det(-jacobians) >= 0  # the indices of the equilibria in a convex basin sum to 1
    return roots[:, is_candidate], jacobians[is_candidate]


def find_basin_points(model: Dynamics, points: Array, dispersed: Array) -> Array:
    """Return states (d, n) in the basins that are accessible from the typical `points`, in any dimension.

    With few variables, they are the equilibria. With more, they are the wells of each variable along its axis, and the
    equilibria that Newton's method finds from those, from each steep change of a coupling, and from `dispersed`.
    """
    if len(points) <= _MAX_BISECTION_DIMENSION:
        return find_equilibria(model, points)[0]
    names, centre, stds = model.dynamic_variables, np.median(points, axis=1), points.std(axis=1)
    increments, scales = _build_increments(model), stds + abs(centre) + 1e-300
    box, barriers = _find_search_box(model, increments, points, scales)
    parents, wells, guesses = [increment.names for increment in increments], [], []
    units = np.where(stds > 1e-6 * scales + 1e-12, stds, 0.1 * scales + 0.1)
    for k, name in enumerate(names):
        ends = np.arcsinh(np.clip((box[:, k] - centre[k]) / units[k], -_LINE_RADIUS, _LINE_RADIUS))
        line = centre[k] + units[k] * np.sinh(np.linspace(ends[0], ends[1], _LINE_POINT_COUNT))
        rows = [increments[k], *(x for x, used in zip(increments, parents, strict=True) if name in used)]
        values = CompiledFunction(rows, names)(*centre[:k], line, *centre[k + 1 :])
        is_axis = np.arange(len(names))[:, None] == k
        wells.append(np.where(is_axis, line[1:][(values[0, :-1] > 0) & (values[0, 1:] <= 0)], centre[:, None]))
        guesses.append(np.where(is_axis, line[_find_steep_points(line, values)], centre[:, None]))
    # Newton's method returns from a great distance in a few steps, which a trajectory with a stiff drift does not.
    remote = centre[:, None] + (dispersed - centre[:, None]) * np.geomspace(1, 1e3, dispersed.shape[1])
    count = int(np.clip(_NEWTON_WORK / len(names) ** 3, _MIN_GUESS_COUNT, _MAX_GUESS_COUNT))
    guesses = [x[:, :: x.shape[1] // count + 1] for x in (np.hstack(wells), np.hstack(guesses), remote)]
    system = EquationSystem(increments, names)
    roots = system.solve_newton(np.clip(np.hstack(guesses).T, *box).T, max_step_count=50, max_halving_count=8)
    roots = roots[:, np.isfinite(roots).all(axis=0)]
    is_saddle = np.linalg.slogdet(-np.nan_to_num(system.evaluate_jacobians(roots))).sign < 0
    candidate_points = np.hstack([*wells, roots[:, ~is_saddle]]).T
    is_accessible = (barriers[0] + 1e-6 * stds < candidate_points) & (barriers[1] - 1e-6 * stds > candidate_points)
    return candidate_points[(is_accessible & (box[0] <= candidate_points) & (box[1] >= candidate_points)).all(axis=1)].T


def _find_steep_points(line: Array, values: Array) -> Array:
    """Return the indices of `line` at which the derivative of a row of `values` has a pronounced local maximum."""
    offset = _LINE_POINT_COUNT // 64
    differences = abs(np.diff(values))
    derivatives = np.where(differences > 1e-9 * abs(values[:, 1:]), differences / np.diff(line), 0)
    inner, size = derivatives[:, offset:-offset], derivatives.shape[1]
    is_peak = (inner > derivatives[:, offset - 1 : size - offset - 1]) & (
        inner >= derivatives[:, offset + 1 : 1 - offset]
    )
    is_peak &= inner > derivatives[:, : -2 * offset] + derivatives[:, 2 * offset :]
    return offset + np.flatnonzero(is_peak.any(axis=0))


def _find_search_box(
    model: Dynamics, increments: list[Expression], points: Array, scales: Array
) -> tuple[Array, Array]:
    """Return the finite box of accessible states and the barriers, each with shape (2, d)."""
    limits, barriers = get_axis_limits(create_uniform_axes(model)), _find_barriers(model, increments, points, scales)
    box = np.clip(np.outer([-MAX_RESOLVED_MAGNITUDE, MAX_RESOLVED_MAGNITUDE], scales), *limits)
    return np.clip(box, *barriers), barriers


def _build_increments(model: Dynamics) -> list[Expression]:
    """Return the drift, or the change in one step of a map. It is also 0 where it points out of a boundary."""
    medians = {name: float(noise.median()) for name, noise in model.noise.items()} if isinstance(model, Map) else {}
    formulas = inline_callables(substitute_symbols(model.compiled.rhs, {TIME: 0.0, **medians}))
    increments = []
    for name, formula in zip(model.dynamic_variables, formulas, strict=True):
        increment = formula if model.continuous else formula - make_symbol(name)
        for operation, limit in zip(("max", "min"), model.bounds.get(name, ()), strict=False):
            if np.isfinite(limit):
                increment = apply_operation(operation, increment, limit - make_symbol(name))
        increments.append(increment)
    return increments


def _find_barriers(model: Dynamics, increments: list[Expression], points: Array, scales: Array) -> Array:
    """Return the values on either side of `points` that each variable cannot cross, with shape (2, d).

    These are the zeros of its noise or, in a map or without noise, 0 if the variable cannot leave that value.
    """
    names, centre = model.dynamic_variables, np.median(points, axis=1)
    barriers = np.outer([-np.inf, np.inf], np.ones(len(names)))
    for k, (name, has_noise) in enumerate(zip(names, get_noise_mask(model), strict=True)):
        zeros = np.zeros(0)
        if not (model.continuous and has_noise):
            formula = increments[k] if model.continuous else inline_callables([model.compiled.rhs[k]])[0]
            zeros = np.zeros(int(substitute_symbols([formula], {name: 0.0})[0].is_constant(0)))
        elif name in model.compiled.noise_parents[name]:
            others = {other: float(x) for other, x in zip(names, centre, strict=True) if other != name}
            row = inline_callables(substitute_symbols(list(model.compiled.amplitudes[k].values()), others))
            if not any(amplitude.has_callable for amplitude in row):
                system = EquationSystem([sum((x**2 for x in row[1:]), row[0] ** 2) if row[1:] else row[0]], [name])
                box = np.outer([-MAX_RESOLVED_MAGNITUDE, MAX_RESOLVED_MAGNITUDE], scales[[k]])
                zeros = system.enclose_roots(box, scales[[k]], _MAX_BOX_COUNT).centres[0]
        barriers[0, k] = zeros[zeros <= points[k].min()].max(initial=-np.inf)
        barriers[1, k] = zeros[zeros >= points[k].max()].min(initial=np.inf)
    return barriers


def _sample_initial_guesses(system: EquationSystem, box: Array, points: Array) -> Array:
    """Return guesses for the equilibria of an opaque function, which has no interval bounds.

    A narrow well has significant probability only if it is deep, so they are the points of a low-discrepancy sequence
    at which the drift is much larger than at the neighbouring points.
    """
    centre, std = np.median(points, axis=1)[:, None], points.std(axis=1)[:, None] + 1e-300
    low, high = np.arcsinh(np.clip((box.T - centre) / std, -_PROBE_RADIUS, _PROBE_RADIUS)).T[:, :, None]
    multiples = np.arange(1, _PROBE_COUNT + 1) * 2 ** (np.arange(1, len(points) + 1) / (len(points) + 1))[:, None]
    sequence = low + (high - low) * (multiples % 1)
    probes = [centre + std * np.sinh(np.clip(sequence + shift, low, high)) for shift in (0, -0.25, 0.25)]
    drift, before, after, typical = (abs(system.evaluate_residuals(x)) for x in (*probes, points))
    excess = np.fmax.reduce(drift / (before + after + typical.mean(axis=1)[:, None]), axis=0)
    return probes[0][:, np.flatnonzero(excess > 2)[:_MAX_CANDIDATE_COUNT]]

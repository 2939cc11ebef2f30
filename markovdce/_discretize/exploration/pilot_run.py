"""The pilot run, which locates a model's stationary distribution without a prior position or scale."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..._models.equations.dynamics import Dynamics
from ..._models.equations.maps import Map
from ..._utils.arguments import is_distribution
from ..._utils.arrays import Array
from ..._utils.errors import InputError, Undefined
from ..distributions import get_family_name, transform_from_normal
from ..grid.axes import (
    Axis,
    create_lamperti_transform,
    create_uniform_axes,
    is_heteroscedastic,
    stretch_axis,
    transform_to_coordinates,
)
from ..grid.singular_boundaries import QuadraticAxis, find_singular_boundaries
from .equilibria import find_equilibria
from .invariant_sets import validate_single_class
from .pilot_simulation import (
    PilotEnsemble,
    PilotSDEIntegrator,
    compute_finite_mask,
    create_pilot_ensemble,
    evaluate_noise_variances,
    get_noise_mask,
)
from .wells import find_plateaus, is_negligible, is_visited, sample_wells

_ENSEMBLE_SIZE, _BATCH_STEP_COUNT = 192, 20
_INITIAL_GUESSES = (0.0, 0.37, 1.3, -0.37, 0.02, 13.0, -1.3, 130.0, 1300.0)
_MAX_BASIN_COUNT = 64
_NEAR_RADIUS = 8  # standard deviations from the main mode; grid expansion covers this range
_INSTABILITY_HINT = "Add a restoring term, or set `bounds` or a `periodic` range."


@dataclass(frozen=True)
class PilotSample:
    """Typical `points` of a model, and `remote_points` in other basins of attraction.

    `transitions` pairs points of a map with their successors. `narrow_wells` has the points of each narrow well, which
    are also in `remote_points`.
    """

    axes: list[Axis]
    points: Array
    remote_points: Array
    transitions: tuple[Array, Array] | None = None
    narrow_wells: Sequence[Array] = ()


def run_pilot_simulation(model: Dynamics) -> PilotSample:
    rng = np.random.default_rng(0)
    initial_points = choose_initial_points(model, rng)
    if not any(get_noise_mask(model)):
        return _sample_attractor(model, initial_points, rng)
    ensemble = create_pilot_ensemble(model, initial_points, rng)
    path = _run_burn_in(model, ensemble)
    points = pool_time_steps(path[-1 :: -max(len(path) // 6, 1) | 1])
    axes = fit_axes(model, points)
    with np.errstate(all="ignore"):
        equilibria, jacobians = find_equilibria(model, points)
        if isinstance(model, Map):
            basins = _sample_map_basins(model, equilibria, points, rng)
            remote = _find_remote_basins(model, axes, points, ensemble, equilibria[:, :0], rng)
            validate_single_class(model, [points[:, [0]], *(basin[:, [0]] for basin in basins)])
            transitions, narrow = (pool_time_steps(path[-7:-1]), pool_time_steps(path[-6:])), []
        else:
            is_stable = np.linalg.eigvals(jacobians).real.max(axis=1, initial=-np.inf) < 0
            wells = sample_wells(model, equilibria[:, is_stable], jacobians[is_stable], points, rng)
            # An equilibrium that is not linearly stable can be a degenerate well, or lie inside a limit cycle.
            others = [x for x in equilibria.T[~is_stable][:_MAX_BASIN_COUNT] if not is_negligible(model, x, points)]
            starts = np.repeat(np.reshape(others, (-1, len(points))).T, 8, axis=1)
            remote = _find_remote_basins(model, axes, points, ensemble, starts, rng)
            basins, narrow = [well.points for well in wells], [well.points for well in wells if well.is_narrow]
            basins, transitions = [*basins, find_plateaus(model, points)], None
    remote = np.hstack([remote, *basins])
    rows = zip(axes, create_uniform_axes(model), remote, strict=True)
    axes = [axis if axis.contains_values(row).all() else uniform for axis, uniform, row in rows]
    return PilotSample(axes, points, remote, transitions, narrow)


def _sample_map_basins(model: Map, fixed_points: Array, points: Array, rng: np.random.Generator) -> list[Array]:
    """Return a sample of the trajectories from each of `fixed_points` that the typical `points` do not cover."""
    if not fixed_points.size:
        return []
    ends = create_pilot_ensemble(model, np.repeat(fixed_points, 32, axis=1), rng).run_steps(3 * _BATCH_STEP_COUNT)[-1]
    samples = [x for x in np.split(ends, fixed_points.shape[1], axis=1) if (abs(x) < 1e100).all()]
    return [x for x in samples if not all(is_visited(point, x.std(axis=1), points) for point in x.T[:8])]


def _sample_attractor(model: Dynamics, starts: Array, rng: np.random.Generator) -> PilotSample:
    """Sample a model without noise. The initial points are perturbed so that the trajectories can separate."""
    perturbed = model.compiled.apply_boundaries(starts[:, :16] * (1 + 1e-6 * rng.standard_normal(starts[:, :16].shape)))
    path = _advance_ensemble(model, create_pilot_ensemble(model, perturbed, rng), 1200)
    before, after = (np.ptp(x, axis=1) + abs(x).max(axis=1) for x in map(pool_time_steps, np.split(path, 3)[1:]))
    axes = create_uniform_axes(model)
    if (growing := (after > 1.25 * before) & [math.isinf(axis.high - axis.low) for axis in axes]).any():
        raise _create_instability_error(axes[int(growing.argmax())].name, "has unbounded mean or variance")
    return PilotSample(axes, pool_time_steps(path[600:]), starts[:, :0])


def _advance_ensemble(model: Dynamics, ensemble: PilotEnsemble, step_count: int) -> Array:
    start = ensemble.points
    path = ensemble.run_steps(step_count)
    if not (is_finite := abs(path) < 1e100).all():
        step, row, trajectory = np.argwhere(~is_finite)[0]
        last = (path[step - 1] if step else start)[:, [trajectory]]
        if np.isnan(path[step, row, trajectory]) and abs(last).max() < 1e20:
            raise create_nan_error(model, last)
        raise _create_instability_error(model.dynamic_variables[row], "diverges to infinity")
    return np.asarray(path)


def pool_time_steps(path: Array) -> Array:
    return np.concatenate(list(path), axis=1)


def create_nan_error(model: Dynamics, points: Array) -> InputError:
    """Return the error for the first of `points` at which an equation is NaN or infinite."""
    state, row = next(iter(np.argwhere(~compute_finite_mask(model, points).T)), (0, 0))
    point, name = points[:, state : state + 1], model.dynamic_variables[row]
    has_finite_drift = model.continuous and np.isfinite(model.compiled.evaluate_drift(point)[row, 0])
    term = "diffusion" if has_finite_drift else model.rhs_name
    location = ", ".join(f"{other} = {x:.4g}" for other, x in zip(model.dynamic_variables, point[:, 0], strict=True))
    return InputError(
        f"The {term} of {name!r} is NaN or infinite at the reachable state {location}. Correct the "
        "equation, or exclude that state with `bounds` or `start`."
    )


def validate_finite(model: Dynamics, points: Array) -> None:
    """Raise InputError if an equation is NaN or infinite at one of `points`."""
    if not compute_finite_mask(model, points).all():
        raise create_nan_error(model, points)


def choose_initial_points(model: Dynamics, rng: np.random.Generator) -> Array:
    best_points, best_score = np.zeros(0), -1.0
    for guess in _INITIAL_GUESSES[not model.continuous :]:
        rows = []
        for axis in create_uniform_axes(model):
            if (start := model.start.get(axis.name)) is not None:
                scores = rng.standard_normal(_ENSEMBLE_SIZE)
                rows.append(
                    transform_from_normal(start, scores) if is_distribution(start) else np.full(_ENSEMBLE_SIZE, start)
                )
            elif math.isfinite(axis.high - axis.low):
                rows.append(rng.uniform(axis.low, axis.high, _ENSEMBLE_SIZE))
            else:
                rows.append(np.full(_ENSEMBLE_SIZE, guess))
        points = model.compiled.apply_boundaries(np.array(rows, dtype=float))
        score = compute_finite_mask(model, points).all(axis=0).mean()
        if score == 1 and model.continuous:  # a state at which the noise vanishes may be absorbing
            score += (evaluate_noise_variances(model, points) > 0).mean()
        if score > best_score:
            best_points, best_score = points, score
        if best_score == 1 + model.continuous:
            break
    if best_score < 1:
        raise create_nan_error(model, best_points)
    return best_points


def _create_instability_error(name: str, reason: str) -> Undefined:
    message = f"The system is unstable and has no stationary distribution: {name!r} {reason}."
    return Undefined(f"{message} {_INSTABILITY_HINT}")


def _run_burn_in(model: Dynamics, ensemble: PilotEnsemble) -> Array:
    """Advance `ensemble` until its quantiles stop changing, and return the last batch of states."""
    axes, previous = create_uniform_axes(model), None
    unbounded = np.array([math.isinf(axis.high - axis.low) for axis in axes])
    for steps in [_BATCH_STEP_COUNT] * 3 + [_BATCH_STEP_COUNT * 2**k for k in range(1, 6 if model.continuous else 11)]:
        for _ in range(max(steps // (4 * _BATCH_STEP_COUNT), 1)):
            path = _advance_ensemble(model, ensemble, min(steps, 4 * _BATCH_STEP_COUNT))
        low, median, high = np.quantile(pool_time_steps(path[-_BATCH_STEP_COUNT // 2 :]), [0.1, 0.5, 0.9], axis=1)
        width = high - low + 1e-13 * abs(median)
        if previous is not None:
            is_changing = (abs(median - previous[0]) > 0.3 * width) | (abs(width - previous[1]) > 0.15 * width)
            if not (is_changing & [not axis.periodic for axis in axes]).any():
                return path
            growing = is_changing & unbounded & (width + abs(median) > previous[1] + abs(previous[0]))
        previous = median, width
    if growing.any():
        raise _create_instability_error(axes[int(growing.argmax())].name, "has unbounded mean or variance")
    return path


def fit_axes(model: Dynamics, points: Array) -> list[Axis]:
    """Return the axes, stretched wherever that makes multiplicative noise more uniform."""
    fit = partial(_fit_map_axis, model) if isinstance(model, Map) else partial(_fit_sde_axis, model)
    return [axis if axis.periodic else fit(axis, k, points) for k, axis in enumerate(create_uniform_axes(model))]


def _fit_sde_axis(model: Dynamics, axis: Axis, k: int, points: Array) -> Axis:
    if axis.name not in model.compiled.noise_parents[axis.name]:
        return axis
    if (is_singular := find_singular_boundaries(model, points)[:, k]).any():
        return QuadraticAxis.from_uniform(replace(axis, low=0.0) if is_singular[0] and math.isinf(axis.low) else axis)
    noise, centre = np.sqrt(model.compiled.evaluate_noise_covariance(points)[k, k]), np.median(points, axis=1)
    if not is_heteroscedastic(noise):
        return axis

    def evaluate_amplitude(x: Array) -> Array:
        states = np.repeat(centre[:, None], len(x), axis=1)
        states[k] = x
        return np.sqrt(model.compiled.evaluate_noise_covariance(states)[k, k])

    std = np.ptp(np.quantile(points[k], [0.3, 0.7])) / evaluate_amplitude(centre[[k]])[0]
    for lower_bound in (-math.inf, *([max(axis.low, 0.0)] if points[k].min() > 0 else [])):
        transform = create_lamperti_transform(evaluate_amplitude, centre[k], lower_bound)
        if (stretched := stretch_axis(axis, transform, std, points[k], noise)) is not axis:
            return stretched
    return axis


def _fit_map_axis(model: Map, axis: Axis, k: int, points: Array) -> Axis:
    """Stretch `axis` by the next value from the median state, as a function of its single normal noise term."""
    used, terms = model.compiled.used_noise_terms[axis.name], model.noise
    if model.compiled.has_affine_noise or len(used) != 1 or get_family_name(terms[next(iter(used))]) != "norm":
        return axis

    def evaluate_update(states: Array, scores: Array) -> Array:
        draws = [transform_from_normal(noise, scores * (name in used)) for name, noise in terms.items()]
        return model.compiled.evaluate_update(states, np.array(draws))[k]

    scores, centre = np.random.default_rng(0).standard_normal(points.shape[1:]), np.median(points, axis=1)[:, None]
    x = evaluate_update(points, scores)
    derivatives = (evaluate_update(points, scores + 1e-4) - x) / 1e-4
    if not is_heteroscedastic(abs(derivatives)):
        return axis
    std = np.ptp(np.quantile(x, [0.3, 0.7])) / np.median(abs(derivatives))
    return stretch_axis(axis, lambda s: evaluate_update(centre, s * np.sign(derivatives[0])), std, x, abs(derivatives))


def _find_remote_basins(
    model: Dynamics, axes: list[Axis], points: Array, ensemble: PilotEnsemble, starts: Array, rng: np.random.Generator
) -> Array:
    """Return the points at which trajectories remain, from `starts` or after a large noise increment.

    Raise Undefined if one diverges.
    """
    coordinates = transform_to_coordinates(axes, points)
    centre, std = np.median(coordinates, axis=1)[:, None], coordinates.std(axis=1)[:, None] + 1e-300
    std[[axis.periodic for axis in axes]] = np.inf

    def compute_distances(x: Array) -> Array:
        """Return each variable's distance in standard deviations, or NaN outside a stretched axis."""
        s = transform_to_coordinates(axes, np.where(np.isnan(x), 0, x))
        out_of_range = [~axis.contains_values(row) for axis, row in zip(axes, x, strict=True)]
        return np.where(np.isnan(x) | out_of_range, np.nan, abs(s - centre) / std)

    with np.errstate(all="ignore"):
        starts = np.hstack([_apply_large_noise(model, points, rng), starts])
        starts = starts[:, compute_finite_mask(model, starts).all(axis=0)]
        radius = compute_distances(starts).max(axis=0)
        starts, radius = starts[:, radius < 1e6], radius[radius < 1e6]
        if not len(radius):
            return starts
        exploratory = create_pilot_ensemble(model, starts, rng)
        min_advance = -np.inf
        if isinstance(exploratory, PilotSDEIntegrator) and isinstance(ensemble, PilotSDEIntegrator):
            exploratory.time_scales = ensemble.estimate_time_scales()
            min_advance = exploratory.time_scales.min()
        baseline, stall_counts, is_remote = (np.full(len(radius), np.inf), np.zeros(len(radius)), radius > 0)
        for _ in range(40):
            previous_times = exploratory.times.copy()
            path = exploratory.run_steps(_BATCH_STEP_COUNT)
            # A trajectory that needs tiny steps has stalled numerically, which is no evidence of a well.
            has_advanced = exploratory.times - previous_times > min_advance
            distances = compute_distances(pool_time_steps(path)).reshape(len(axes), _BATCH_STEP_COUNT, -1)
            # Transient growth of one variable is allowed only while another variable is still returning.
            diverges = ((distances < _NEAR_RADIUS) | (distances > 2 * radius)).all(axis=0) & (
                distances > 1e6 * (1 + radius)
            )
            diverges &= is_remote & (np.diff(distances, axis=1, prepend=np.inf) > 0)
            if diverges.any():
                name = axes[np.argwhere(diverges)[0, 0]].name
                raise _create_instability_error(name, "escapes to infinity after a large noise increment")
            distance = distances.max(axis=(0, 1))
            is_remote &= (distances.max(axis=0)[-_BATCH_STEP_COUNT // 2 :].max(axis=0) > _NEAR_RADIUS) & (
                distance < 1e50
            )
            stall_counts += (distance > baseline) & has_advanced
            stall_counts[distance > 2 * baseline] = 0
            baseline = np.where(distance > 2 * baseline, distance, np.minimum(distance, baseline))
            if (stall_counts[is_remote] >= 4).all():
                break
        remote = pool_time_steps(path[::2, :, is_remote & (stall_counts >= 4)])
        return remote[:, _is_in_well(model, remote, points)] if model.continuous and remote.size else remote


def _is_in_well(model: Dynamics, points: Array, typical_points: Array) -> Array:
    """Return which `points` the drift confines, excluding flat regions and slow manifolds."""
    offsets = points - np.median(typical_points, axis=1)[:, None]
    farthest = (
        (abs(offsets) / (typical_points.std(axis=1)[:, None] + 1e-300)).argmax(axis=0),
        np.arange(points.shape[1]),
    )
    rates = abs(np.linalg.eigvals(np.nan_to_num(model.compiled.evaluate_jacobian(points)).T))
    is_confined = rates.min(axis=1) * offsets[farthest] ** 2 >= 10 * evaluate_noise_variances(model, points)[farthest]
    for _ in range(6):  # relaxes only the fast variables
        points = points + _compute_implicit_step(model, points, rates.max(axis=1) / 30)
    is_far_from_equilibrium = abs(_compute_implicit_step(model, points, np.zeros(len(rates)))) > abs(offsets) / 4
    is_returning = (is_far_from_equilibrium & (abs(offsets) > _NEAR_RADIUS * typical_points.std(axis=1)[:, None])).any(
        axis=0
    )
    return is_confined & ~(is_returning & (rates.max(axis=1) > 1e3 * rates.min(axis=1)))


def _compute_implicit_step(model: Dynamics, points: Array, rates: Array) -> Array:
    """Return the backward Euler increment for the step sizes 1/`rates`. A rate of 0 gives a Newton step."""
    jacobians = np.nan_to_num(model.compiled.evaluate_jacobian(points), posinf=0, neginf=0).transpose(2, 0, 1)
    inverses = np.linalg.pinv(rates[:, None, None] * np.eye(len(points)) - jacobians, 0)
    return np.einsum("nij,jn->in", inverses, model.compiled.evaluate_drift(points))


def _apply_large_noise(model: Dynamics, points: Array, rng: np.random.Generator) -> Array:
    count = 96
    starts, dimension = points[:, :count], len(model.noise) if isinstance(model, Map) else len(points)
    increments = rng.standard_normal((dimension, count))
    # If one variable scales another's noise, the noise cannot produce a long displacement along a straight line.
    is_coupled = model.continuous and any(parents - {name} for name, parents in model.compiled.noise_parents.items())
    increments *= np.geomspace(3, 10 if is_coupled else 1000, count) / np.linalg.norm(increments, axis=0)
    if not isinstance(model, Map):
        has_noise = evaluate_noise_variances(model, starts) > 0
        return model.compiled.apply_boundaries(starts + increments * has_noise * points.std(axis=1)[:, None])
    draws = [
        transform_from_normal(distribution, row if get_family_name(distribution) == "norm" else np.clip(row, -5, 5))
        for distribution, row in zip(model.noise.values(), increments, strict=True)
    ]
    return model.compiled.apply_boundaries(model.compiled.evaluate_update(starts, np.reshape(draws, increments.shape)))

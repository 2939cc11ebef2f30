"""Grids that contain the transient distributions up to a horizon, and resolve the target's distribution there."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ..._chain import Distribution
from ..._core.horizon import RATE, Horizon
from ..._core.state_space import Name
from ..._models.equations.dynamics import Dynamics
from ..._utils.arrays import Array
from ..._utils.errors import Undefined
from ..exploration.pilot_run import PilotSample, fit_axes, pool_time_steps, validate_finite
from ..exploration.pilot_simulation import PilotSDEIntegrator, create_pilot_ensemble
from ..grid.axes import transform_to_coordinates
from ..grid.grid import GRID_SIZE_HINT
from ..grid.initial_distribution import GridInitialCondition
from ..schemes.base import Scheme
from ..schemes.finite_difference import SignedChain
from ..schemes.finite_volume import DiffusionScheme
from .driver import compute_density_threshold, get_hierarchies, get_pilot_sample, get_stationary_hierarchies
from .hierarchy import GridHierarchy, GridRequirements
from .level import GridLevel

type Arm = tuple[int, GridInitialCondition]  # the index of a model, and its initial condition

_SAMPLE_COUNT = 192
_MIN_REMOTE_DISTANCE = 30  # standard deviations; a grid without such a value spans about 12
_CHECKPOINT_COUNT = 4  # times up to the horizon at which the grid must contain the distribution
_MAX_PILOT_STEP_COUNT = 64  # iterations of a map that are simulated to find the domain


def get_transient_hierarchies(
    models: Sequence[Dynamics],
    arms: Sequence[Arm],
    target: Sequence[Name],
    horizon: Horizon,
    tolerance: float,
    independent_variables: Sequence[Name] = (),
) -> Iterator[GridHierarchy]:
    """Return the hierarchies to try for propagating `arms` to `horizon`.

    The grids also contain the distributions in which `independent_variables` start independent of the other variables.
    """
    names, continuous = list(models[0].dynamic_variables), models[0].continuous
    times = [] if horizon in (RATE, math.inf) else list(np.atleast_1d(horizon))
    has_initial = horizon != math.inf and any(initial.names for _, initial in arms)
    if len(models) == 1 and not has_initial and not (times and (continuous or independent_variables)):
        return get_stationary_hierarchies(models[0], tolerance)
    requirements, end_time = GridRequirements(compute_density_threshold(tolerance)), max(times, default=0)
    rows, time_steps = [names.index(str(name)) for name in target], np.diff(times, prepend=0)
    cache_key = tuple(rows), horizon, requirements.density_threshold
    if not has_initial and not (times and independent_variables):
        requirements = replace(requirements, max_widths=partial(_compute_max_widths, rows, time_steps, [], []))
        return get_hierarchies(models, requirements, cache_key=cache_key if len(models) == 1 else None)

    rng = np.random.default_rng(0)
    # Without a finite horizon, a fixed initial value gives no scale, so the stationary distribution must supply it.
    stationary = any(len(initial.names) < len(names) or (initial.values and not times) for _, initial in arms)
    samples, paths = [], []
    for index, initial in arms:
        points = get_pilot_sample(models[index]).points if stationary else np.zeros((len(names), 1))
        samples.append(initial.sample_points(names, points[:, rng.integers(points.shape[1], size=_SAMPLE_COUNT)], rng))
        shuffled = [np.roll(x, name in independent_variables) for name, x in zip(names, samples[-1], strict=True)]
        initial_points = models[index].compiled.apply_boundaries(np.array(shuffled))
        paths.append(_simulate_trajectories(models[index], initial_points, end_time, rng))
    requirements = replace(
        requirements,
        requires_full_box=True,
        stationary=stationary,
        seed_points=np.hstack([pool_time_steps(path) for path in paths]),
        transient_distributions=partial(
            _iter_transient_distributions, arms, independent_variables if times else (), end_time
        ),
        max_widths=partial(_compute_max_widths, rows, time_steps, arms, samples),
        size_hint=_create_size_hint(names, arms, get_pilot_sample(models[0]).points if stationary else paths[0][-1]),
    )
    if not has_initial:
        return get_hierarchies(models, requirements, cache_key=(*cache_key, tuple(independent_variables)))
    pilot_samples = None
    if not stationary:
        endpoints = np.hstack([path[-1] for path in paths])
        pilot_samples = [PilotSample(fit_axes(models[0], endpoints), endpoints, endpoints[:, :0])] * len(models)
    return get_hierarchies(models, requirements, pilot_samples=pilot_samples)


def _create_size_hint(names: list[str], arms: Sequence[Arm], typical_points: Array) -> str:
    """Return the fix for an oversized grid. It names the initial value that is farthest from `typical_points`."""
    means, stds = typical_points.mean(axis=1), typical_points.std(axis=1)
    distances = [
        (abs(initial.values[name] - mean) / std, name, initial.values[name], mean)
        for _, initial in arms
        for name, mean, std in zip(names, means, stds, strict=True)
        if name in initial.values and std > 0
    ]
    if not distances or max(distances)[0] < _MIN_REMOTE_DISTANCE:
        return GRID_SIZE_HINT
    distance, name, value, mean = max(distances)
    return (
        f"The grid must extend to {name} = {value:g}, which is {distance:.2g} standard deviations from the typical "
        f"value {mean:.2g}. Use a closer value in `values` or `initial`."
    )


def _simulate_trajectories(model: Dynamics, points: Array, time: float, rng: np.random.Generator) -> Array:
    """Return pilot trajectories from `points` up to `time`, with shape (steps, d, n)."""
    validate_finite(model, points)
    ensemble, path = create_pilot_ensemble(model, points, rng), [points]
    if not model.continuous:
        path += list(ensemble.run_steps(min(int(time), _MAX_PILOT_STEP_COUNT)))
    while isinstance(ensemble, PilotSDEIntegrator) and len(path) < 400 and ensemble.times.min() < time * (1 - 1e-9):
        path += list(ensemble.run_steps(5, time))
    if not (is_finite := abs(np.array(path)) < 1e100).all():
        raise Undefined(
            f"{model.dynamic_variables[np.argwhere(~is_finite)[0, 1]]!r} becomes infinite or NaN within "
            f"`horizon`={time:g} from this initial condition. Reduce `horizon`."
        )
    return np.array(path)


def _compute_max_widths(
    target: list[int], time_steps: Array, arms: Sequence[Arm], samples: list[Array], scheme: Scheme
) -> Array:
    names = [axis.name for axis in scheme.axes]
    widths = [
        initial.compute_max_widths(names, transform_to_coordinates(scheme.axes, points))
        for (_, initial), points in zip(arms, samples, strict=True)
    ]
    if isinstance(scheme, DiffusionScheme):
        widths += [scheme.estimate_kernel_widths(target, time_step) for time_step in time_steps]
    return np.min([np.full(len(names), np.inf), *widths], axis=0)


def _iter_transient_distributions(
    arms: Sequence[Arm], independent_variables: Sequence[Name], time: float, level: GridLevel
) -> Iterator[Array]:
    """Yield the distributions at checkpoints up to `time`. The arms of one model are propagated as their sum."""
    for index, chain in enumerate(map(level.get_propagation_chain, range(len(level.chains)))):
        arm_weights = [initial.compute_weights(level, index, smoothed=True) for k, initial in arms if k == index]
        if not arm_weights:
            continue
        weights = np.sum([vector / vector.max() for vector in arm_weights], axis=0)
        if independent_variables:
            joint = Distribution(level.grid.space, weights)
            weights = joint.replace_marginal(independent_variables, joint.marginal(independent_variables).probabilities)
        yield weights
        if not isinstance(chain, SignedChain):
            for _ in range(min(int(time), _MAX_PILOT_STEP_COUNT)):
                yield (weights := chain.operator.propagate_block(weights, 1, forward=True))
        elif time:
            yield from chain.operator.propagate_to_checkpoints(weights, time, _CHECKPOINT_COUNT, forward=True)

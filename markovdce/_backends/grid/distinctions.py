"""Distinctions between two predictive distributions on one grid."""

import math
from typing import Any

import numpy as np

from ..._chain import Distribution
from ..._chain.response import iter_responses
from ..._core.horizon import RATE, Horizon
from ..._core.state_space import Name, StateSpace
from ..._discretize.grid.grid import Grid
from ..._discretize.refinement.level import GridLevel
from ..._discretize.refinement.transient_domain import Arm
from ..._quantifiers.dce import DynamicalCausalEffect
from ..._quantifiers.units import INFORMATION, SQUARED_UNITS, TARGET_UNITS
from ..._utils.arrays import Array
from ..._utils.errors import Undefined
from ..chain.distinctions import DISTINCTIONS, create_custom_distinction
from .quantifiers import DIVERGENCE_FLOOR, compute_log_volumes, get_min_probability

MOMENT_FLOOR = 1e-4  # the tolerance is absolute below this fraction of the target's standard deviation
_MAX_INTERPOLATED_OUTCOMES = 10**6


def compare_arms(level: GridLevel, pair: tuple[Arm, Arm], quantifier: DynamicalCausalEffect) -> tuple[Any, Any]:
    """Return the distinction between the two arms of a variation, and the floor of its tolerance."""
    name, horizon = quantifier.distinction, quantifier.horizon
    if name == "mean" and isinstance(horizon, tuple):  # means do not need the joint distribution
        values, floors = zip(*(_compare_at_horizon(level, pair, quantifier, time) for time in horizon), strict=True)
        return np.concatenate(values), np.concatenate(floors)
    return _compare_at_horizon(level, pair, quantifier, horizon)


def _compare_at_horizon(
    level: GridLevel, pair: tuple[Arm, Arm], quantifier: DynamicalCausalEffect, horizon: Horizon
) -> tuple[Any, Any]:
    name, grid = quantifier.distinction, level.grid
    distinction = create_custom_distinction(name) if callable(name) else DISTINCTIONS[name]
    (space, reference), (_, alternative) = (_predict_target(level, arm, quantifier.target, horizon) for arm in pair)
    initial = (
        grid.space.sum_onto(pair[0][1].compute_weights(level, pair[0][0]), quantifier.target)
        if horizon == RATE
        else reference
    )
    points = space.get_coordinates()
    stds = np.sqrt(abs(initial @ (points - initial @ points) ** 2))
    scales = {TARGET_UNITS: stds, SQUARED_UNITS: np.prod(stds**2)}
    floor = (DIVERGENCE_FLOOR if name in ("kl", "js") else MOMENT_FLOOR) * scales.get(quantifier.unit, 1.0)
    if horizon == RATE:
        floor = floor * max(abs(reference).sum(), abs(alternative).sum(), 1e-300)
    volume_term = (alternative - reference) @ compute_log_volumes(grid, space) if name == "entropy" else 0.0
    if name == "wasserstein" and len(space.names) > 1:
        raise Undefined("On a grid, 'wasserstein' requires one variable at one time. Use 'js' or 'total_variation'.")
    if name in ("total_variation", "wasserstein"):
        space, (initial, reference, alternative) = _interpolate_distributions(
            grid, space, np.array([initial, reference, alternative])
        )
    if quantifier.unit == INFORMATION or callable(name):
        initial = _make_positive(initial, level)
        reference, alternative = (
            (reference, alternative) if horizon == RATE else (initial, _make_positive(alternative, level))
        )
    if horizon == RATE:
        return distinction.compute_rate(Distribution(space, initial), reference, alternative) + volume_term, floor
    return distinction.compare_distributions(
        Distribution(space, reference), Distribution(space, alternative)
    ) + volume_term, floor


def _make_positive(probabilities: Array, level: GridLevel) -> Array:
    probabilities = abs(probabilities) + get_min_probability(level)
    return probabilities / probabilities.sum()


def _predict_target(level: GridLevel, arm: Arm, target: list[Name], horizon: Horizon) -> tuple[StateSpace, Array]:
    """Return the target's state space and its distribution at `horizon` or, for a rate, the time derivative."""
    (model_index, initial), space = arm, level.grid.space
    chain = level.get_propagation_chain(model_index)
    probabilities = (
        level.get_signed_stationary(model_index) if horizon == math.inf else initial.compute_weights(level, model_index)
    )
    if isinstance(horizon, tuple):
        if (key := (model_index, tuple(target), horizon)) not in level.cache:
            level.cache[key] = next(iter_responses(chain, target, [horizon]))
        return level.cache[key].outcome_space, level.cache[key].sum_rows_by(probabilities, [])[0]
    if isinstance(horizon, str):
        return space.get_subspace(target), space.sum_onto(chain.operator.push_forward(probabilities), target)
    if horizon < math.inf:
        probabilities = chain.operator.propagate_block(probabilities, horizon, forward=True)
    return space.get_subspace(target), space.sum_onto(probabilities, target) / probabilities.sum()


def _interpolate_distributions(grid: Grid, space: StateSpace, distributions: Array) -> tuple[StateSpace, Array]:
    """Interpolate onto finer cells, because a sum over cells is inaccurate where two densities cross."""
    from scipy.interpolate import make_interp_spline

    box = np.zeros((len(distributions), *space.shape))
    np.moveaxis(box, 0, -1)[tuple(map(space.get_column, space.names))] = distributions.T
    subdivisions = int(np.clip((_MAX_INTERPOLATED_OUTCOMES / math.prod(space.shape)) ** (1 / len(space.shape)), 1, 256))
    labels = {}
    for axis, name in enumerate(space.names, 1):
        k = grid.space.axis[name if isinstance(name, str) else name[0]]
        s = grid.centres[k]
        fine = s[0] + ((np.arange(len(s) * subdivisions) + 0.5) / subdivisions - 0.5) * grid.widths[k]
        box = make_interp_spline(s, box, k=min(7, len(s) - 1), axis=axis)(fine) / subdivisions
        labels[name] = tuple(grid.axes[k].to_values(fine).tolist())
    return StateSpace(labels), box.reshape(len(distributions), -1)

"""Rates of distinctions that depend only on the initial drift and noise covariance."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._core.state_space import StateSpace
from ..._discretize.refinement.level import GridLevel
from ..._discretize.refinement.transient_domain import Arm
from ..._models.equations.differential import SDE
from ..._quantifiers.dce import DynamicalCausalEffect
from ..._utils.errors import Undefined
from .distinctions import MOMENT_FLOOR
from .information_rates import WeightedPoints, whiten_signal
from .preconditions import GridModel


def requires_generator(model: GridModel, pairs: Sequence[tuple[Arm, Arm]], quantifier: DynamicalCausalEffect) -> bool:
    """Return whether the rate depends on the evolution of the target's density, beyond its drift and noise."""
    is_fixed = [name in initial.values for pair in pairs for _, initial in pair for name in quantifier.target]
    if all(is_fixed):
        return False
    if quantifier.distinction == "mean":
        return bool(set(quantifier.target) & {*model.bounds, *model.periodic})
    if any(is_fixed):
        raise _create_no_rate_error()
    return True


def _create_no_rate_error() -> Undefined:
    return Undefined("`distinction` has no rate on a grid if the target starts at one value. Give a finite `horizon`.")


def compute_rate_from_drifts(
    level: GridLevel | None, models: Sequence[GridModel], pair: tuple[Arm, Arm], quantifier: DynamicalCausalEffect
) -> tuple[Any, Any]:
    """Return the rate and the floor of its tolerance. If `level` is None, both arms start from single states."""
    drifts, noises, drift_scales, is_noise_constant = [], [], [], True
    for model_index, initial in pair:
        model = models[model_index]
        assert isinstance(model, SDE)  # only an SDE has both noise and rates
        if level:
            distribution = WeightedPoints.from_level(level, initial, model_index)
        else:
            distribution = WeightedPoints(StateSpace({}), np.ones(1), initial.values)
        points, rows = (
            distribution.get_points(model),
            [model.dynamic_variables.index(name) for name in quantifier.target],
        )
        drift = model.compiled.evaluate_drift(points)[rows]
        drifts.append(drift @ distribution.probabilities)
        drift_scales.append(abs(drift) @ abs(distribution.probabilities))
        noises.append(model.compiled.evaluate_noise_covariance(points)[np.ix_(rows, rows)] @ distribution.probabilities)
        is_noise_constant &= all(
            model.compiled.noise_parents[str(name)] <= set(initial.values) for name in quantifier.target
        )
    name, shift, floor = quantifier.distinction, drifts[1] - drifts[0], MOMENT_FLOOR * np.max(drift_scales, axis=0)
    if name == "mean":
        return shift, floor
    if name == "variance":  # the determinant of several variances is of higher order in time
        return (noises[1] - noises[0]).item() * 1.0 if len(shift) == 1 else 0.0, MOMENT_FLOOR * noises[0].max()
    if not is_noise_constant or name not in ("kl", "js", "wasserstein"):
        raise _create_no_rate_error()
    if not np.allclose(noises[0], noises[1], rtol=1e-12, atol=0):
        return math.inf, 0.0
    if name == "wasserstein":
        return np.linalg.norm(shift), floor.max()
    if not np.diag(noises[0]).all():
        raise _create_no_rate_error()
    whitened = whiten_signal(noises[0][:, :, None], shift[:, None])
    value = math.inf if whitened is None else (whitened**2).sum() / (2 if name == "kl" else 8)
    return value, (floor**2 / np.diag(noises[0])).sum()

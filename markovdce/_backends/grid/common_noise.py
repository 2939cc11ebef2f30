"""The mean square difference of two trajectories with common noise.

The pair has twice as many variables and a singular distribution, so a grid cannot represent it. The expectation over
the noise is estimated, with its error, from independently scrambled Sobol point sets.
"""

import math
from collections.abc import Sequence

import numpy as np

from ..._discretize.model_reduction import find_model_ancestors, reduce_model
from ..._discretize.refinement.driver import create_tolerance_error, validate_equations
from ..._discretize.refinement.transient_domain import Arm
from ..._discretize.schemes.quasi_monte_carlo import BatchIntegrator, generate_sobol_points
from ..._quantifiers.dce import DynamicalCausalEffect
from ..._quantifiers.options import Options
from ..._utils.arrays import Array
from ..._utils.errors import Undefined, format_names
from ..base import ValueAndError
from .preconditions import GridModel

_SOBOL_SET_COUNT = 8
_MAX_STEP_COUNT = 3e7  # summed over all trajectories of one estimate


def compute_same_noise(
    models: Sequence[GridModel], pairs: Sequence[tuple[Arm, Arm]], quantifier: DynamicalCausalEffect, options: Options
) -> ValueAndError:
    """Compute the "same_noise" distinction for each of `pairs`, and assemble the effect."""
    names = find_model_ancestors(models, quantifier.target) & set().union(
        *(model.dynamic_variables for model in models)
    )
    if quantifier.horizon == math.inf:
        raise Undefined("On equations, distinction='same_noise' requires a finite `horizon` or 'rate', got inf.")
    results = []
    for pair in pairs:
        arms = []
        for model_index, initial in pair:
            model = validate_equations(
                reduce_model(models[model_index], names & set(models[model_index].dynamic_variables))
            )
            if set(model.dynamic_variables) - set(initial.values):
                required = format_names(model.dynamic_variables)
                raise Undefined(f"'same_noise' compares single starting states. Give a value for each of {required}.")
            arms.append((model, np.array([[initial.values[name]] for name in model.dynamic_variables])))
        results.append(
            _compute_rate(arms, quantifier)
            if quantifier.is_rate
            else _integrate_over_noise(arms, quantifier, options.tolerance)
        )
    values, errors = zip(*results, strict=True)
    return quantifier.assemble_values(values), max(errors)


def _compute_rate(arms: list[tuple[GridModel, Array]], quantifier: DynamicalCausalEffect) -> tuple[float, float]:
    differences: dict[str, Array] = {}
    for sign, (model, x) in zip((1, -1), arms, strict=True):
        integrator, rows = BatchIntegrator(model), [model.dynamic_variables.index(name) for name in quantifier.target]
        for channel, amplitudes in zip(integrator.channels, integrator.evaluate_amplitudes(x), strict=True):
            differences[channel] = differences.get(channel, 0) + sign * amplitudes[rows]
    total = float(sum((difference**2).sum() for difference in differences.values()))
    return total, 1e-15 * total


def _integrate_over_noise(
    arms: list[tuple[GridModel, Array]], quantifier: DynamicalCausalEffect, tolerance: float
) -> tuple[float, float]:
    durations, continuous = np.diff(np.atleast_1d(quantifier.horizon), prepend=0), arms[0][0].continuous
    integrators = [BatchIntegrator(model) for model, _ in arms]
    channels = sorted({channel for integrator in integrators for channel in integrator.channels})
    max_rate = max(integrator.estimate_max_rate(x) for integrator, (_, x) in zip(integrators, arms, strict=True))
    step_counts = np.ceil(durations * 4 * max_rate + 3).astype(int) if continuous else durations.astype(int)

    @np.errstate(invalid="ignore", over="ignore")  # a diverging trajectory is reported below
    def estimate_mean(scores: Array, step_counts: Array) -> float:
        paths = []
        for integrator, (model, x) in zip(integrators, arms, strict=True):
            x, rows = (
                np.repeat(x, scores.shape[2], axis=1),
                [model.dynamic_variables.index(n) for n in quantifier.target],
            )
            model_scores, path = scores[:, [channels.index(channel) for channel in integrator.channels]], []
            for duration, part in zip(durations, np.split(model_scores, np.cumsum(step_counts)[:-1]), strict=True):
                path.append((x := integrator.advance_points(x, integrator.transform_scores(part), duration))[rows])
            paths.append(path)
        periods = np.diff([model.periodic.get(str(name), (0, 0)) for name in quantifier.target])
        distance = abs(np.diff(paths, axis=0)[0])
        distance = np.where(periods > 0, np.minimum(distance, periods - distance), distance)
        return float((distance**2).sum(axis=(0, 1)).mean())

    log2_count = 7
    while True:
        values = np.zeros((_SOBOL_SET_COUNT, 2))
        for seed, row in enumerate(values):
            total_steps = int(step_counts.sum()) * (1 + continuous)
            scores = generate_sobol_points(0, total_steps, len(channels), log2_count, seed, continuous)[1]
            row[:] = estimate_mean(scores, step_counts * (1 + continuous))
            if continuous:  # the same Brownian paths with twice the time step
                row[1] = estimate_mean((scores[::2] + scores[1::2]) / math.sqrt(2), step_counts)
        value, coarse = values.mean(axis=0)
        if not math.isfinite(value):
            raise Undefined("A trajectory becomes infinite or NaN within `horizon`. Reduce `horizon`.")
        sampling_error, step_error = 3 * values[:, 0].std(ddof=1) / math.sqrt(_SOBOL_SET_COUNT), abs(value - coarse)
        value, error = value + (value - coarse) / 3, sampling_error + step_error + 1e-13 * value
        if error <= tolerance * value:
            return value, error
        if 4 * _SOBOL_SET_COUNT * 2**log2_count * step_counts.sum() > _MAX_STEP_COUNT:
            raise create_tolerance_error(
                tolerance, value, error, error / value, f"{_SOBOL_SET_COUNT * 2**log2_count:,} trajectories"
            )
        log2_count, step_counts = (
            (log2_count + 2, step_counts) if sampling_error > step_error else (log2_count, 2 * step_counts)
        )

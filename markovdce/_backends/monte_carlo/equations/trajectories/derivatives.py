"""The derivative of the target's mean with respect to the source, by central differences with shared noise.

Unlike a derivative along each trajectory, a difference also sees the jumps of a discontinuous equation.
"""

import math
from collections.abc import Sequence

import numpy as np

from ....._core.horizon import RATE, Horizon
from ....._core.state_space import Name
from ....._discretize.grid.initial_distribution import parse_initial_condition
from ....._discretize.model_reduction import find_model_ancestors
from ....._estimators.jackknife import UNOBSERVED_COUNT
from ....._quantifiers.base import Quantifier
from ....._quantifiers.options import Options
from ....._utils.errors import InputError, format_names
from ....base import ValueAndError
from ....grid import preconditions
from ...futures.distinctions import estimate_mean
from ..ensemble import InitialSampler, Samples
from ..refinement import Measurement, refine_estimates
from .propagation import PILOT_SAMPLE_COUNT, Propagator, evaluate_drift, get_rows, validate_target

_FIRST_SHIFT, _MIN_SHIFT = 0.1, 1e-4  # in standard deviations of the source
_POINT_SCALE = 1e-3  # of the value of a source that has no standard deviation
_MULTIPLES = (-1, 1, -2, 2)  # of the shift, in the four ensembles
_REMAINDER = 0.7  # of the change when the shift doubles; it covers a true order of 1
_MAX_JUMP = 8  # of an unobserved jump, in standard deviations of the target
_TARGET_WORK = 1000  # operations for one sample


class _SourceShifts:
    """The derivatives of `targets` with respect to one source, all from the same four ensembles."""

    def __init__(self, propagator: Propagator | None, source: Name, targets: Sequence[Name]) -> None:
        self._propagator, self._source, self.targets = propagator, source, targets
        self._shift, self._next_shift, self._max_sample_count = _FIRST_SHIFT, _FIRST_SHIFT, 0
        self._key, self._measurements = (0, 0.0), dict[Name, Measurement]()

    def estimate_work(self, sample_count: int, step_size: float) -> float:
        work = self._propagator.estimate_work(sample_count, step_size) if self._propagator else 0
        return len(_MULTIPLES) * work + sample_count * len(self.targets) * _TARGET_WORK

    def get_measurement(self, samples: Samples, target: Name) -> Measurement:
        if (key := (samples.count, samples.step_size)) != self._key:
            if samples.count > self._max_sample_count:  # both step sizes of a round have the same shift
                self._shift, self._max_sample_count = self._next_shift, samples.count
            self._measurements, self._key = self._measure_targets(samples), key
        return self._measurements[target]

    def _measure_targets(self, samples: Samples) -> dict[Name, Measurement]:
        model, propagator = samples.model, self._propagator
        values = samples.points[row := get_rows(model, [self._source])[0]]
        if np.ptp(values):  # the shifted values remain in the range of the samples, where the equations are defined
            source_scale = values.std()
            shifts = self._shift * np.clip(np.minimum(values - values.min(), values.max() - values), None, source_scale)
            shifts = np.maximum(shifts, 1e-9 * (abs(values) + source_scale))
        else:
            source_scale = abs(values[0, 0]) or 1.0
            shifts = np.full(values.shape, self._shift * _POINT_SCALE * source_scale)
        seeds, points, futures = propagator.draw_seeds() if propagator else None, samples.points.copy(), []
        for multiple in _MULTIPLES:
            points[row] = values + multiple * shifts
            if propagator is None or seeds is None:
                futures.append(evaluate_drift(model, points, self.targets)[None])
            else:
                futures.append(propagator.sample_futures(points, self.targets, samples.step_size, seeds))
        measurements = {}
        for index, target in enumerate(self.targets):
            below, above, far_below, far_above = (array[:, index] for array in futures)
            changes = (quotients := (above - below) / (2 * shifts)) - (far_above - far_below) / (4 * shifts)
            value, sampling_error, bias = estimate_mean(quotients + changes / 3)
            shift_bias, scale = _REMAINDER * abs(changes.mean(axis=(1, 2))), below.std(axis=(1, 2)) / source_scale
            if (shift_bias > sampling_error + 1e-6 * scale).any():
                self._next_shift = max(self._shift / 4, _MIN_SHIFT)
            bias = bias + shift_bias + 1e-15 * (abs(below) / shifts).mean(axis=(1, 2))
            bias += UNOBSERVED_COUNT * _MAX_JUMP * scale / (2 * _FIRST_SHIFT * samples.count)
            measurements[target] = Measurement(value, sampling_error, bias, scale=scale)
        return measurements


class _Derivative:
    """The estimand of one quantifier. Its components are the variables of `target` at each time in turn."""

    min_sample_count = 0

    def __init__(self, shifts: _SourceShifts, target: Sequence[Name]) -> None:
        self._shifts, self._target = shifts, target

    def estimate_work(self, sample_count: int, step_size: float) -> float:
        return self._shifts.estimate_work(sample_count, step_size) * len(self._target) / len(self._shifts.targets)

    def measure_effect(self, samples: Samples) -> Measurement:
        parts = np.array([self._shifts.get_measurement(samples, name)[:4] for name in self._target], dtype=float)
        return Measurement(*parts.transpose(1, 2, 0).reshape(4, -1))


def compute_derivatives(
    model: preconditions.GridModel, quantifiers: Sequence[Quantifier], options: Options
) -> list[ValueAndError]:
    """Return each derivative, from one initial ensemble. The quantifiers have one horizon and initial condition."""
    horizon, rng = quantifiers[0].horizon, np.random.default_rng(options.seed)
    results: list[ValueAndError] = [(np.zeros(len(item.target) * np.size(horizon)), 0.0) for item in quantifiers]
    pending = {index: item for index, item in enumerate(quantifiers) if _has_effect(model, item, horizon)}
    if not pending:
        return results
    names = find_model_ancestors([model], [name for item in pending.values() for name in item.target])
    initial = parse_initial_condition(model, quantifiers[0].initial).restrict_to(() if horizon == math.inf else names)
    sampler = InitialSampler(preconditions.extract_submodel(model, names), initial, rng, options.n_jobs)
    if horizon == math.inf:  # the mixing test shows that the long run does not depend on the source
        return results
    propagator, targets = None, dict[Name, list[Name]]()
    if horizon != RATE:
        points = sampler.draw_typical_points(PILOT_SAMPLE_COUNT)
        propagator = Propagator(sampler, sampler.model, points, np.ravel(horizon).tolist())
    for item in pending.values():
        targets.setdefault(item.source[0], []).extend(item.target)
    shifts = {source: _SourceShifts(propagator, source, variables) for source, variables in targets.items()}
    estimands = [_Derivative(shifts[item.source[0]], item.target) for item in pending.values()]
    has_step_bias = model.continuous and (sampler.is_simulated or horizon != RATE)
    estimates = refine_estimates(sampler, estimands, options, has_step_bias=has_step_bias)
    for index, estimate in zip(pending, estimates, strict=True):
        results[index] = estimate
    return results


def _has_effect(model: preconditions.GridModel, quantifier: Quantifier, horizon: Horizon) -> bool:
    if len(quantifier.source) > 1:
        raise InputError(f"A derivative has one source, got {format_names(quantifier.source)}. Give two `values`.")
    source, target = (preconditions.select_dynamic_variables(model, x) for x in (quantifier.source, quantifier.target))
    if not target or preconditions.find_relevant_ancestors(model, target, horizon).isdisjoint(source):
        return False
    validate_target(model, quantifier.target, horizon)
    return True

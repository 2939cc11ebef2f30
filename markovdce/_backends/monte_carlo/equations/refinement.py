"""Refinement of the count of stored samples and the step size, until every estimate meets the tolerance."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from ...._estimators.sequential import MAX_OPERATION_COUNT
from ...._quantifiers.options import Options
from ...._utils import memory
from ...._utils.arrays import Array
from ...._utils.errors import NotConverged
from ...._utils.progress import open_progress_bar
from ...base import ValueAndError
from .ensemble import TRAJECTORY_COUNT, InitialSampler, Samples, retry_with_smaller_steps

MAX_DEFAULT_OPERATION_COUNT = 2e11  # without a `tolerance`; about half a minute on two cores
_FIRST_SAMPLE_COUNT, _MIN_SAMPLE_COUNT = 32 * TRAJECTORY_COUNT, 8 * TRAJECTORY_COUNT
_MAX_SAMPLE_BYTE_COUNT = 5e8  # at one step size
_MIN_GROWTH, _MIN_TABLE_GROWTH, _MAX_GROWTH = 1.2, 2, 6  # of the sample count; a table repeats many regressions
_WORK_FACTOR = 2  # of the limits; these operations are mostly compiled steps, which are faster than those of a rate
_TABLE_WORK_FACTOR = 1.5
# The coarse ensemble has 4 times the step size. Only a 15th of its error enters the result, so it needs fewer samples.
_FINE_STEP, _COARSE_STEP, _COARSE_FRACTION = 0.5, 2.0, 1 / 8
_EXTRAPOLATION_WEIGHT = 1 / ((_COARSE_STEP / _FINE_STEP) ** 2 - 1)
# The bias after extrapolation at order 2, relative to the change. These cover true orders from 1.7, and from 1.
_SMOOTH_REMAINDER, _NONSMOOTH_REMAINDER = 0.04, 0.27
_MAX_STEP_BIAS = 0.5  # as a fraction of the permitted error
_STALL_MESSAGE = (
    "The bias of the estimator does not decrease with more samples, because the target's future varies on scales that "
    "they cannot resolve. Use more noise, or fewer variables in `target`."
)


class Measurement(NamedTuple):
    """An estimate from one set of samples."""

    value: Array
    sampling_error: Array  # the half-width of a 99.7% interval
    bias: float | Array  # of the estimator
    scale: float | Array = 1.0  # a value under a tenth of it counts as that tenth for the tolerance
    min_value: float = -math.inf


class Estimand(Protocol):
    """An effect that is estimated from samples of its initial distribution."""

    @property
    def min_sample_count(self) -> int: ...
    def estimate_work(self, sample_count: int, step_size: float, /) -> float: ...
    def measure_effect(self, samples: Samples, /) -> Measurement: ...


class _Result(NamedTuple):
    measurement: Measurement
    error: Array
    significant_step_bias: Array

    def compute_limit(self, tolerance: float) -> Array:
        return tolerance * np.maximum(abs(self.measurement.value).max(), self.measurement.scale / 10) + 1e-300

    def has_stalled(self, earlier: _Result, tolerance: float) -> bool:
        """Return whether the estimator's bias is far too large, and many more samples have hardly reduced it."""
        min_bias = np.maximum(5 * self.compute_limit(tolerance), 0.8 * earlier.measurement.bias)
        return bool(np.any(self.measurement.bias > min_bias))

    def compute_excess(self, tolerance: float) -> float:
        """Return the ratio of the error to the permitted error."""
        return float(np.nan_to_num(self.error / self.compute_limit(tolerance), nan=np.inf).max())


def get_work_limit(options: Options, effect_count: int) -> float:
    factor = _WORK_FACTOR * (_TABLE_WORK_FACTOR if effect_count > 1 else 1)
    return factor * (MAX_DEFAULT_OPERATION_COUNT if options.requested_tolerance is None else MAX_OPERATION_COUNT)


def refine_estimates(
    sampler: InitialSampler, estimands: Sequence[Estimand], options: Options, *, has_step_bias: bool
) -> list[ValueAndError]:
    """Return the value and error of each estimand, from samples that all of them share."""
    tolerance, max_work = options.sampling_tolerance, get_work_limit(options, len(estimands))
    min_count = max(_MIN_SAMPLE_COUNT, *(estimand.min_sample_count for estimand in estimands))
    results: dict[int, _Result] = {}
    pending, work, previous_count = list(range(len(estimands))), sampler.burn_in_work, 0
    byte_count = 8 * len(sampler.model.dynamic_variables)

    def list_levels(count: float) -> list[tuple[int, float]]:
        """Return the sample count and the step size of the fine ensemble, and of the coarse one if that is needed."""
        if not has_step_bias:
            return [(int(count), sampler.step_size)]
        coarse_count = TRAJECTORY_COUNT * math.ceil(max(_COARSE_FRACTION * count, min_count) / TRAJECTORY_COUNT)
        return [(int(count), _FINE_STEP * sampler.step_size), (coarse_count, _COARSE_STEP * sampler.step_size)]

    def estimate_round_work(count: float) -> float:
        levels = list_levels(count)
        simulation = max(count - previous_count, 0) * sampler.sample_work * sampler.step_size / levels[0][1]
        return simulation + sum(estimands[k].estimate_work(*level) for k in pending for level in levels)

    def limit_count(count: float, min_count: float, max_work: float) -> int:
        """Return the largest count up to `count` within the limits, or 0 if that is under `min_count`."""
        while count >= min_count:
            fits = count * byte_count <= _MAX_SAMPLE_BYTE_COUNT and memory.can_allocate(4 * count * byte_count)
            if fits and work + estimate_round_work(count) <= max_work:
                return TRAJECTORY_COUNT * math.ceil(count / TRAJECTORY_COUNT)
            count = max(0.8 * count, min_count) if count > min_count else 0
        return 0

    def measure_pending() -> dict[int, _Result]:
        return _measure_effects(sampler, {k: estimands[k] for k in pending}, list_levels(count))

    first_works = (estimand.estimate_work(_FIRST_SAMPLE_COUNT, sampler.step_size) for estimand in estimands)
    sampler.balance_interval(sum(first_works) / _FIRST_SAMPLE_COUNT)
    count = limit_count(max(_FIRST_SAMPLE_COUNT, min_count), min_count, MAX_DEFAULT_OPERATION_COUNT / 8)
    count = count or limit_count(min_count, min_count, max_work)
    with open_progress_bar("Sampling") as update_progress:
        while count:
            work += estimate_round_work(count)
            earlier, results = results, results | retry_with_smaller_steps(measure_pending, sampler.reduce_step_size)
            for k in pending if count > 4 * previous_count > 0 else ():
                if results[k].has_stalled(earlier[k], tolerance):
                    raise NotConverged(_STALL_MESSAGE)
            update_progress()
            previous_count = count
            if not (pending := [k for k in pending if results[k].compute_excess(tolerance) > 1]):
                return [(results[k].measurement.value, float(results[k].error.max())) for k in range(len(estimands))]
            limits = {k: results[k].compute_limit(tolerance) for k in pending}
            excess = max(np.max(results[k].measurement.sampling_error / limits[k]) for k in pending)
            required_count = count * max(excess**2 / 4, 1)
            if not limit_count(required_count, required_count, max_work):
                break
            needs_smaller_step = any(
                (results[k].significant_step_bias > _MAX_STEP_BIAS * limits[k]).any() for k in pending
            )
            if (
                needs_smaller_step
                and work + 2 * estimate_round_work(count) + 4 * count * sampler.sample_work < max_work
            ):
                work += 4 * count * sampler.sample_work + sampler.burn_in_work / 3
                sampler.reduce_step_size()
            else:
                growth = 1.3 * min(max(results[k].compute_excess(tolerance) for k in pending), 10) ** 2
                min_growth = _MIN_TABLE_GROWTH if len(pending) > 1 else _MIN_GROWTH
                growth = float(np.clip(growth, min_growth, _MAX_GROWTH))
                count = limit_count(count * growth, count * min_growth, max_work)
    reached = max((results[k].compute_excess(tolerance) for k in pending if k in results), default=math.inf)
    advice = (
        f"It reached tolerance={1.1 * reached * tolerance:.2g}; use that"
        if reached < math.inf
        else "Use a shorter `horizon`"
    )
    raise NotConverged(
        f"Sampling cannot reach tolerance={tolerance:g} within the limits on work and memory. {advice}, or fewer "
        "sources and targets."
    )


def _measure_effects(
    sampler: InitialSampler, estimands: dict[int, Estimand], levels: Sequence[tuple[int, float]]
) -> dict[int, _Result]:
    """Measure each estimand at the first of `levels`, and extrapolate it to zero step size if there is a second."""

    def measure_all(sample_count: int, step_size: float) -> dict[int, Measurement]:
        samples = sampler.draw_samples(sample_count, step_size)
        return {key: estimand.measure_effect(samples) for key, estimand in estimands.items()}

    fine, results, weight = measure_all(*levels[0]), {}, _EXTRAPOLATION_WEIGHT
    if len(levels) == 1:
        return {key: _Result(x, np.asarray(x.sampling_error + x.bias), np.zeros(1)) for key, x in fine.items()}
    coarse = measure_all(*levels[1])
    for key, measurement in fine.items():
        other = coarse[key]
        change = measurement.value - other.value
        step_bias = (_SMOOTH_REMAINDER if sampler.has_smooth_steps else _NONSMOOTH_REMAINDER) * abs(change)
        noise = np.hypot(measurement.sampling_error, other.sampling_error)
        is_significant = abs(change) > noise * (0.8 + 0.1 * math.log(len(estimands))) + measurement.bias + other.bias
        result = measurement._replace(
            value=np.maximum(measurement.value + weight * change, measurement.min_value),
            sampling_error=np.hypot((1 + weight) * measurement.sampling_error, weight * other.sampling_error),
        )
        error = result.sampling_error + (1 + weight) * measurement.bias + weight * other.bias + step_bias
        results[key] = _Result(result, np.asarray(error), np.asarray(step_bias * is_significant))
    return results

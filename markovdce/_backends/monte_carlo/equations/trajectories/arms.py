"""Ensembles from several initial conditions, on one or more models, that share their noise."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ....._core.horizon import Horizon, get_final_time
from ....._core.state_space import Name
from ....._discretize.grid.initial_distribution import GridInitialCondition
from ....._discretize.model_reduction import find_model_ancestors
from ....._quantifiers.options import Options
from ....._utils.arrays import Array
from ....base import ValueAndError
from ....grid.preconditions import GridModel, extract_submodel
from ..ensemble import InitialSampler, Samples
from ..refinement import Measurement, refine_estimates
from .propagation import PILOT_SAMPLE_COUNT, Propagator, evaluate_drift, get_rows, validate_target

type ModelArm = tuple[GridModel, GridInitialCondition]
type Comparison = Callable[[list[Array], list[Array]], Measurement]  # of the target's present and future in each arm


class _Arm(NamedTuple):
    sampler: InitialSampler  # of the arm's model
    initial: GridInitialCondition

    def apply_initial(self, points: Array, seed: int) -> Array:
        """Return `points`, indexed [variable, ...], with the variables of `initial` replaced."""
        model, rng = self.sampler.model, np.random.default_rng(seed)
        states = self.initial.sample_points(list(model.dynamic_variables), points.reshape(len(points), -1), rng)
        return model.compiled.apply_boundaries(states).reshape(points.shape)


class ArmComparison:
    """The estimand `compare` of the target's values [component, group, sample]. A rate has the drift as its future."""

    min_sample_count = 0

    def __init__(
        self, arms: Sequence[ModelArm], target: Sequence[Name], horizon: Horizon, compare: Comparison, options: Options
    ) -> None:
        self._target, self._compare, self._options, self._is_rate = target, compare, options, isinstance(horizon, str)
        rng, samplers, self._arms = np.random.default_rng(options.seed), {}, list[_Arm]()
        self._seed = int(rng.integers(2**63))
        for model, initial in arms:
            if model not in samplers:
                validate_target(model, target, horizon)
                initials = [GridInitialCondition() if horizon == math.inf else x for m, x in arms if m is model]
                samplers[model] = self._create_sampler(model, initials, rng)
            names = () if horizon == math.inf else samplers[model].model.dynamic_variables
            self._arms.append(_Arm(samplers[model], initial.restrict_to(names)))
        self._sampler = max(samplers.values(), key=lambda sampler: sampler.is_simulated)
        self._step_ratios = {sampler: sampler.step_size / self._sampler.step_size for sampler in samplers.values()}
        times = np.ravel(0 if self._is_rate or horizon == math.inf else horizon).tolist()
        self._propagators = {sampler: self._create_propagator(sampler, times) for sampler in samplers.values()}
        for propagator in self._propagators.values():
            propagator.share_steps(list(self._propagators.values()))
        self._has_step_bias = arms[0][0].continuous and (self._sampler.is_simulated or get_final_time(horizon) > 0)

    def _create_sampler(
        self, model: GridModel, initials: Sequence[GridInitialCondition], rng: np.random.Generator
    ) -> InitialSampler:
        names = find_model_ancestors([model], self._target)
        is_complete = all(initial.names >= names for initial in initials)
        initial = initials[0].restrict_to(names if is_complete else ())
        return InitialSampler(extract_submodel(model, names), initial, rng, self._options.n_jobs)

    def _create_propagator(self, sampler: InitialSampler, times: Sequence[float]) -> Propagator:
        typical = sampler.draw_typical_points(PILOT_SAMPLE_COUNT)
        points = np.hstack([arm.apply_initial(typical, self._seed) for arm in self._arms if arm.sampler is sampler])
        return Propagator(self._sampler, sampler.model, points, times)

    def estimate_work(self, sample_count: int, step_size: float) -> float:
        work = sum(self._propagators[arm.sampler].estimate_work(sample_count, step_size) for arm in self._arms)
        return work + sample_count * sum(x.sample_work for x in self._step_ratios if x is not self._sampler)

    def measure_effect(self, samples: Samples) -> Measurement:
        step_size, seeds = samples.step_size, self._propagators[self._sampler].draw_seeds()
        starts = {
            sampler: samples if sampler is self._sampler else sampler.draw_samples(samples.count, ratio * step_size)
            for sampler, ratio in self._step_ratios.items()
        }
        presents, futures = [], []
        for arm in self._arms:
            model, points = arm.sampler.model, arm.apply_initial(starts[arm.sampler].points, self._seed)
            presents.append(points[get_rows(model, self._target)])
            if self._is_rate:
                futures.append(evaluate_drift(model, points, self._target))
            else:
                values = self._propagators[arm.sampler].sample_futures(points, self._target, step_size, seeds)
                futures.append(values.reshape(-1, *values.shape[2:]))
        return self._compare(presents, futures)

    def refine_estimate(self) -> ValueAndError:
        return refine_estimates(self._sampler, [self], self._options, has_step_bias=self._has_step_bias)[0]

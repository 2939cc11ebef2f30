"""The information quantifiers at a finite horizon, as differences of two entropies of the target's future."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ....._core.state_space import Name
from ....._estimators.entropy import blocks, conditional, histograms
from ....._estimators.entropy.conditional import Variable, estimate_entropies
from ....._estimators.entropy.extrapolation import Entropy, NoDensityError, subtract_entropies
from ....._estimators.jackknife import GROUP_COUNT
from ....._models.equations.maps import Map
from ....._symbolic.codegen import compile_formulas
from ....._symbolic.differentiation import are_affine
from ....._symbolic.expressions import substitute_symbols
from ....._symbolic.tracing import inline_callables
from ....._utils.arrays import Array
from ....base import Unsupported
from ...futures.distinctions import require_density
from ..ensemble import InitialSampler, Samples
from ..refinement import Measurement
from .propagation import PILOT_SAMPLE_COUNT, Propagator, get_rows, list_variables

# The operations of the estimators: for a call, and for a sample of a regression, a sorted block and a search tree.
_CALL_WORK, _REGRESSION_WORK, _SORTING_WORK, _SEARCH_WORK = 1.5e8, 3000, 6000, 150_000
_MIN_BLOCK_SIZE, _MAX_BLOCK_SIZE = 64, 512


class Arm(NamedTuple):
    """The initial states of an ensemble: the samples, but for `source`, which is made independent of the rest.

    With a `block_size`, the rest is constant in each block of samples, and so is the source if `fixes_source`.
    """

    source: tuple[Name, ...] = ()
    block_size: int = 0
    fixes_source: bool = False


class Paths(NamedTuple):
    """The values [time, group, sample] of each variable, up to the present and at the times of the horizon."""

    past: dict[Name, Array]
    future: dict[Name, Array]


class SharedFutures:
    """The ensembles that all estimands of a batch read. Every arm has the same noise."""

    def __init__(self, sampler: InitialSampler, names: Sequence[Name], times: Sequence[float], history: int) -> None:
        self.model, self._names, self._history = sampler.model, names, history
        pilot_points = sampler.draw_typical_points(PILOT_SAMPLE_COUNT)
        all_times = [*range(history), *np.add(times, history - 1)]
        self._propagator = Propagator(sampler, sampler.model, pilot_points, all_times)
        self.reader_counts: dict[Arm, int] = {}  # how many estimands divide the work of each arm
        self._samples: Samples | None = None
        self._paths: dict[Arm, Paths] = {}
        self._block_size, self.next_block_size, self._max_sample_count = _MIN_BLOCK_SIZE, _MIN_BLOCK_SIZE, 0

    def get_block_size(self, sample_count: int) -> int:
        """Return the size of the blocks. It changes only with more samples, and so not between step sizes."""
        if sample_count > self._max_sample_count:
            self._block_size, self._max_sample_count = self.next_block_size, sample_count
        return self._block_size

    def estimate_work(self, arm: Arm, sample_count: int, step_size: float) -> float:
        return self._propagator.estimate_work(sample_count, step_size) / self.reader_counts[arm._replace(block_size=0)]

    def get_paths(self, samples: Samples, arm: Arm) -> Paths:
        if samples is not self._samples:
            self._samples, self._paths, self._seeds = samples, {}, self._propagator.draw_seeds()
        if arm not in self._paths:
            self._paths = {other: paths for other, paths in self._paths.items() if other.source in ((), arm.source)}
            points = self._arrange_points(samples.points, arm)
            values = self._propagator.sample_futures(points, self._names, samples.step_size, self._seeds)
            parts = (dict(zip(self._names, x.swapaxes(0, 1), strict=True)) for x in np.split(values, [self._history]))
            self._paths[arm] = Paths(*parts)
        return self._paths[arm]

    def _arrange_points(self, points: Array, arm: Arm) -> Array:
        if not arm.source:
            return points
        rows, indices = get_rows(self.model, arm.source), np.arange(points.shape[2])
        source_indices = np.roll(indices, 2)  # from another trajectory
        if size := arm.block_size:
            source_indices = np.random.default_rng(self._seeds).permutation(indices)
            source_indices = source_indices[indices // size * size] if arm.fixes_source else source_indices
            indices = np.random.default_rng(self._seeds[1:]).permutation(indices)[indices // size]
        arranged = points.take(indices, axis=2)
        arranged[rows] = points[rows].take(source_indices, axis=2)
        return arranged


class _EntropyDifference:
    """An estimand of `target`, whose subclasses supply the two entropies."""

    min_value, arms = 0.0, tuple[Arm, ...]()

    def __init__(self, target: Sequence[Name], outcome_count: int, condition_count: int) -> None:
        if (dimension := outcome_count + condition_count) > conditional.MAX_DIMENSION:
            raise Unsupported(
                f"it needs the density of {outcome_count} future values given {condition_count} variables, and the "
                f"bias of the estimate can be bounded only for {conditional.MAX_DIMENSION} together"
            )
        self.target, self.min_sample_count = target, histograms.compute_min_sample_count(dimension - 1)
        self._sample_work = _REGRESSION_WORK * outcome_count * min(max(dimension, 2), 4)
        self._regression_work = 0.0  # for one sample, in the costliest measurement so far
        self.names = list(target)  # the variables that it reads
        self.futures: SharedFutures

    def estimate_work(self, sample_count: int, step_size: float) -> float:
        simulation = sum(self.futures.estimate_work(arm, sample_count, step_size) for arm in self.arms)
        return simulation + _CALL_WORK + sample_count * (self._sample_work + self._regression_work)

    def estimate_entropies(self, samples: Samples) -> Sequence[Entropy]:
        raise NotImplementedError

    def measure_effect(self, samples: Samples) -> Measurement:
        with require_density(self.target):
            entropies = self.estimate_entropies(samples)
        work = sum(entropy.operation_count for entropy in entropies) / samples.count
        self._regression_work = max(self._regression_work, work)
        return Measurement(*subtract_entropies(*entropies), min_value=self.min_value)


class NoiseEntropy:
    """The entropy of a map's next value given all its parents, from the density of its one additive noise term."""

    def __init__(self, model: Map, name: str, noise_name: str) -> None:
        rhs = model.compiled.rhs[model.dynamic_variables.index(name)]
        self._function = compile_formulas([substitute_symbols([rhs], {noise_name: x})[0] for x in (0.0, 1.0)])
        self._name, self._noise = name, model.noise[noise_name]
        self.parents = self._function.inputs

    @classmethod
    def find(cls, model: Map, name: str) -> NoiseEntropy | None:
        noise_names, rhs = (
            model.compiled.used_noise_terms[name],
            model.compiled.rhs[model.dynamic_variables.index(name)],
        )
        if len(noise_names) != 1 or name in model.bounds | model.periodic:
            return None
        is_affine, (noise_name,) = are_affine(inline_callables([rhs]), noise_names)[0], noise_names
        return cls(model, name, noise_name) if is_affine and hasattr(model.noise[noise_name].dist, "pdf") else None

    def compute_entropy(self, paths: Paths) -> Entropy:
        intercept, shifted = self._function(*(paths.past[name][-1] for name in self.parents))
        gain = np.broadcast_to(shifted - intercept, (future := paths.future[self._name][0]).shape)
        if not gain.all():
            raise NoDensityError("has point masses")
        # The density at each draw, unlike its mean, cancels most of the sampling error of the other entropy.
        log_densities = self._noise.logpdf((future - intercept) / gain)
        log_densities[~np.isfinite(log_densities)] = -self._noise.entropy()  # rounded to outside the support
        return Entropy((np.log(abs(gain)) - log_densities).mean(axis=1), np.zeros(2))


class ConditionalInformation(_EntropyDifference):
    """I(future of `target`; `source` | `conditions`) in the ensemble `arm`."""

    def __init__(
        self,
        source: Sequence[Name],
        target: Sequence[Name],
        conditions: Sequence[Name],
        *,
        history: int,
        time_count: int,
        arm: Arm,
        noise_entropy: NoiseEntropy | None,
    ) -> None:
        self._source, self._conditions = source, conditions
        condition_count = history * (len(self._conditions) + (0 if noise_entropy else len(self._source)))
        super().__init__(target, time_count * len(target), condition_count)
        self.arms, self._noise_entropy = (arm,), noise_entropy
        self.names += [*source, *conditions, *(noise_entropy.parents if noise_entropy else ())]

    def estimate_entropies(self, samples: Samples) -> Sequence[Entropy]:
        paths, model = self.futures.get_paths(samples, *self.arms), samples.model
        outcomes = list_variables(model, paths.future, self.target)
        conditions, source = (list_variables(model, paths.past, names) for names in (self._conditions, self._source))
        if self._noise_entropy:
            return [*estimate_entropies(outcomes, conditions), self._noise_entropy.compute_entropy(paths)]
        return estimate_entropies(outcomes, conditions + source, [len(conditions), len(conditions + source)])


class NestedInformation(_EntropyDifference):
    """The Ay-Polani flow in any dimension. Each block of trajectories starts at one state, but for the source."""

    def __init__(self, source: Sequence[Name], target: Sequence[Name], outcome_count: int) -> None:
        if outcome_count > blocks.MAX_DIMENSION:
            raise Unsupported(
                f"it needs the entropy of {outcome_count} future values, and the bias of the estimate can be bounded "
                f"only for {blocks.MAX_DIMENSION}"
            )
        super().__init__(target, outcome_count, 0)
        self.arms = Arm(tuple(source)), Arm(tuple(source), fixes_source=True)
        self._sample_work = _SORTING_WORK if outcome_count == 1 else _SEARCH_WORK

    def estimate_entropies(self, samples: Samples) -> Sequence[Entropy]:
        block_size, arms = self.futures.get_block_size(samples.count), []
        used_count = samples.count // GROUP_COUNT // block_size * block_size
        for arm in self.arms:
            future = self.futures.get_paths(samples, arm._replace(block_size=block_size)).future
            values = {name: future[name][..., :used_count] for name in self.target}
            arms.append(list_variables(samples.model, values, self.target))
        pairs = (blocks.transform_outcome(first, second, block_size) for first, second in zip(*arms, strict=True))
        entropies = [blocks.estimate_block_entropy(outcomes, block_size) for outcomes in zip(*pairs, strict=True)]
        # Most of each gain is that of a normal distribution, so their cancellation is no accident.
        entropies = [entropy._replace(gains=entropy.gains - entropies[1].gains) for entropy in entropies]
        # The bias falls with the size of the blocks, and the sampling error with their number.
        if (estimate := subtract_entropies(*entropies)).biases > estimate.sampling_errors:
            self.futures.next_block_size = min(2 * block_size, _MAX_BLOCK_SIZE)
        return entropies


class InterventionalFlow(_EntropyDifference):
    """The frozen-source flow or, if `evaluates_present`, the Liang-Kleeman flow."""

    min_value = -math.inf

    def __init__(
        self, source: Sequence[Name], target: Sequence[Name], time_count: int, evaluates_present: bool
    ) -> None:
        super().__init__(target, time_count * len(target), len(source))
        self.arms, self._time_count, self._evaluates_present = (
            (Arm(), Arm(tuple(source))),
            time_count,
            evaluates_present,
        )
        self._sample_work *= 1 + evaluates_present
        self.names += source

    def estimate_entropies(self, samples: Samples) -> Sequence[Entropy]:
        present, entropies = self.futures.get_paths(samples, Arm()).past, []
        for arm in self.arms:
            paths = self.futures.get_paths(samples, arm)
            outcomes = list_variables(samples.model, paths.future, self.target)
            conditions = list_variables(samples.model, paths.past, arm.source)
            if self._evaluates_present:
                outcomes = _append_points(outcomes, [present[x] for x in self.target for _ in range(self._time_count)])
                conditions = _append_points(conditions, [present[name] for name in arm.source])
            entropies += estimate_entropies(outcomes, conditions, sample_count=samples.count)
        return entropies


def _append_points(variables: Sequence[Variable], points: Sequence[Array]) -> list[Variable]:
    return [Variable(np.append(x.values, row), x.period) for x, row in zip(variables, points, strict=True)]


type InformationEstimand = ConditionalInformation | NestedInformation | InterventionalFlow

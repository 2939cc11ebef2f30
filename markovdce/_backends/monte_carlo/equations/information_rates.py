"""The rate of a conditional mutual information, ½ E[δfᵀ Γ⁻¹ δf], from the known drift f of the target.

With u = Γ^(−1/2) f, the rate is half the variance of u given the conditioning variables, minus half its variance given
the source too. Terms of f in the conditioning variables alone cancel, and terms in the source are known exactly.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...._discretize.exploration.pilot_simulation import compute_cholesky_factors
from ...._discretize.model_reduction import get_model_parents
from ...._estimators.jackknife import GROUP_COUNT, average_groups
from ...._estimators.piecewise import (
    MAX_DIMENSION,
    MAX_TENSOR_DIMENSION,
    Fit,
    TensorRegression,
    TreeRegression,
    count_moments,
)
from ...._models.equations.differential import SDE
from ...._symbolic.codegen import CompiledFunction, compile_formulas
from ...._symbolic.differentiation import differentiate_expressions
from ...._symbolic.expressions import ZERO, Expression, apply_operation
from ...._symbolic.rewriting import collect_terms
from ...._utils.arrays import Array
from ...base import Unsupported
from ...grid.information_rates import find_integrating_variables, raise_for_hidden_drift
from .batches import Batch, Pilot
from .streaming import RateEstimate
from .tails import estimate_tail_weight
from .terms import Term, get_drift_terms

_MAX_SAMPLE_WEIGHT = 0.05  # if one sample carries this fraction of a mean, its error cannot be estimated
_TENSOR_WORK, _MOMENT_WORK, _DRIFT_WORK = 24, 9, 60  # operations for one sample


@dataclass(eq=False)
class Signal:
    """The drifts, as lists of terms, and the noise covariance of the components of the target that have noise."""

    terms: list[list[Term]]
    covariance: list[Expression]  # flattened
    _functions: dict[tuple[bool, ...], CompiledFunction | None] = field(default_factory=dict)

    @classmethod
    def from_target(
        cls, model: SDE, source: Sequence[str], target: Sequence[str], conditioning: Sequence[str], *, stationary: bool
    ) -> Signal:
        """Return the signal. Raise InfiniteEffectError or Undefined if the equations imply no finite rate."""
        compiled, parents = model.compiled, get_model_parents(model)
        drift = dict(zip(model.dynamic_variables, compiled.rhs, strict=True))
        amplitudes = dict(zip(model.dynamic_variables, compiled.amplitudes, strict=True))
        terms = [get_drift_terms(model, name) for name in target if amplitudes[name]]
        rows = [amplitudes[name] for name in target if amplitudes[name]]
        noisy_count = len(rows)
        for name in find_integrating_variables(model, source, target, conditioning):
            if not parents[name] <= set(conditioning):
                raise_for_hidden_drift(model, name, source, conditioning, stationary=stationary)
            # It integrates its parents, whose mean over a time t has 1/2 of their signal and 1/3 of their variance.
            terms.append([])
            rows.append({})
            for parent in sorted(parents[name]):
                weight = differentiate_expressions([drift[name]], parent)[0] / 2
                terms[-1] += [Term(weight * x, names | weight.names) for x, names in get_drift_terms(model, parent)]
                rows[-1] |= {key: rows[-1].get(key, ZERO) + weight * x for key, x in amplitudes[parent].items()}
        covariance = [
            compiled.build_covariance(first, second) * (4 / 3 if min(i, j) >= noisy_count else 1)
            for i, first in enumerate(rows)
            for j, second in enumerate(rows)
        ]
        return cls(terms, covariance)

    def select_terms(self, is_selected: Callable[[frozenset[str]], bool]) -> CompiledFunction | None:
        """Return Γ^(−1/2) times the sum of the selected terms, or None if there are none. Equal sums are identical."""
        mask = tuple(is_selected(term.variables) for row in self.terms for term in row)
        if mask not in self._functions:
            sums = [sum((term.formula for term in row if is_selected(term.variables)), ZERO) for row in self.terms]
            sums = collect_terms(sums)
            is_zero = all(formula.is_constant(0) for formula in sums)
            self._functions[mask] = None if is_zero else compile_formulas(self._whiten_vector(sums))
        return self._functions[mask]

    def _whiten_vector(self, vector: Sequence[Expression]) -> list[Expression]:
        """Solve with the Cholesky factor of the covariance, which is built row by row."""
        factor: list[list[Expression]] = []

        def substitute_forward(rhs: Sequence[Expression]) -> list[Expression]:
            solution: list[Expression] = []
            for value, (*row, pivot) in zip(rhs, factor, strict=False):
                solution.append((value - sum((a * b for a, b in zip(row, solution, strict=True)), ZERO)) * (1 / pivot))
            return solution

        for k in range(len(vector)):
            covariances = self.covariance[k * len(vector) :]
            row = substitute_forward(covariances)
            factor.append([*row, apply_operation("sqrt", covariances[k] - sum((x * x for x in row), ZERO))])
        return substitute_forward(vector)

    @cached_property
    def _covariance_function(self) -> CompiledFunction:
        return compile_formulas(self.covariance)

    def validate_covariance(self, batch: Batch) -> None:
        covariances = batch.evaluate_formulas(self._covariance_function).reshape(*[len(self.terms)] * 2, -1)
        if not np.einsum("iin->in", compute_cholesky_factors(covariances[..., :1000])).any(axis=1).all():
            raise Unsupported("the noise covariance of the target is singular")

    def validate_weight(self, max_sample_weight: float) -> None:
        """Raise Unsupported if one sample has too much weight in the variance of the whitened drift."""
        if self._covariance_function.inputs and not max_sample_weight < _MAX_SAMPLE_WEIGHT:
            raise Unsupported("the noise of the target nearly vanishes at some states, so the rate may be infinite")


class _Drift(NamedTuple):
    """The difference of two sums of terms. All sources of a target share the evaluation of `total`."""

    total: CompiledFunction
    excluded: CompiledFunction | None = None


@dataclass(frozen=True)
class _RegressionSums:
    """The regression of one component of `drift` on `variables`, each of which is split `depth` times."""

    signal: Signal
    drift: _Drift
    component: int
    variables: tuple[str, ...]
    depth: int

    @property
    def is_tensor(self) -> bool:
        return 0 < len(self.variables) <= MAX_TENSOR_DIMENSION

    @property
    def byte_count(self) -> float:
        return 8 * GROUP_COUNT * count_moments(len(self.variables)) * 2 ** (self.depth * len(self.variables))

    @property
    def sample_work(self) -> float:
        work = _TENSOR_WORK if self.is_tensor else _MOMENT_WORK * count_moments(len(self.variables))
        return work + _DRIFT_WORK * (len(self.variables) != MAX_TENSOR_DIMENSION or bool(self.drift.excluded))

    def create_accumulator(self, pilot: Pilot) -> _RegressionAccumulator:
        return _RegressionAccumulator(self, pilot)

    def evaluate_response(self, batch: Batch) -> Array:
        total, excluded = self.drift
        response = batch.cache.get_or_compute(total, lambda: batch.evaluate_formulas(total))[self.component]
        return response - batch.evaluate_formulas(excluded)[self.component] if excluded else response


class _RegressionAccumulator:
    def __init__(self, sums: _RegressionSums, pilot: Pilot) -> None:
        self._sums, self._fit, names = sums, dict[float, Fit](), sums.variables
        pilot.batch.cache.get_or_compute(sums.signal, lambda: sums.signal.validate_covariance(pilot.batch))
        self._tail_weight = estimate_tail_weight(sums.drift.total, pilot.batch)
        offset = float(sums.evaluate_response(pilot.batch).mean())
        self._regression: TensorRegression | TreeRegression
        if sums.is_tensor:
            self._partitions = [pilot.get_partition([name], sums.depth) for name in names]
            self._shifts = [pilot.batch.symmetry.positions[name][1] for name in names]
            self._regression = TensorRegression(self._partitions, offset)
        else:
            self._partitions = [pilot.get_partition(names, sums.depth * len(names))]
            self._regression = TreeRegression(self._partitions[0], offset)

    def add_batch(self, group: int, batch: Batch) -> None:
        response, names = self._sums.evaluate_response(batch), self._sums.variables
        if isinstance(self._regression, TensorRegression):
            locations = list(map(batch.locate_orbit, names, self._partitions, strict=True))
            self._regression.add_samples(group, response, locations, self._shifts)
        else:
            self._regression.add_samples(group, response, self._partitions[0].locate_points(batch.stack_values(names)))

    @property
    def tail_bias(self) -> float:
        return self._tail_weight / self._regression.sample_count

    def get_fit(self) -> Fit:
        """Return the fit to the present sums, which all sources of a target share."""
        if (count := self._regression.sample_count) not in self._fit:
            self._sums.signal.validate_weight(self._regression.max_sample_weight)
            self._fit = {count: self._regression.fit_conditional_mean()}
        return self._fit[count]


class ConditionalRate:
    """The rate from `source` to `signal`, given `conditioning`. The variables `constants` have a single value."""

    min_value = 0.0

    def __init__(self, signal: Signal, source: Sequence[str], conditioning: Sequence[str], constants: set[str]) -> None:
        given, variables = constants.union(conditioning), tuple(name for name in conditioning if name not in constants)
        observed = given.union(source)
        unknown = signal.select_terms(lambda names: not names <= given)
        self.signal, self.is_zero = signal, unknown is None
        self._regressions = [(_Drift(unknown), variables)] if unknown else []
        if unknown and any(not term.variables <= observed for row in signal.terms for term in row):
            known = signal.select_terms(lambda names: not names <= given and names <= observed)
            self._regressions.append((_Drift(unknown, known), (*variables, *source)))
        self._dimension = max((len(names) for _, names in self._regressions), default=0)
        if self._dimension > MAX_DIMENSION:
            raise Unsupported(
                f"the rate needs the conditional mean of a drift given {self._dimension} variables, and the bias of "
                f"that estimate can be bounded for at most {MAX_DIMENSION}"
            )

    def plan_sums(self, resolution: int) -> list[_RegressionSums]:
        def choose_depth(dimension: int) -> int:
            if dimension > MAX_TENSOR_DIMENSION:
                return max(resolution - 1, 2)
            return resolution + 2 * (self._dimension == 1)  # two regressions share the cells of a variable

        return [
            _RegressionSums(self.signal, drift, component, names, choose_depth(len(names)))
            for drift, names in self._regressions
            for component in range(len(self.signal.terms))
        ]

    def measure_rate(self, accumulators: Sequence[_RegressionAccumulator]) -> RateEstimate:
        fits, size = [accumulator.get_fit() for accumulator in accumulators], len(self.signal.terms)
        variances = np.array([fit.variances for fit in fits])
        value, error = average_groups((variances[:size].sum(axis=0) - variances[size:].sum(axis=0)) / 2)
        sampling_bias = (sum(fit.overfit_bias for fit in fits) + accumulators[0].tail_bias) / 2
        return RateEstimate(float(value), float(error), sampling_bias, sum(fit.resolution_bias for fit in fits) / 2)


class IndependentSourceRate:
    """The Ay-Polani rate: half the variance of u over independent values of the source. It needs no regression."""

    min_value, byte_count, sample_work = 0.0, 0.0, 2 * _DRIFT_WORK

    def __init__(self, signal: Signal, source: Sequence[str]) -> None:
        self.signal, self.source = signal, source
        self.drift = signal.select_terms(lambda names: not names.isdisjoint(source))
        self.is_zero = self.drift is None

    def plan_sums(self, _: int) -> list[IndependentSourceRate]:
        return [self]

    def create_accumulator(self, pilot: Pilot) -> _DifferenceAccumulator:
        self.signal.validate_covariance(pilot.batch)
        assert self.drift is not None
        return _DifferenceAccumulator(self, estimate_tail_weight(self.drift, pilot.batch))

    def measure_rate(self, accumulators: Sequence[_DifferenceAccumulator]) -> RateEstimate:
        (sums,) = accumulators
        if not math.isfinite(total := sums.squares.sum()):
            raise Unsupported("the drift is NaN or infinite at some combinations of independent values")
        self.signal.validate_weight(sums.maxima.max() / (total + 1e-300))
        value, error = average_groups(sums.squares / sums.counts / 4)
        return RateEstimate(float(value), float(error), sums.tail_weight / sums.counts.sum() / 2)


class _DifferenceAccumulator:
    """The squared differences of u between two independent values of the source."""

    def __init__(self, rate: IndependentSourceRate, tail_weight: float) -> None:
        self._rate, self.tail_weight = rate, tail_weight
        self.counts, self.squares, self.maxima = np.zeros((3, GROUP_COUNT))

    def add_batch(self, group: int, batch: Batch) -> None:
        assert self._rate.drift is not None
        first, second = (batch.evaluate_formulas(self._rate.drift, self._rate.source, shift) for shift in (1, 2))
        squares = np.square(first - second, out=first)
        self.counts[group] += batch.count
        self.squares[group] += squares.sum()
        self.maxima[group] = max(self.maxima[group], squares.max())

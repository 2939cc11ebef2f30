"""The rates of the Liang-Kleeman flow and of the frozen-source flow, from the known drift f of the target x.

Both are sums of E[b (∂ E[a | x] − E[c | x])], where ∂ is the derivative along one variable of the target.

- Liang-Kleeman: each term of f is a product a(x, source) b(x, other variables), and c = ∂a.
- Frozen source: a is f minus its value at an independent source, b = 1 and c = 0.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...._discretize.refinement.driver import DISCONTINUOUS_OPERATIONS
from ...._estimators.jackknife import COVERAGE_FACTOR, GROUP_COUNT
from ...._estimators.splines import SplineAxis, SplineBasis, solve_normal_equations
from ...._models.equations.dynamics import Dynamics
from ...._symbolic.codegen import CompiledFunction, compile_formulas
from ...._symbolic.differentiation import differentiate_expressions
from ...._symbolic.expressions import ONE, ZERO, Expression, iter_nodes
from ...._symbolic.tracing import find_used_symbols
from ...._utils.arrays import Array
from ...._utils.errors import format_names
from ...base import Unsupported
from .batches import Batch, Pilot
from .streaming import RateEstimate
from .terms import get_drift_terms, iter_factors

_MAX_DIMENSION = 3


class _Product(NamedTuple):
    axis: int
    function: CompiledFunction  # returns a, b and c


class FlowRate:
    """The frozen-source rate if `is_frozen`, and otherwise the Liang-Kleeman rate. `constants` have a single value."""

    min_value = -math.inf

    def __init__(
        self, model: Dynamics, source: Sequence[str], target: Sequence[str], constants: set[str], *, is_frozen: bool
    ) -> None:
        self.source, self.target, self.is_frozen, self.products = source, target, is_frozen, list[_Product]()
        self._is_bounded = not model.bounds.keys().isdisjoint(target)
        for axis, name in enumerate(target):
            if parents := sorted(model.compiled.noise_parents[name].intersection(source)):
                raise Unsupported(f"the noise of {name!r} depends on the source {format_names(parents)}")
            terms = [x.formula for x in get_drift_terms(model, name) if not x.variables.isdisjoint(source)]
            if is_frozen:
                triples = [(sum(terms, ZERO), ONE, ZERO)] if terms else []
            else:
                triples = [self._factorize_term(term, name, constants) for term in terms]
            for a, _, _ in triples:
                if any(x.kind in DISCONTINUOUS_OPERATIONS and x.names & set(target) for x in iter_nodes([a])):
                    raise Unsupported(f"the coupling in the drift of {name!r} is discontinuous in the target")
            self.products += [_Product(axis, compile_formulas(triple)) for triple in triples]
        self.is_zero = not self.products
        if not self.is_zero and len(target) > _MAX_DIMENSION:
            raise Unsupported(f"the bias can be bounded for a target of at most {_MAX_DIMENSION} variables")

    def _factorize_term(
        self, term: Expression, name: str, constants: set[str]
    ) -> tuple[Expression, Expression, Expression]:
        a, b = ONE, ONE
        for factor in iter_factors(term):
            if (names := find_used_symbols(factor)).isdisjoint(self.source):
                b *= factor
            elif others := sorted(names - {*self.source, *self.target, *constants}):
                raise Unsupported(
                    f"a term in the drift of {name!r} does not separate the source from {format_names(others)}"
                )
            else:
                a *= factor
        return a, b, differentiate_expressions([a], name)[0]

    def plan_sums(self, resolution: int) -> list[_FlowSums]:
        # The derivative at a boundary has a variance that grows with the number of knots.
        return [_FlowSums(self, 2 ** max(resolution + 2 - len(self.target) - self._is_bounded, 2))]

    def measure_rate(self, accumulators: Sequence[_FlowAccumulator]) -> RateEstimate:
        """Return the rate, its jackknife error, and as the bias its change from a basis with half the knots."""
        (sums,) = accumulators
        if not np.isfinite(sums.moments.sum()):
            raise Unsupported("the drift is NaN or infinite at some combinations of independent values")
        prolongation = sums.basis.prolongation
        fine = _evaluate_replicates(sums.grams, sums.moments)
        coarse = _evaluate_replicates(prolongation.T @ sums.grams @ prolongation, sums.moments @ prolongation)
        error, noise = (COVERAGE_FACTOR * math.sqrt(GROUP_COUNT - 1) * x[1:].std() for x in (fine, fine - coarse))
        change, sampling_bias = abs(fine[0] - coarse[0]), (GROUP_COUNT - 1) * abs(fine[1:].mean() - fine[0])
        if change > noise:
            return RateEstimate(fine[0], error, sampling_bias, change)
        return RateEstimate(fine[0], error + change, sampling_bias)


def _evaluate_replicates(grams: Array, moments: Array) -> Array:
    """Return the rate from all groups, and then without each group."""

    def evaluate_rate(gram: Array, sums: Array) -> float:
        a, c, b, derivative = np.split(sums, 4)
        coefficients = solve_normal_equations(gram, np.vstack([a, c]).T).T
        return np.vdot(np.vstack([derivative, -b]), coefficients) / gram.sum()  # the functions sum to 1

    gram, sums = grams.sum(axis=0), moments.sum(axis=0)
    replicates = (evaluate_rate(gram - grams[k], sums - moments[k]) for k in range(GROUP_COUNT))
    return np.array([evaluate_rate(gram, sums), *replicates])


@dataclass(frozen=True)
class _FlowSums:
    rate: FlowRate
    interval_count: int

    @property
    def byte_count(self) -> float:
        return 8 * GROUP_COUNT * (self.interval_count + 2) ** (2 * len(self.rate.target))

    @property
    def sample_work(self) -> float:
        size = 3 ** len(self.rate.target)
        return 4 * size * (size + 30 * len(self.rate.products))

    def create_accumulator(self, pilot: Pilot) -> _FlowAccumulator:
        return _FlowAccumulator(self.rate, self.interval_count, pilot.batch)


class _FlowAccumulator:
    """Each group's Gram matrix, and its products of a, c and b with the basis and of b with its derivative."""

    def __init__(self, rate: FlowRate, interval_count: int, pilot: Batch) -> None:
        periodic, self._rate = pilot.model.periodic, rate
        self.basis = SplineBasis(
            [SplineAxis(pilot.get_values(x), interval_count, is_bounded=x in periodic) for x in rate.target]
        )
        self.grams = np.zeros((GROUP_COUNT, self.basis.size, self.basis.size))
        self.moments = np.zeros((GROUP_COUNT, 4 * len(rate.products), self.basis.size))
        self._derivative_axes = np.array([-1] * 3 * len(rate.products) + [axis for axis, _ in rate.products])
        # A constant in a has no effect on the rate, but it would cause cancellation.
        self._offsets = [0 if rate.is_frozen else pilot.evaluate_formulas(f)[0].mean() for _, f in rate.products]

    def add_batch(self, group: int, batch: Batch) -> None:
        rate, responses = self._rate, np.empty((4, len(self._offsets), *batch.points.shape[1:]))
        for k, (_, function) in enumerate(rate.products):
            a, b, c = batch.evaluate_formulas(function)
            offset = batch.evaluate_formulas(function, rate.source)[0] if rate.is_frozen else self._offsets[k]
            responses[0, k], responses[1, k], responses[2:, k] = a - offset, c, b
        points, responses = (x.reshape(-1, batch.count) for x in (batch.stack_values(rate.target), responses))
        self.basis.add_products(points, responses, self._derivative_axes, self.grams[group], self.moments[group])

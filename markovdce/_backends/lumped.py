"""The error of an effect on a lumped chain: its distance to the same effect on the fine chain."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from copy import replace
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from .._chain import MarkovChain
from .._chain.approximation.lumped_chain import LIFTS, LumpedChain
from .._chain.response import Response, RowResponse, iter_responses
from .._core.horizon import Horizon
from .._core.state_space import Name
from .._decoupling.api import cut
from .._quantifiers.base import Quantifier
from .._quantifiers.dce import DynamicalCausalEffect, Variation
from .._quantifiers.definitions import TransferEntropy, VarianceEffect, WholePastTransferEntropy
from .._quantifiers.options import Options
from .._utils.arrays import Array, to_dense
from .._utils.errors import Error
from .base import Backend, ValueAndError
from .chain.backend import BACKEND, RESPONSE_FUNCTIONS
from .chain.context import ChainContext
from .chain.stationary import create_variance_comparison
from .selection import FILTER_SAMPLING_MODULE, load_backend

_MAX_FILTERED_STATES = 400  # the forward filter needs the dense matrix of one lag
_SAMPLING_TOLERANCE = 0.1  # of the fine value, which only enters the error

type _GetResponse = Callable[[tuple[Name, ...], Horizon], Response]


@dataclass
class _ReferenceContext(ChainContext):
    """A context whose `response` is that to interventions. `prediction` is the target's distribution without one."""

    prediction: Array

    def marginalize_to(self, source: list[Name]) -> ChainContext:
        return self

    def predict_target(self) -> Array:
        return self.prediction


def expand_variance_effect(system: MarkovChain, quantifier: Quantifier) -> Quantifier:
    """Return a variance effect as a comparison with the cut chain, which needs the fine chain. Keep other effects."""
    if not (isinstance(quantifier, VarianceEffect) and system.long_run.unique_stationary):
        return quantifier
    initial: Any = quantifier.initial or ({} if quantifier.horizon == math.inf else system.stationary())
    uncoupled = cut(system, source=quantifier.source, target=quantifier.target)
    return create_variance_comparison(quantifier, Variation(initial, initial, uncoupled))


def iter_memory_errors(
    system: MarkovChain, quantifiers: Sequence[Quantifier], results: Iterator[ValueAndError], options: Options
) -> Iterator[ValueAndError]:
    """Add to the error of each of `results` its largest distance to a value on the fine chains."""

    @lru_cache(maxsize=1)
    def get_response(target: tuple[Name, ...], horizon: Horizon) -> Response:
        assert isinstance(system, LumpedChain)
        return next(iter_responses(system.reference.chain, list(target), [horizon]))

    for quantifier, (value, error) in zip(quantifiers, results, strict=True):
        try:
            references = list(_iter_fine_values(system, quantifier, options, get_response))
        except Error:  # the fine chain has no such value, or it is too costly
            references = [(math.nan, 0.0)]
        vector, distances = np.ravel(value), []
        for reference, reference_error in references:
            with np.errstate(invalid="ignore"):
                differences = np.where(vector == np.ravel(reference), 0, abs(vector - np.ravel(reference)))
            distances.append(np.nan_to_num(differences, nan=math.inf, posinf=math.inf).max() + reference_error)
        yield value, error + max(distances)


def _iter_fine_values(
    system: MarkovChain, quantifier: Quantifier, options: Options, get_response: _GetResponse
) -> Iterator[ValueAndError]:
    if isinstance(quantifier, VarianceEffect):
        raise Error("Without a unique stationary distribution, the fine chain has no cut.")
    is_stationary = quantifier.initial is None and not isinstance(quantifier, DynamicalCausalEffect)
    for is_independent in LIFTS[: 1 if is_stationary else None]:
        if isinstance(quantifier, DynamicalCausalEffect):
            arms = [_lift_arm(*arm, is_independent) for arm in quantifier.list_arms(system)]
            yield from BACKEND.compute_effects(arms[0][0], [quantifier.with_arms(arms)], options)
            continue
        assert isinstance(system, LumpedChain)
        refined, initial = _lift_arm(system, quantifier.initial, is_independent)
        if type(quantifier) in RESPONSE_FUNCTIONS and getattr(quantifier, "history", 1) == 1:
            response = get_response(tuple(quantifier.target), quantifier.horizon)
            yield from _iter_response_values(system, quantifier, initial.probabilities, response)
        elif is_stationary and isinstance(quantifier, TransferEntropy):
            yield _compute_history_information(refined, quantifier, options)
        else:
            start = None if is_stationary else refined.parse_initial(initial)
            yield from BACKEND.compute_effects(refined, [replace(quantifier, initial=start)], options)


def _compute_history_information(refined: MarkovChain, quantifier: TransferEntropy, options: Options) -> ValueAndError:
    """Return the transfer entropy with a history or, if that is too costly, the centre and radius of its bounds."""
    attempts: list[tuple[Backend[Any], Options]] = [(BACKEND, options)]
    if isinstance(quantifier, WholePastTransferEntropy):
        sampling = load_backend(FILTER_SAMPLING_MODULE), replace(options, requested_tolerance=_SAMPLING_TOLERANCE)
        attempts = [*attempts, sampling] if refined.size <= _MAX_FILTERED_STATES or refined.operator.is_explicit else []
    for backend, backend_options in attempts:
        with suppress(Error):
            return next(backend.compute_effects(refined, [quantifier], backend_options))
    value, error = next(BACKEND.compute_effects(refined, [quantifier.create_upper_bound(refined.space.names)], options))
    return value / 2, value / 2 + error


def _lift_arm(chain: MarkovChain, initial: Any, is_independent: bool) -> tuple[MarkovChain, Any]:
    if not isinstance(chain, LumpedChain):
        return chain, initial
    return chain.reference.chain, chain.reference.lift_start(chain, initial, is_independent)


def _iter_response_values(
    chain: LumpedChain, quantifier: Quantifier, initial: Array, response: Response
) -> Iterator[ValueAndError]:
    """Yield the effect from the fine `response`, averaged over the refined states within each coarse state.

    The weights are those of `initial`. If the source is set, they are also those in which the fine variables behind
    the source are independent of the others.
    """
    lumping, space, nominal = chain.lumping, chain.space, chain.nominal
    distribution = chain.reference.chain.distribution(initial).marginal(lumping.names)
    distribution = nominal.distribution(distribution.reindex_to(space))

    def average_response(weights: Array) -> Response:
        rows = to_dense(lumping.build_averaging_matrix(space, weights) @ response.to_block())
        averaged = RowResponse(rows, space, response.target, response.horizon, space.names)
        if averaged.target_space.size != response.target_space.size:  # an intervention has removed states
            columns = response.outcome_space.locate_states(averaged.outcome_space)
            return RowResponse(rows[:, columns], space, response.target, response.horizon, space.names)
        return averaged

    contexts = [observed := ChainContext(nominal, distribution, average_response(initial))]
    if quantifier.intervenes_on_source:
        others = lumping.compute_marginal(initial, lumping.include_fine_names(space.get_other_names(quantifier.source)))
        intervened = average_response(others * lumping.compute_conditional(quantifier.source))
        contexts.append(_ReferenceContext(nominal, distribution, intervened, observed.predict_target()))
    precision = ChainContext(chain.reference.chain, chain.reference.chain.distribution(initial), response)
    for context in contexts:
        value = RESPONSE_FUNCTIONS[type(quantifier)](context, quantifier)
        yield value, float(precision.estimate_errors(np.reshape(value, (1, -1)), quantifier.is_information)[0])

"""The backend "chain": exact effects on a Markov chain, by propagating distributions."""

from collections import ChainMap
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from ..._chain import MarkovChain
from ..._chain.reduction.problem import LONG_RUN_PRODUCTS, ReducedProblem
from ..._chain.reduction.submodel import estimate_product_size
from ..._chain.response import iter_responses
from ..._quantifiers import definitions, spectra
from ..._quantifiers.base import Quantifier
from ..._quantifiers.dce import DynamicalCausalEffect
from ..._quantifiers.options import Options
from ..base import Backend, Cost, FunctionTable, ValueAndError
from . import quantifiers as formulas
from . import stationary
from .context import ChainContext, prepare_chain
from .dce import compute_dce, estimate_dce_cost
from .means import compute_target_mean, divide_targets
from .planning import divide_batch, estimate_part_cost, find_zero_effects
from .whole_past import compute_whole_past_transfer_entropy
from .windowed_flow import compute_windowed_flow

_MAX_UNPLANNED_STATES = 2**12  # such a chain is cheap even without any reduction

# Functions of (context, quantifier) that return a value. The grid and master-equation backends use them too.
RESPONSE_FUNCTIONS: FunctionTable = {
    definitions.TransferEntropy: formulas.compute_transfer_entropy,
    definitions.CausationEntropy: formulas.compute_causation_entropy,
    definitions.AyPolaniFlow: formulas.compute_ay_polani_flow,
    definitions.LiangKleemanFlow: formulas.compute_liang_kleeman_flow,
    definitions.FrozenSourceFlow: formulas.compute_frozen_source_flow,
    definitions.WindowedFlow: compute_windowed_flow,
    definitions.AverageCausalEffect: formulas.compute_average_causal_effect,
}
# Functions of (chain, quantifier, options) that return a value and its error.
SYSTEM_FUNCTIONS: FunctionTable = {
    definitions.WholePastTransferEntropy: compute_whole_past_transfer_entropy,
    definitions.VarianceEffect: stationary.compute_variance_effect,
    definitions.TargetMean: compute_target_mean,
    DynamicalCausalEffect: compute_dce,
    spectra.Spectrum: stationary.compute_spectrum,
    spectra.SpectralEffect: stationary.compute_spectral_effect,
}


class ChainBackend(Backend[MarkovChain]):
    name, system_types, functions = "chain", (MarkovChain,), ChainMap(RESPONSE_FUNCTIONS, SYSTEM_FUNCTIONS)

    def estimate_cost(self, system: MarkovChain, quantifier: Quantifier) -> Cost:
        return self.estimate_batch_cost(system, [quantifier])

    def estimate_batch_cost(self, system: MarkovChain, quantifiers: Sequence[Quantifier]) -> Cost:
        """Return the cost of `compute_effects`, after the reductions that it applies."""
        size = estimate_product_size(system, system.size, len(system.space.names))
        full_cost = Cost(
            float(min(LONG_RUN_PRODUCTS * size.product_work, 10**300)), float(min(size.byte_count, 10**300))
        )
        if system.size <= _MAX_UNPLANNED_STATES:
            return full_cost
        costs = [estimate_part_cost(*part) for part in _divide_response_effects(system, quantifiers)[1]]
        for item in quantifiers:
            if isinstance(item, definitions.TargetMean):
                costs += [estimate_part_cost(*part) for part in divide_targets(system, item)]
            elif isinstance(item, DynamicalCausalEffect):
                costs.append(estimate_dce_cost(system, item) or full_cost)
            elif type(item) not in RESPONSE_FUNCTIONS:
                costs.append(full_cost)
        return Cost(sum(cost[0] for cost in costs), max((cost[1] for cost in costs), default=0))

    def compute_effects(
        self, system: MarkovChain, quantifiers: Sequence[Quantifier], options: Options
    ) -> Iterator[ValueAndError]:
        """Yield the effects of a batch with one `initial`. Consecutive quantifiers share the target's response."""
        is_zero, parts = _divide_response_effects(system, quantifiers)
        results = (result for part in parts for result in _compute_response_effects(*part))
        for quantifier in quantifiers:
            if type(quantifier) not in RESPONSE_FUNCTIONS:
                yield SYSTEM_FUNCTIONS[type(quantifier)](system, quantifier, options)
            else:
                yield (0.0, 0.0) if next(is_zero) else next(results)


def _divide_response_effects(
    system: MarkovChain, quantifiers: Sequence[Quantifier]
) -> tuple[Iterator[bool], Iterable[tuple[Sequence[Quantifier], ReducedProblem]]]:
    """Return whether each quantifier of `RESPONSE_FUNCTIONS` is 0, and the division of the other ones."""
    batch = [item for item in quantifiers if type(item) in RESPONSE_FUNCTIONS]
    is_zero = find_zero_effects(system, batch) if batch else []
    remaining = [item for item, flag in zip(batch, is_zero, strict=True) if not flag]
    return iter(is_zero), divide_batch(system, remaining) if remaining else ()


def _compute_response_effects(quantifiers: Sequence[Quantifier], problem: ReducedProblem) -> Iterator[ValueAndError]:
    contexts, context = _iter_contexts(problem, quantifiers), None
    for (kind, target, horizon), group in groupby(quantifiers, lambda item: (type(item), item.target, item.horizon)):
        batch: list[Any] = list(group)
        if context is None or (context.response.target, context.response.horizon) != (target, horizon):
            context = None  # frees the previous response before the next one is allocated
            context = next(contexts)
        if kind is definitions.TransferEntropy:
            values = formulas.compute_transfer_entropies(context, batch)
        else:
            values = [RESPONSE_FUNCTIONS[kind](context, quantifier) for quantifier in batch]
        errors = context.estimate_errors(np.reshape(values, (len(batch), -1)), kind.is_information)
        yield from zip(values, errors.tolist(), strict=True)


def _iter_contexts(problem: ReducedProblem, quantifiers: Sequence[Quantifier]) -> Iterator[ChainContext]:
    """Yield a context for each run of quantifiers with one target and horizon."""
    chain, distribution = prepare_chain(problem)
    for target, group in groupby(quantifiers, lambda item: item.target):
        horizons = [horizon for horizon, _ in groupby(item.horizon for item in group)]
        for response in iter_responses(chain, target, horizons):
            yield ChainContext(chain, distribution, response)


BACKEND = ChainBackend()

"""The error that a discretized or estimated chain adds to an effect, from the same effect on its companion chains."""

import math
from collections.abc import Iterator, Sequence
from copy import replace
from typing import Any, TypeGuard

import numpy as np

from .._chain import Distribution, MarkovChain
from .._chain.approximation.chain import ApproximateChain
from .._chain.approximation.companions import Companions
from .._chain.approximation.distribution import get_nominal_start, translate_start
from .._chain.approximation.estimators import ErrorEstimator, Reference
from .._chain.approximation.regridding import create_point_distribution, exclude_variables
from .._core.cells import Interval
from .._core.horizon import get_final_time
from .._core.initial import InitialCondition
from .._models.system import System
from .._quantifiers.base import Quantifier
from .._quantifiers.dce import DynamicalCausalEffect, Variation
from .._quantifiers.definitions import AverageCausalEffect, VarianceEffect, WholePastTransferEntropy
from .._quantifiers.options import Options
from .._quantifiers.spectra import SpectralEffect, SpectralQuantifier
from .._utils.errors import Error
from .base import Backend, ValueAndError
from .selection import has_whole_past, load_backend

type _Variant = tuple[ErrorEstimator, int] | None  # one companion of each chain with that estimator, or no companion

_FAILURE = math.nan, 0.0
_PROXY_ERROR_FACTOR = 2


def compute_effects_with_model_error(
    backend: Backend[Any], system: System, quantifiers: Sequence[Quantifier], options: Options
) -> Iterator[ValueAndError]:
    """Yield the results of `backend`. On approximate chains, each error also covers the distance to the model."""
    if isinstance(system, ApproximateChain):
        for quantifier in filter(_requires_cut, quantifiers):
            system.validate_cut(quantifier.source, quantifier.target)
    quantifiers = [_convert_to_comparison(x) if _compares_intervals(x) else x for x in quantifiers]
    sources = _find_error_sources(system, quantifiers)
    if not sources:
        yield from backend.compute_effects(system, quantifiers, options)
        return
    if has_whole_past(quantifiers) and any(companions.is_grid for companions in sources):
        yield from (_compute_on_grid(backend, system, quantifier, options) for quantifier in quantifiers)
        return
    approximations = [companions for companions in sources if not isinstance(companions.estimator, Reference)]
    if not isinstance(system, MarkovChain) or len(approximations) == len(sources):
        yield from _iter_results_with_errors(backend, system, quantifiers, options, approximations)
        return
    from .lumped import expand_variance_effect, iter_memory_errors  # deferred: it imports the chain backend

    quantifiers = [expand_variance_effect(system, item) for item in quantifiers]
    results = _iter_results_with_errors(backend, system, quantifiers, options, approximations)
    yield from iter_memory_errors(system, quantifiers, results, options)


def _compute_on_grid(backend: Backend[Any], system: Any, quantifier: Quantifier, options: Options) -> ValueAndError:
    """Return one effect on a grid. For the entire past, the filters of finer companions would be too costly.

    Its discretization error is estimated from the two effects that need no filter: from the present of the source, and
    from the present of all variables. They are built from the same transition probabilities.
    """
    if not isinstance(quantifier, WholePastTransferEntropy):
        return next(compute_effects_with_model_error(backend, system, [quantifier], options))
    value, error = next(backend.compute_effects(system.nominal, [quantifier], options))
    state_names = quantifier.variables, system.space.names
    proxies = [quantifier.create_upper_bound(names) for names in state_names]
    results = compute_effects_with_model_error(load_backend("chain"), system, proxies, options)
    return value, error + _PROXY_ERROR_FACTOR * max(proxy_error for _, proxy_error in results)


def _iter_results_with_errors(
    backend: Backend[Any],
    system: System,
    quantifiers: Sequence[Quantifier],
    options: Options,
    sources: list[Companions],
) -> Iterator[ValueAndError]:
    for quantifier in quantifiers:
        _validate_horizon(system, quantifier)
    nominal = _select_arm(system, None, None)[0], [_translate_quantifier(system, item, None) for item in quantifiers]
    tables: list[list[list[ValueAndError]]] = []  # indexed by source, companion and quantifier
    for index, (value, error) in enumerate(backend.compute_effects(*nominal, options)):
        tables = tables or [_compute_on_companions(backend, system, quantifiers, options, x) for x in sources]
        vector, total_error = np.ravel(value).astype(float), error
        for companions, table in zip(sources, tables, strict=True):
            rows = np.array([np.broadcast_to(np.ravel(results[index][0]), vector.shape) for results in table])
            rounding_error = 2 * max([error, *(results[index][1] for results in table)])
            total_error += companions.estimate_error(vector, rows, np.max, rounding_error)
        yield value, total_error


def _compares_intervals(quantifier: Quantifier) -> TypeGuard[AverageCausalEffect]:
    values = quantifier.values if isinstance(quantifier, AverageCausalEffect) else None
    return any(isinstance(label, Interval) for value in values or () for label in value.values())


def _convert_to_comparison(quantifier: AverageCausalEffect) -> DynamicalCausalEffect:
    """Return the difference of means between the two initial conditions that set the source to its `values`."""
    initial = quantifier.initial or InitialCondition()
    first, second = (replace(initial, values={**initial.values, **value}) for value in quantifier.require_values())
    return DynamicalCausalEffect(
        variations=[Variation(first, second)], target=quantifier.target, horizon=quantifier.horizon, distinction="mean"
    )


def _requires_cut(quantifier: Quantifier) -> bool:
    if isinstance(quantifier, SpectralEffect):
        return quantifier.variation == "coupling"
    return isinstance(quantifier, VarianceEffect)


def _find_error_sources(system: System, quantifiers: Sequence[Quantifier]) -> list[Companions]:
    """Return one `Companions` for each estimator. Chains with equal estimators are varied together."""
    if not isinstance(system, MarkovChain) or all(isinstance(item, SpectralQuantifier) for item in quantifiers):
        return []  # a spectrum has no `error`
    comparisons = [item for item in quantifiers if isinstance(item, DynamicalCausalEffect)]
    chains = [system, *(chain for item in comparisons for chain, _ in _list_arms(system, item))]
    sources = [chain.companions for chain in chains if isinstance(chain, ApproximateChain) and chain.companions]
    sources.sort(key=lambda companions: companions.relative_error)
    return list({companions.estimator: companions for companions in sources}.values())


def _list_arms(system: System, quantifier: Quantifier) -> list[tuple[System, Any]]:
    if isinstance(quantifier, DynamicalCausalEffect):
        return quantifier.list_arms(system)
    return [(system, quantifier.initial)]


def _validate_horizon(system: System, quantifier: Quantifier) -> None:
    """Raise Undefined if `quantifier` needs a truncated chain after its time `until`."""
    for chain, initial in _list_arms(system, quantifier):
        if isinstance(chain, ApproximateChain):
            chain.validate_time(math.inf if initial is None else get_final_time(quantifier.horizon))


def _compute_on_companions(
    backend: Backend[Any], system: System, quantifiers: Sequence[Quantifier], options: Options, companions: Companions
) -> list[list[ValueAndError]]:
    """Return the results for each companion, with NaN for a quantifier that fails."""
    table = []
    for variant in ((companions.estimator, index) for index in range(len(companions.chains))):
        results: list[ValueAndError] = []
        while len(results) < len(quantifiers):
            try:
                batch = [_translate_quantifier(system, item, variant) for item in quantifiers[len(results) :]]
                for result in backend.compute_effects(_select_arm(system, None, variant)[0], batch, options):
                    results.append(result)
            except Error:
                results.append(_FAILURE)
        table.append(results)
    return table


def _select_arm(system: Any, initial: Any, variant: _Variant) -> tuple[Any, Any]:
    """Return the chain of `variant`, and the initial condition on it."""
    if not isinstance(system, ApproximateChain) or (companions := system.companions) is None:
        return system, initial
    if variant is None or variant[0] != companions.estimator:
        return system.nominal, get_nominal_start(initial, companions)
    if not companions.chains:
        raise Error("The chain has no companions.")
    initial = None if initial is None else system.parse_initial(initial)
    return companions.chains[variant[1]], translate_start(initial, system.space, companions, variant[1])


def _translate_quantifier(system: Any, quantifier: Quantifier, variant: _Variant) -> Quantifier:
    """Return `quantifier` with the systems and labels of `variant`."""
    if isinstance(quantifier, DynamicalCausalEffect):
        return quantifier.with_arms([_select_arm(*arm, variant) for arm in quantifier.list_arms(system)])
    chain, initial = _select_arm(system, quantifier.initial, variant)
    if not (isinstance(quantifier, AverageCausalEffect) and variant and system.companions.is_grid):
        return replace(quantifier, initial=initial)
    # The compared values lie between the companion's cell centres, so each becomes a distribution on two of them.
    source, distribution = quantifier.source, chain.resolve_initial({} if initial is None else initial)
    values = quantifier.values or [system.space.get_subspace(source).get_state_labels(index) for index in (0, 1)]
    source = exclude_variables(source, system.companions.intervened_variables)
    points = (create_point_distribution(chain.space, {name: value[name] for name in source}) for value in values)
    arms = (Distribution(chain.space, distribution.replace_marginal(source, x.probabilities)) for x in points)
    first, second = arms if source else (distribution, distribution)
    return DynamicalCausalEffect(
        variations=[Variation(first, second)], target=quantifier.target, horizon=quantifier.horizon, distinction="mean"
    )

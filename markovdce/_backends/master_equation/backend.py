"""The backend "master_equation": effects between species, on larger and larger truncations until two agree."""

import math
from collections.abc import Callable
from copy import replace
from functools import partial

import numpy as np

from ..._chain import Distribution, MarkovChain
from ..._core.horizon import get_final_time
from ..._core.initial import InitialCondition
from ..._core.state_space import Name
from ..._decoupling.reactions import cut_network
from ..._discretize.master_equation.state_enumeration import Region, enumerate_reachable_states
from ..._discretize.master_equation.truncation import compute_bounding_box, compute_nondegenerate_stationary
from ..._models.reactions import ReactionNetwork
from ..._models.reactions.network import SYSTEM_SIZE_REASON
from ..._quantifiers import definitions, spectra
from ..._quantifiers.base import Quantifier
from ..._quantifiers.dce import DynamicalCausalEffect, Variation
from ..._quantifiers.options import Options
from ..._utils.arrays import Array
from ..._utils.errors import InputError, NotConverged, Undefined, emit_note
from ..base import Backend, Cost, FunctionTable, Unsupported, ValueAndError
from ..chain.backend import BACKEND as CHAIN_BACKEND
from ..chain.spectra import compute_relative_change, compute_spectral_density
from ..chain.stationary import create_variance_comparison
from ..chain.whole_past import compute_whole_past_transfer_entropy
from .initial_distribution import (
    TruncationSequence,
    is_uniform,
    make_independent,
    mix_distributions,
)
from .source_values import DERIVATIVE_REASON, list_source_interventions
from .whole_past import evaluate_on_truncation

_EFFECT_FLOOR = 1e-3  # in the effect's unit
_MAX_LEVEL_COUNT = 6
_TYPICAL_COUNT_RANGE = 30  # of one species in a truncation


def _compute_named_effect(model: ReactionNetwork, quantifier: Quantifier, options: Options) -> ValueAndError:
    initial, final_time = quantifier.initial, get_final_time(quantifier.horizon)
    requires_all_species = quantifier.requires_all_variables or is_uniform(initial)
    truncations = TruncationSequence(model, options.tolerance, None if requires_all_species else quantifier.variables)
    has_zero_window = isinstance(quantifier, definitions.WindowedFlow) and quantifier.initial_window == 0

    def evaluate_level(level: int) -> tuple[ValueAndError, float]:
        counts, error, stationary = truncations.resolve_initial(initial, level)
        if initial and not initial.sets_variables and len(counts[1]) == 1 and not level:
            emit_note(
                "From a single state no species is uncertain, so no information flows. Give a wider `initial`, such "
                "as md.discretize(network).propagate(counts, time)."
            )
        support = counts
        if quantifier.intervenes_on_source and not has_zero_window:
            support = mix_distributions(
                [counts, make_independent(truncations.propensities, counts, quantifier.source, None)]
            )
        if stationary and (initial is None or (is_uniform(initial) and not initial.sets_variables)):
            region, truncation_error, _ = truncations.get_intervened_truncation(stationary, support, final_time, level)
        else:
            region, truncation_error, _ = truncations.get_transient_truncation(support, final_time, level, stationary)
        chain = _build_observed_chain(region, quantifier.variables)
        distribution = Distribution(chain.space, region.compute_probabilities(counts), error)
        (result,) = CHAIN_BACKEND.compute_effects(chain, [replace(quantifier, initial=distribution)], options)
        return result, max(truncation_error, stationary.truncation_error if stationary else 0)

    return _refine_truncation(evaluate_level, options, quantifier.unit)


def _compute_average_effect(
    model: ReactionNetwork, quantifier: definitions.AverageCausalEffect, options: Options
) -> ValueAndError:
    """Push the two initial distributions forward, which costs far less than pulling back every count of the target."""
    target, horizon = quantifier.target, quantifier.horizon
    names = None if is_uniform(quantifier.initial) else quantifier.variables
    truncations = TruncationSequence(model, options.tolerance, names)
    process = truncations.propensities
    settings = list_source_interventions(model, process, quantifier)
    if process.find_ancestors(target).isdisjoint(settings[0].counts):
        return np.zeros(len(target) * np.size(np.array(horizon))), 0.0

    def evaluate_level(level: int) -> tuple[ValueAndError, float]:
        (states, probabilities), error, stationary = truncations.resolve_initial(quantifier.initial, level)
        arms = [(setting.apply_to(process, states.T.copy()).T, probabilities) for setting in settings]
        region, truncation_error, _ = truncations.get_transient_truncation(
            mix_distributions(arms), get_final_time(horizon), level, stationary
        )
        chain = _build_observed_chain(region, target)
        first, second = (Distribution(chain.space, region.compute_probabilities(arm), error) for arm in arms)
        variation = Variation(first, second)
        comparisons = [
            DynamicalCausalEffect(variations=[variation], target=target, horizon=time, distinction="mean")
            for time in (horizon if isinstance(horizon, tuple) else [horizon])
        ]
        values, errors = zip(*CHAIN_BACKEND.compute_effects(chain, comparisons, options), strict=True)
        return (np.ravel(values), max(errors)), max(truncation_error, stationary.truncation_error if stationary else 0)

    return _refine_truncation(evaluate_level, options, quantifier.unit)


def list_network_arms(
    model: ReactionNetwork, quantifier: DynamicalCausalEffect
) -> list[tuple[ReactionNetwork, InitialCondition]]:
    """Return the network and the validated initial condition of each arm."""
    if quantifier.distinction == "same_noise":
        raise Undefined(
            "Two runs of a master equation can share their noise in many ways, so 'same_noise' is not defined. "
            "Use another distinction, or the network's to_sde()."
        )
    arms = [(network, network.parse_initial(initial)) for network, initial in quantifier.list_arms(model)]
    if not all(isinstance(network, ReactionNetwork) for network, _ in arms):
        raise InputError("The systems of a variation must all be reaction networks, or none. Use to_sde.")
    return arms


def _compute_dce(model: ReactionNetwork, quantifier: DynamicalCausalEffect, options: Options) -> ValueAndError:
    arms = list_network_arms(model, quantifier)
    names = None if any(is_uniform(initial) for _, initial in arms) else quantifier.target
    sequences = {network: TruncationSequence(network, options.tolerance, names) for network in dict(arms)}

    def evaluate_level(level: int) -> tuple[ValueAndError, float]:
        starts = [sequences[network].resolve_initial(initial, level) for network, initial in arms]
        truncation_errors, regions, seeds = (
            [stationary.truncation_error for *_, stationary in starts if stationary],
            {},
            {},
        )
        for network, sequence in sequences.items():
            indices = [index for index, arm in enumerate(arms) if arm[0] is network]
            support, truncation = mix_distributions([starts[index][0] for index in indices]), starts[indices[0]][2]
            if not (truncation and all(arms[index][1].is_stationary for index in indices)):
                truncation = sequence.get_transient_truncation(support, get_final_time(quantifier.horizon), level, None)
            regions[network], seeds[network] = truncation.region, support[0]
            truncation_errors.append(truncation.truncation_error)
        if quantifier.distinction == "kl" or callable(quantifier.distinction):
            regions = {key: _expand_to_common_box(regions[key], seeds[key], list(regions.values())) for key in regions}
        chains = {network: _build_observed_chain(region, quantifier.target) for network, region in regions.items()}
        chain_arms = [
            (
                chains[network],
                Distribution(chains[network].space, regions[network].compute_probabilities(counts), error),
            )
            for (counts, error, _), (network, _) in zip(starts, arms, strict=True)
        ]
        (result,) = CHAIN_BACKEND.compute_effects(chain_arms[0][0], [quantifier.with_arms(chain_arms)], options)
        return result, max(truncation_errors)

    return _refine_truncation(evaluate_level, options, quantifier.unit)


def _compute_variance_effect(model: ReactionNetwork, quantifier: Quantifier, options: Options) -> ValueAndError:
    variation = Variation({}, {}, reference_system=cut_network(model, quantifier.source, quantifier.target))
    return _compute_dce(model, create_variance_comparison(quantifier, variation), options)


def _compute_spectrum(
    model: ReactionNetwork, quantifier: spectra.SpectralQuantifier, options: Options
) -> ValueAndError:
    target, truncations = quantifier.target, TruncationSequence(model, options.tolerance, quantifier.target)

    def evaluate_level(level: int) -> tuple[ValueAndError, float]:
        region, truncation_error, _ = truncations.get_stationary_truncation(level)
        probabilities = compute_nondegenerate_stationary(region, "So it has no spectrum.").probabilities
        chain = _build_observed_chain(region, target)
        density = compute_spectral_density(chain, probabilities, target, quantifier.frequencies, options.tolerance)
        return (density, math.nan), truncation_error

    return _refine_truncation(evaluate_level, options, "spectral density")


def _compute_spectral_effect(
    model: ReactionNetwork, quantifier: spectra.SpectralEffect, options: Options
) -> ValueAndError:
    if quantifier.variation == "noise":
        raise Undefined(
            "The noise of a reaction cannot be switched off without the reaction. Use variation='coupling', or "
            "the network's to_sde()."
        )
    networks = model, cut_network(model, quantifier.source, quantifier.target)
    coupled, uncoupled = (_compute_spectrum(network, quantifier, options)[0] for network in networks)
    return compute_relative_change(coupled, uncoupled, quantifier.frequencies), math.nan


def _build_observed_chain(region: Region, names: list[Name]) -> MarkovChain:
    """Return the chain of the species, and of those other variables that are among `names`."""
    if not any(name in region.propensities.derived for name in names):
        return region.chain
    return MarkovChain.from_operator(region.build_space(names), region.chain.operator)


def _expand_to_common_box(region: Region, seeds: Array, others: list[Region]) -> Region:
    """Extend `region` to the other boxes, or a divergence would be infinite outside the smaller one."""
    box = region.box.copy()
    for other in others:
        for index, name in enumerate(region.propensities.species):
            if name in other.propensities.species:
                other_range = other.box[:, [other.propensities.species.index(name)]]
                box[:, [index]] = compute_bounding_box(box[:, [index]], other_range)
    return region if np.array_equal(box, region.box) else enumerate_reachable_states(region.propensities, seeds, box)


def _refine_truncation(
    evaluate_level: Callable[[int], tuple[ValueAndError, float]], options: Options, unit: str
) -> ValueAndError:
    """Enlarge the truncation until two levels agree. `evaluate_level` returns an effect and its truncation error."""
    (value, error), truncation_error = evaluate_level(0)
    unit_size = options.get_unit_size(unit)
    for level in range(1, _MAX_LEVEL_COUNT):
        if not truncation_error:
            return value, error
        previous, ((value, error), truncation_error) = value, evaluate_level(level)
        with np.errstate(invalid="ignore"):
            difference = float(np.where(value == previous, 0, abs(value - previous)).max())
        size = np.nan_to_num(np.abs(value), posinf=0).max()
        if difference <= options.tolerance * max(size, _EFFECT_FLOOR * unit_size) / 2:
            return value, error + difference + truncation_error * size
    hint = (
        "Rare counts decide it: use a bounded distinction." if difference == math.inf else "Use a larger `tolerance`."
    )
    raise NotConverged(
        f"The effect still changes by {difference / unit_size:.2g} when the truncation is enlarged. {hint}"
    )


FUNCTIONS: FunctionTable = {
    definitions.TransferEntropy: _compute_named_effect,
    definitions.WholePastTransferEntropy: partial(evaluate_on_truncation, compute_whole_past_transfer_entropy),
    definitions.CausationEntropy: _compute_named_effect,
    definitions.AyPolaniFlow: _compute_named_effect,
    definitions.LiangKleemanFlow: _compute_named_effect,
    definitions.FrozenSourceFlow: _compute_named_effect,
    definitions.WindowedFlow: _compute_named_effect,
    definitions.AverageCausalEffect: _compute_average_effect,
    definitions.VarianceEffect: _compute_variance_effect,
    definitions.TargetMean: lambda model, quantifier, options: _compute_dce(
        model, quantifier.convert_to_dce(), options
    ),
    DynamicalCausalEffect: _compute_dce,
    spectra.Spectrum: _compute_spectrum,
    spectra.SpectralEffect: _compute_spectral_effect,
}


class MasterEquationBackend(Backend[ReactionNetwork]):
    """The stationary truncations of a network are cached, so a batch shares them."""

    name, system_types, functions = "master_equation", (ReactionNetwork,), FUNCTIONS

    def estimate_cost(self, system: ReactionNetwork, quantifier: Quantifier) -> Cost:
        if not system.counts_molecules:
            raise Unsupported(SYSTEM_SIZE_REASON)
        if isinstance(quantifier, definitions.AverageCausalEffect) and quantifier.is_derivative:
            raise Unsupported(DERIVATIVE_REASON)
        transition_count = _TYPICAL_COUNT_RANGE ** len(system.species) * len(system.parsed_reactions)
        return Cost(1000 * transition_count, 100 * transition_count)


BACKEND = MasterEquationBackend()

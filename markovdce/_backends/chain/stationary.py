"""The long-run effects on a chain: on variance, and on the power spectrum."""

import math

from ..._chain import Distribution, MarkovChain
from ..._decoupling.api import cut_chain
from ..._quantifiers.base import Quantifier
from ..._quantifiers.dce import DynamicalCausalEffect, Variation
from ..._quantifiers.options import Options
from ..._quantifiers.spectra import SpectralEffect, SpectralQuantifier
from ..._utils.arrays import Array
from ..._utils.errors import Undefined
from ..base import ValueAndError
from .context import resolve_initial_distribution
from .dce import compute_dce

_CUT_HINT = "That is the chain after the cut. Give `initial`."


def compute_variance_effect(chain: MarkovChain, quantifier: Quantifier, options: Options) -> ValueAndError:
    initial = resolve_initial_distribution(chain, quantifier.initial)
    uncoupled = cut_chain(chain, chain.stationary(initial), quantifier.source, quantifier.target)
    if quantifier.initial is None and quantifier.horizon == math.inf:
        uncoupled.require_stationary(_CUT_HINT)
    return compute_dce(chain, create_variance_comparison(quantifier, Variation(initial, initial, uncoupled)), options)


def create_variance_comparison(quantifier: Quantifier, variation: Variation) -> DynamicalCausalEffect:
    return DynamicalCausalEffect(
        variations=[variation], target=quantifier.target, horizon=quantifier.horizon, distinction="relative_variance"
    )


def compute_spectrum(chain: MarkovChain, quantifier: SpectralQuantifier, options: Options) -> ValueAndError:
    return _compute_density(chain, _get_stationary(chain, quantifier), quantifier, options), math.nan


def compute_spectral_effect(chain: MarkovChain, quantifier: SpectralEffect, options: Options) -> ValueAndError:
    from .spectra import compute_relative_change  # deferred: it imports scipy.linalg

    if quantifier.variation == "noise":
        raise Undefined(
            "A chain does not say which noise is the source's, so it cannot be switched off. Use "
            "variation='coupling', or give the model as equations."
        )
    stationary = _get_stationary(chain, quantifier)
    uncoupled = cut_chain(chain, stationary, quantifier.source, quantifier.target)
    baseline = (
        uncoupled.require_stationary(_CUT_HINT) if quantifier.initial is None else uncoupled.stationary(stationary)
    )
    coupled_density = _compute_density(chain, stationary, quantifier, options)
    reference_density = _compute_density(uncoupled, baseline, quantifier, options)
    return compute_relative_change(coupled_density, reference_density, quantifier.frequencies), math.nan


def _get_stationary(chain: MarkovChain, quantifier: Quantifier) -> Distribution:
    return (
        resolve_initial_distribution(chain, None)
        if quantifier.initial is None
        else chain.stationary(quantifier.initial)
    )


def _compute_density(
    chain: MarkovChain, stationary: Distribution, quantifier: SpectralQuantifier, options: Options
) -> Array:
    from .spectra import compute_spectral_density  # deferred: it imports scipy.linalg

    return compute_spectral_density(
        chain, stationary.probabilities, quantifier.target, quantifier.frequencies, options.tolerance
    )

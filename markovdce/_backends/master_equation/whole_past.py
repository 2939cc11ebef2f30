"""The path information rate between species: the transfer entropy of the entire past, on a truncation."""

from collections.abc import Callable

from ..._chain import MarkovChain
from ..._discretize.master_equation.truncation import compute_nondegenerate_stationary
from ..._models.reactions import ReactionNetwork
from ..._quantifiers.definitions import WholePastTransferEntropy
from ..._quantifiers.options import Options
from ..base import ValueAndError
from ..chain.whole_past import STATIONARY_HINT
from .initial_distribution import TruncationSequence

_MAX_TOLERANCE = 1e-4
_NATS_PER_BLOCKED_JUMP = 30  # bounds the surprisal of a state on the boundary of a truncation


def evaluate_on_truncation(
    compute: Callable[[MarkovChain, WholePastTransferEntropy, Options], ValueAndError],
    network: ReactionNetwork,
    quantifier: WholePastTransferEntropy,
    options: Options,
) -> ValueAndError:
    """Evaluate `compute` once, on a truncation whose error is a thousandth of the tolerance."""
    truncations = TruncationSequence(network, min(options.tolerance, _MAX_TOLERANCE), quantifier.variables)
    region, truncation_error, _ = truncations.get_stationary_truncation(1)
    stationary = compute_nondegenerate_stationary(region, STATIONARY_HINT)
    chain = MarkovChain.from_operator(region.build_space(quantifier.variables), region.chain.operator)
    value, error = compute(chain, quantifier, options)
    jump_rate = float(stationary.probabilities @ chain.operator.exit_rates) if quantifier.is_rate else 1.0
    return value, error + _NATS_PER_BLOCKED_JUMP * truncation_error * jump_rate

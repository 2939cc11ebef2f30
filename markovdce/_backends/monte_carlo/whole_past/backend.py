"""The backend "monte_carlo" for the entire past: exact forward filters along sampled paths of an enumerated chain."""

import math

from ...._chain import MarkovChain
from ...._chain.filtering.bounds import ImpossibleObservations
from ...._chain.filtering.sampling import FilterPair
from ...._core.entropy import compute_kl_terms
from ...._models.reactions import ReactionNetwork
from ...._models.system import System
from ...._quantifiers.base import Quantifier
from ...._quantifiers.definitions import WholePastTransferEntropy
from ...._quantifiers.options import SAMPLING_METHOD, Options
from ...._utils.errors import NotConverged
from ...base import Backend, Cost, FunctionTable, ValueAndError
from ...chain.whole_past import WholePastProblem
from ...master_equation.backend import BACKEND as MASTER_EQUATION_BACKEND
from ...master_equation.whole_past import evaluate_on_truncation


def _sample_transfer_entropy(system: System, quantifier: WholePastTransferEntropy, options: Options) -> ValueAndError:
    if isinstance(system, ReactionNetwork):
        return evaluate_on_truncation(_sample_transfer_entropy, system, quantifier, options)
    assert isinstance(system, MarkovChain)
    problem = WholePastProblem(system, quantifier)
    if problem.scale <= problem.rounding_error or quantifier.horizon == math.inf:
        return 0.0, problem.rounding_error
    states = problem.coarse_states
    filters = problem.fine, problem.coarse, compute_kl_terms
    pair = FilterPair(*filters, problem.coarse.classes[states], states, problem.contributions[states])
    try:
        value, error = pair.estimate_divergence(options.sampling_tolerance, min(problem.scale / 3, 0.1), options.seed)
    except ImpossibleObservations:
        raise NotConverged("The probability of a sampled path underflows. Use a finite `history`.") from None
    return value, error + problem.rounding_error


FUNCTIONS: FunctionTable = {WholePastTransferEntropy: _sample_transfer_entropy}


class FilterSamplingBackend(Backend[System]):
    name, system_types, functions = SAMPLING_METHOD, (MarkovChain, ReactionNetwork), FUNCTIONS

    def estimate_cost(self, system: System, quantifier: Quantifier) -> Cost:
        if isinstance(system, ReactionNetwork):
            return MASTER_EQUATION_BACKEND.estimate_cost(system, quantifier)
        return Cost(0, 0)  # it is the last backend for this quantifier, and checks its own limits


BACKEND = FilterSamplingBackend()

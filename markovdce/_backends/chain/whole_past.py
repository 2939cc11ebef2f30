"""The transfer entropy of the entire past on a chain (Chicharro and Ledberg 2012, Eq. 15).

It is the information that the past of the source and the conditions gives about the target's future, minus that of the
past of the conditions alone. Each term is the mean of a convex function of a forward filter.
"""

import math

import numpy as np

from ..._chain import Distribution, MarkovChain
from ..._chain.filtering.bounds import InformationPropagation, WorkCounter
from ..._chain.filtering.observed_chain import ObservedChain, compress_outcomes
from ..._chain.response import iter_responses
from ..._core.entropy import compute_kl_terms
from ..._core.horizon import get_final_time
from ..._core.state_space import Name
from ..._quantifiers.definitions import WholePastTransferEntropy
from ..._quantifiers.options import Options
from ..._utils.errors import NotConverged, TooLarge
from ..base import Unsupported, ValueAndError
from .context import estimate_precision

STATIONARY_HINT = "The entire past is that of the stationary process. Add noise, or use a finite `history`."
_AUTO_WORK_LIMIT = 6e7  # array entries; about 3 s, after which sampling is the better method
_EXACT_WORK_LIMIT = 1e9
_MAX_DEFAULT_TOLERANCE = 0.01  # bounds that are this close are more accurate than sampling with its default tolerance
FLOOR_FRACTION = 0.01  # a tolerance is relative to the value, but to at least this fraction of its static upper bound


def prepare_stationary_chain(system: MarkovChain, names: list[Name]) -> tuple[MarkovChain, Distribution]:
    """Return the chain of `names` and their ancestors, and its stationary distribution."""
    chain = system.restrict_to_ancestors(names, stationary=True)
    try:
        return chain, chain.require_stationary(STATIONARY_HINT)
    except TooLarge as error:
        raise TooLarge(
            f"{error} The entire past needs all states, whereas a finite `history` can be sampled."
        ) from None


class WholePastProblem:
    """The stationary chain, observed with the source (`fine`) and without it (`coarse`)."""

    def __init__(self, system: MarkovChain, quantifier: WholePastTransferEntropy):
        chain, distribution = prepare_stationary_chain(system, quantifier.variables)
        (response,) = iter_responses(chain.disable_krylov(), quantifier.target, [quantifier.horizon])
        conditions = list(dict.fromkeys([*quantifier.target, *quantifier.given]))
        projections = [chain.space.project_onto(names) for names in (conditions + quantifier.source, conditions)]
        predictions = compress_outcomes(response.get_event_block(), projections[1][1])
        self.fine, self.coarse = (
            ObservedChain.from_chain(chain, distribution.probabilities, classes, space.size, predictions)
            for space, classes in projections
        )
        ranks = np.zeros(chain.space.size, dtype=np.intp)
        ranks[self.coarse.original_states] = np.arange(len(self.coarse.classes))
        self.coarse_states = ranks[self.fine.original_states]  # for each state of `fine`
        self.baseline = self.coarse.compute_class_means(self.coarse.predictions)
        # The information that the state gives beyond the present conditions. Its sum bounds the transfer entropy.
        self.contributions = self.coarse.stationary * compute_kl_terms(self.coarse.predictions, self.baseline).sum(1)
        relative_error, jump_rate = estimate_precision(chain, distribution, quantifier.horizon)
        self.scale = float(self.contributions.sum())
        self.rounding_error = relative_error * (jump_rate * (1 + math.log(predictions.shape[1])) + self.scale)
        self.span = 1 if quantifier.is_rate else math.inf if chain.continuous else get_final_time(quantifier.horizon)


def compute_whole_past_transfer_entropy(
    system: MarkovChain, quantifier: WholePastTransferEntropy, options: Options
) -> ValueAndError:
    """Close the bounds. With "auto", raise Unsupported if that takes too long, which passes the effect to sampling."""
    if quantifier.horizon in (0, math.inf):  # the conditions determine the present; the long run is a constant
        prepare_stationary_chain(system, quantifier.variables)
        return 0.0, 0.0
    problem, work = WholePastProblem(system, quantifier), create_work_counter(options)
    filters = [
        InformationPropagation(problem.fine, problem.baseline[problem.coarse_states], problem.span),
        InformationPropagation(problem.coarse, problem.baseline, problem.span),
    ]
    bounds, floor = [item.compute_static_bounds() for item in filters], FLOOR_FRACTION * problem.scale
    min_gap = max(options.tolerance * floor / 100, problem.rounding_error)
    refinements = [item.iter_bounds(initial, min_gap, work) for item, initial in zip(filters, bounds, strict=True)]
    while True:
        lower, upper = max(bounds[0].lower - bounds[1].upper, 0), max(bounds[0].upper - bounds[1].lower, 0)
        value, error, index = (lower + upper) / 2, abs(upper - lower) / 2, int(bounds[1].gap > bounds[0].gap)
        if error <= problem.rounding_error or is_converged(error, max(lower, floor), options, work):
            break
        if (refined := next(refinements[index], None)) is None:
            _validate_gap(value, error, floor, options)
            break
        bounds[index] = refined
    return value if value > problem.rounding_error else 0.0, error + 2 * problem.rounding_error


def create_work_counter(options: Options) -> WorkCounter:
    is_quick = options.method == "auto" and options.requested_tolerance is None
    return WorkCounter(_AUTO_WORK_LIMIT if is_quick else _EXACT_WORK_LIMIT)


def is_converged(error: float, size: float, options: Options, work: WorkCounter) -> bool:
    """Return whether `error` meets the tolerance relative to `size`. While the work is small, a tenth is required."""
    return error <= options.tolerance * size * (0.1 if work.count < _AUTO_WORK_LIMIT / 10 else 1)


def is_gap_acceptable(value: float, error: float, floor: float, options: Options) -> bool:
    """Return whether the closest bounds that the work limit allows are a result."""
    return error <= (options.requested_tolerance or _MAX_DEFAULT_TOLERANCE) * max(value, floor)


def _validate_gap(value: float, error: float, floor: float, options: Options) -> None:
    if is_gap_acceptable(value, error, floor, options):
        return
    reason = f"within the work limit, the bounds of the forward filter close only to {value:.3g} ± {error:.1g} nats"
    if options.method == "auto":
        raise Unsupported(reason)
    raise NotConverged(f"The tolerance is not met: {reason}. Use method='monte_carlo', or a finite `history`.")

"""What the named effects on a chain start from: an initial distribution, and the response of a target."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np

from ..._chain import Distribution, MarkovChain
from ..._chain.reduction.problem import ReducedProblem
from ..._chain.response import Response, iter_responses
from ..._core.horizon import RATE, Horizon, get_final_time
from ..._core.state_space import Name
from ..._utils.arrays import Array
from ..._utils.errors import Undefined

_INITIAL_HINT = "Give `initial`, as in initial='uniform', or for a Boolean network some `noise`, such as 0.01."


@dataclass
class ChainContext:
    """One target at one horizon, under one initial distribution."""

    chain: MarkovChain
    distribution: Distribution
    response: Response

    def expand_with_lags(self, names: list[Name]) -> list[Name]:
        """Return the full state of a subsystem: its variables, and their lagged values that the chain stores."""
        return self.chain.space.include_lagged(names)

    def marginalize_to(self, source: list[Name]) -> ChainContext:
        """Return the context on only the variables that matter under an intervention on `source`."""
        if set(source) <= set(self.response.ancestors):
            return self._ancestral_context
        return ChainContext(self.chain, *self.response.marginalize_to(self.distribution, source))

    def disable_krylov(self) -> ChainContext:
        """Return the context with a response whose small probabilities have full relative accuracy."""
        chain = self.chain.disable_krylov()
        (response,) = iter_responses(chain, self.response.target, [self.response.horizon])
        return ChainContext(chain, self.distribution, response)

    @cached_property
    def _ancestral_context(self) -> ChainContext:
        return ChainContext(self.chain, *self.response.marginalize_to(self.distribution, []))

    def predict_under_intervention(self, source: list[Name], source_mask: Array) -> Array:
        """Predict the target for each value in `source_mask`. The other variables keep their joint marginal."""
        return self.response.sum_rows_by(self.distribution.replace_marginal(source, source_mask * 1.0), source)

    def predict_target(self) -> Array:
        """Predict the target from the initial distribution itself."""
        return self.response.sum_rows_by(self.distribution.probabilities, [])[0]

    @cached_property
    def _precision(self) -> tuple[float, float]:
        return estimate_precision(self.chain, self.distribution, self.response.horizon)

    def estimate_errors(self, values: Array, is_information: bool) -> Array:
        """Estimate the numerical error of each row of `values`, from the magnitude of the terms that it averages."""
        (relative_error, jump_rate), space = self._precision, self.response.target_space
        scale = (
            1 + self.response.time_count * math.log(space.size)
            if is_information
            else abs(space.get_coordinates()).max()
        )
        return relative_error * (scale * jump_rate + np.where(np.isfinite(values), np.abs(values), 0).max(axis=1))


def estimate_precision(chain: MarkovChain, distribution: Distribution, horizon: Horizon) -> tuple[float, float]:
    """Return the relative error of an effect from `distribution`, and the mean jump rate if the effect is a rate."""
    if horizon == RATE:
        return distribution.error + 1e-15, float(chain.operator.exit_rates @ distribution.probabilities)
    time = get_final_time(horizon)
    return distribution.error + (1e-13 if time == math.inf else chain.estimate_propagation_error(time)), 1.0


def resolve_initial_distribution(chain: MarkovChain, initial: Any) -> Distribution:
    """Return the distribution that an effect is averaged over."""
    if initial is not None:
        return chain.resolve_initial(initial)
    distribution = chain.require_stationary(_INITIAL_HINT)
    if np.count_nonzero(distribution.probabilities) == 1 and chain.classes().sizes[0] == 1:
        raise Undefined(
            f"The only closed class is one absorbing state, {chain.long_run.describe_classes()}, where "
            f"every effect reads 0. {_INITIAL_HINT}"
        )
    return distribution


def prepare_chain(problem: ReducedProblem) -> tuple[MarkovChain, Distribution]:
    """Return the smallest chain that determines `problem`, and its initial distribution."""
    chain, distribution = problem.build(_INITIAL_HINT)
    if problem.reducer.start is None and np.count_nonzero(distribution.probabilities) == 1:
        # An absorbed submodel is an error only if the full chain is absorbed too.
        chain = problem.chain
        distribution = resolve_initial_distribution(cast(MarkovChain, chain), None)
    return cast(MarkovChain, chain), distribution

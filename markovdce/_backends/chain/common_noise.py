"""The mean square difference of two trajectories with common noise (Smirnov 2022, Appendix C 4)."""

import math
from collections.abc import Callable

import numpy as np

from ..._chain import Distribution, MarkovChain
from ..._chain.mechanisms.quantile_coupling import couple_rules
from ..._chain.operators.asynchronous import AsynchronousGenerator
from ..._chain.operators.factored import FactoredOperator
from ..._chain.solvers.long_run import LongRunSolver
from ..._core.horizon import RATE, Horizon
from ..._core.state_space import Name, StateSpace
from ..._utils.errors import Undefined


def create_same_noise_distinction(
    first: MarkovChain, second: MarkovChain, target: list[Name], horizon: Horizon
) -> Callable[[Distribution, Distribution], float]:
    """Return the distinction as a function of the two initial states, summed over the times of `horizon`."""
    space = first.space
    if first.rules is None or second.rules is None:
        raise Undefined(
            "distinction='same_noise' needs mechanisms, because a transition matrix does not define how noise enters. "
            "Build the chain with MarkovChain.from_mechanisms, or use another `distinction`."
        )
    if space != second.space:
        raise Undefined("distinction='same_noise' requires two systems with the same variables, labels and lags.")
    step_count = 1 if isinstance(horizon, str) else math.inf if first.continuous else np.max(horizon)
    axes, rules = couple_rules(first.rules, second.rules, [space.axis[name] for name in target], step_count)
    pair_space = StateSpace({space.names[axis]: range(space.shape[axis] ** 2) for axis in axes})
    pair_space.require_memory(8, "The joint state space of two copies of the system")
    operator = AsynchronousGenerator(rules) if first.continuous else FactoredOperator(rules)
    distance = np.zeros(pair_space.size)
    for name in target:
        points = space.get_subspace([name]).get_coordinates()
        distance += pair_space.broadcast_to_states((points - points.T) ** 2, [name])
    if horizon == RATE:
        expected = operator.pull_back(distance)
    elif horizon == math.inf:
        expected = LongRunSolver(operator, pair_space).pull_back(distance[:, None])[:, 0]
    else:
        expected = np.zeros(pair_space.size)
        for time_step in np.diff(np.atleast_1d(horizon), prepend=0):
            distance = operator.propagate_block(distance, time_step, forward=False)
            expected += distance

    def compare_states(reference: Distribution, alternative: Distribution) -> float:
        first_state, second_state = _get_single_state(reference), _get_single_state(alternative)
        pair = [first_state[axis] * space.shape[axis] + second_state[axis] for axis in axes]
        return float(expected[np.ravel_multi_index(pair, pair_space.shape)])

    return compare_states


def _get_single_state(distribution: Distribution) -> tuple[np.intp, ...]:
    if np.count_nonzero(distribution.probabilities) > 1:
        names = distribution.space.names
        raise Undefined(f"distinction='same_noise' compares single starting states. Give a value for each of {names}.")
    return np.unravel_index(distribution.probabilities.argmax(), distribution.space.shape)

"""The jump process of a master equation, and distributions of its molecule counts."""

import math
from functools import reduce

import numpy as np

from ..._models.reactions import ReactionNetwork
from ..._models.reactions.jump_process import JumpProcess
from ..._utils import memory
from ..._utils.arguments import is_distribution
from ..._utils.arrays import Array
from ..._utils.errors import Undefined

type SparseDistribution = tuple[Array, Array]  # states (one row of counts each) and their probabilities


def compute_product_distribution(*factors: SparseDistribution) -> SparseDistribution:
    """Return the joint distribution of independent groups of species."""
    size = math.prod(len(probabilities) for _, probabilities in factors)
    memory.require_bytes(32 * size * sum(states.shape[1] for states, _ in factors), f"A start of {size:,} states")

    def multiply_pair(first: SparseDistribution, second: SparseDistribution) -> SparseDistribution:
        rows, columns = np.divmod(np.arange(len(first[1]) * len(second[1])), len(second[1]))
        return np.hstack([first[0][rows], second[0][columns]]), first[1][rows] * second[1][columns]

    return reduce(multiply_pair, factors)


class TimeDependenceError(Undefined):
    """The network has events or depends on time, so its counts can only be sampled."""


class Propensities(JumpProcess):
    """The jump process of a network whose rates depend only on the counts."""

    def __init__(self, network: ReactionNetwork) -> None:
        network.validate_counts()
        super().__init__(network)
        if description := self.describe_time_dependence():
            raise TimeDependenceError(
                f"{description}, which a master equation with constant rates cannot represent. Use `simulate` or "
                "`to_sde`, or compute an effect with method='monte_carlo'."
            )

    def build_initial_distribution(self, names: list[str] | None = None) -> SparseDistribution:
        """Return the network's initial distribution of `names`, by default of all species."""
        return compute_product_distribution(*map(self._build_initial_marginal, names or self.species))

    def _build_initial_marginal(self, name: str) -> SparseDistribution:
        value = self.get_start_value(name)
        values, pmf = np.array([value]), np.ones(1)
        if is_distribution(value):
            low, high = value.ppf(1e-15), value.ppf(1 - 1e-15)
            memory.require_bytes(64 * min(high - low, 1e30), f"The start of {name!r}", "Use a narrower distribution.")
            pmf = value.pmf(values := np.arange(low, high + 1))
        return self.convert_start_values(name, values)[pmf > 0, None].astype(np.int64), pmf[pmf > 0] / pmf.sum()

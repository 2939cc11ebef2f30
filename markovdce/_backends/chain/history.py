"""The joint distribution of a history of some variables and the present state."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..._chain.protocols import Chain
from ..._core.state_space import Name
from ..._utils import memory
from ..._utils.arrays import Array, Sparse, rank_keys

_MEMORY_HINT = "Use a shorter history or fewer variables."


class HistoryDistribution(NamedTuple):
    """The joint distribution of the present state and the paths that have positive probability."""

    joint: Sparse  # [path, present state]
    condition_index: Array  # for each path, the index of its restriction to the conditioning variables


def compute_history_distribution(
    chain: Chain, initial: Array, names: list[Name], conditioning: list[Name], history: int
) -> HistoryDistribution:
    """Enumerate the paths of `names` and `conditioning` over `history` steps, starting from `initial`."""
    space, operator = chain.space, chain.operator
    observed, value = space.project_onto(conditioning + names)
    conditions, condition_of = observed.project_onto(conditioning)
    task = f"A history of {history} steps"
    if operator.is_positive or (operator.is_explicit and operator.work > space.size**2):  # every path occurs
        memory.require_bytes(80 * space.size * observed.size ** min(history - 1, 1000), task, _MEMORY_HINT)
    joint, condition_index = sparse.csr_array(initial[None]), np.zeros(1, dtype=int)
    for step in range(history):
        if step:
            successor_count = min(operator.materialize().work // space.size, space.size)
            memory.require_bytes(80 * min(joint.nnz * successor_count, joint.shape[0] * space.size), task, _MEMORY_HINT)
            joint = sparse.csr_array(operator.push_forward(joint.T).T)
        entries = joint.tocoo()
        path_count = len(condition_index)
        keys, path = rank_keys(entries.row * np.int64(observed.size) + value[entries.col], path_count * observed.size)
        joint = sparse.csr_array((entries.data, (path, entries.col)), shape=(len(keys), space.size))
        prefix, last_value = np.divmod(keys, observed.size)
        condition_keys = condition_index[prefix] * conditions.size + condition_of[last_value]
        condition_index = rank_keys(condition_keys, path_count * conditions.size)[1]
    return HistoryDistribution(joint, condition_index)

"""Permanent interventions: the implementation of `MarkovChain.do` and `MarkovChain.with_equations`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from ..._core.state_space import Name, is_timed, resolve_names
from ..._utils.arrays import Sparse
from ..._utils.errors import InputError
from ..mechanisms import tables
from ..mechanisms.logical_rule import LogicalRule
from ..mechanisms.tables import Mechanisms, to_timed_parent
from ..operators.sparse import SparseGenerator, SparseMatrix
from ..protocols import Chain, ConstructibleChain
from .settings import parse_intervention
from .transition_replacement import clamp_variable, get_product_index, replace_transitions


def _resolve_intervened_names(chain: Chain, settings: object, method_name: str) -> list[Name]:
    if not isinstance(settings, Mapping):
        raise InputError(f"`{method_name}` takes a dict keyed by variable name, got {settings!r:.60}.")
    if any(map(is_timed, settings)):
        raise InputError(f"`{method_name}` changes a variable at all times. To set it at one time, use md.query.")
    return resolve_names(list(settings), chain.space.visible, f" in `{method_name}`")


def apply_do[C: ConstructibleChain](chain: C, settings: Mapping[str, Any]) -> C:
    """Return the chain in which each variable in `settings` is set to a label or drawn from a distribution."""
    names = map(str, _resolve_intervened_names(chain, settings, "do"))
    distributions = {name: parse_intervention(chain.space, name, settings[name]) for name in names}
    interventions = {**chain.interventions, **distributions}
    if chain.mechanisms is not None:
        convert = LogicalRule.from_distribution if chain.mechanisms.is_logical else np.asarray
        mechanisms = {name: ((), convert(vector)) for name, vector in distributions.items()}
        chain = rebuild_chain(chain, {**chain.mechanisms.definitions, **mechanisms}, dict.fromkeys(distributions, 1.0))
    elif distributions:
        # A generator cannot set a variable instantaneously, so the states with other values are removed.
        clamped = [name for name, vector in distributions.items() if chain.continuous and np.count_nonzero(vector) == 1]
        chain = replace_mechanisms(chain, {name: ([], distributions[name]) for name in settings if name not in clamped})
        for name in clamped:
            space, rates = clamp_variable(chain.operator.rates, chain.space, name, int(distributions[name].argmax()))
            chain = chain.from_operator(space, SparseGenerator(rates))
    chain.interventions = interventions
    return chain


def rebuild_chain[C: ConstructibleChain](
    chain: C, mechanisms: Mechanisms, rates: Mapping[str, float] | None = None
) -> C:
    """Return the chain of the variables in `mechanisms`, with the update scheme of `chain` and the new `rates`.

    An intervention remains if the mechanism of its variable is unchanged.
    """
    assert chain.mechanisms is not None
    variables, previous = {name: chain.space.labels[name] for name in mechanisms}, chain.mechanisms
    if previous.rates is None:
        result = chain.from_mechanisms(variables, mechanisms, update="synchronous", rates=None)
    else:
        rates = {name: (rates or {}).get(name, previous.rates[name]) for name in mechanisms}
        result = chain.from_mechanisms(variables, mechanisms, update="asynchronous", rates=rates)
    result.interventions = {
        name: vector
        for name, vector in chain.interventions.items()
        if mechanisms.get(name) is previous.definitions[name]
    }
    return result


def replace_mechanisms[C: ConstructibleChain](chain: C, mechanisms: Mechanisms) -> C:
    """Return the chain in which the variables in `mechanisms` have those mechanisms."""
    space, names = chain.space, _resolve_intervened_names(chain, mechanisms, "with_equations")
    if chain.mechanisms is not None:
        return rebuild_chain(chain, {**chain.mechanisms.definitions, **mechanisms})
    for name in map(str, names):
        parents, definition = tables.validate_mechanism(space, name, mechanisms[name])
        table = tables.get_table(definition)
        if any(step != -1 for _, step in map(to_timed_parent, parents)):
            raise InputError(f"A matrix supports no time offsets. Give each parent of {name!r} by its name alone.")
        rows = sparse.csr_array(table.reshape(-1, table.shape[-1]))
        parent_names: list[Name] = [to_timed_parent(parent)[0] for parent in parents]
        chain = replace_dynamics(chain, [name], rows[get_product_index(space, parent_names)])
    return chain


def replace_dynamics[C: ConstructibleChain](chain: C, names: list[Name], transitions: Sparse) -> C:
    """Return the explicit chain in which `names` follow `transitions`: a distribution, or rates, for each state."""
    matrix = chain.operator.rates if chain.continuous else chain.operator.to_matrix()
    matrix = replace_transitions(matrix, chain.space, names, transitions, chain.continuous)
    result = chain.from_operator(chain.space, SparseGenerator(matrix) if chain.continuous else SparseMatrix(matrix))
    result.interventions = {name: vector for name, vector in chain.interventions.items() if name not in names}
    return result

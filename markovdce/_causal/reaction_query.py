"""Queries on a reaction network that counts molecules."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any

from .._backends.base import Unsupported
from .._backends.network_selection import run_network_methods
from .._chain import Distribution, MarkovChain
from .._core.initial import MODEL_START
from .._core.state_space import Values, is_timed
from .._discretize.master_equation.chain import build_master_equation
from .._models.reactions import ReactionNetwork
from .._models.reactions.jump_process import JumpProcess
from .._quantifiers.options import RATE_EQUATION_METHOD, SAMPLING_METHOD, Options
from .._utils.errors import InputError, NotConverged
from .time_indexed_nodes import TimedQuery

_MAX_ERROR_FACTOR = 10  # multiplies the tolerance of the truncation


def query_reactions(
    network: ReactionNetwork,
    request: TimedQuery,
    start: Any,
    options: Options,
    query_chain: Callable[[MarkovChain, list[Any], Values, Values, Any], Distribution],
) -> Distribution:
    """Return the distribution of the counts, from the master equation or from Gillespie sampling."""
    if options.method not in ("auto", "exact", "master_equation", SAMPLING_METHOD):
        raise Unsupported(f"Method {options.method!r} does not compute queries on a network. Use method='auto'.")
    nodes, timed_do, given = request.targets, request.timed_do, request.timed_given | request.long_run_given
    units = JumpProcess(network).units

    def convert_counts(counts: Values) -> dict[Any, Any]:
        return {x: value / units[str(x)] if isinstance(value, Real) else value for x, value in counts.items()}

    network = network.do(convert_counts(request.permanent_do))
    initial = None if start is None else network.parse_initial(start)

    def query_master_equation() -> Distribution:
        model, until = network, math.inf
        if (
            initial
            and not initial.is_random
            and (initial.rest == MODEL_START or initial.values.keys() >= set(network.dynamic_variables))
        ):
            model = network.with_start(convert_counts(initial.values))
            until = max(node[1] if is_timed(node) else math.inf for node in (*nodes, *timed_do, *given)) or 1e-9
        chain = build_master_equation(model, options.tolerance, until)
        try:
            result = query_chain(chain, nodes, timed_do, given, chain.start if model is not network else initial)
        except InputError as error:
            raise NotConverged(f"On the truncated master equation: {error}") from None
        if result.error > _MAX_ERROR_FACTOR * options.tolerance:
            raise NotConverged(f"The truncation of the master equation leaves an error of {result.error:.2g}.")
        return result

    def compute_distribution(resolved: Options) -> Distribution:
        if resolved.method not in (SAMPLING_METHOD, RATE_EQUATION_METHOD):
            return query_master_equation()
        if resolved.method == RATE_EQUATION_METHOD:
            raise Unsupported("The rate equations give no distribution.")
        from .._backends.monte_carlo.reactions.query import sample_query  # the import loads numba

        try:
            return sample_query(network, nodes, timed_do, given, initial, resolved)
        except Unsupported as reason:
            raise Unsupported(f"Method {SAMPLING_METHOD!r} does not apply: {reason}.") from None

    return (
        run_network_methods(options, compute_distribution)
        if options.method == "auto"
        else compute_distribution(options)
    )

"""Joint distributions under interventions and evidence."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, cast

from .._backends.base import Cost, Unsupported
from .._backends.selection import can_sample, can_sample_effects, run_with_fallback
from .._chain import Distribution, MarkovChain, pgmpy_adapter
from .._chain.approximation.chain import ApproximateChain
from .._chain.approximation.timed_query import compute_query_with_model_error
from .._chain.initial_distribution import resolve_intervals
from .._chain.interventions.timed_query import compute_timed_query
from .._chain.protocols import Chain
from .._chain.reduction.problem import ReducedProblem
from .._chain.reduction.reducer import Scope
from .._core.state_space import Name, Names, StateSpace, Values, is_timed, resolve_names
from .._models.base import Model
from .._models.system import System
from .._quantifiers.options import SAMPLING_METHOD, Options
from .._utils.arguments import FrozenDistribution
from .._utils.errors import InputError
from .networks.inference import query_network, validate_assignments
from .time_indexed_nodes import parse_timed_query

if TYPE_CHECKING:
    from pgmpy.models import DiscreteBayesianNetwork

_MAX_EXPANDED_STATES = 2**20
_EXACT = Options(method="exact")
_NON_UNIQUE_HINT = "The stationary process is therefore undefined. Pass `start`, or add `noise` to a Boolean network."


def query(
    model: System | DiscreteBayesianNetwork,
    targets: Names,
    do: Values | None = None,
    given: Values | None = None,
    *,
    start: Any = None,
    method: str = "auto",
    tolerance: float | None = None,
    seed: int | None = 0,
    n_jobs: int = 1,
) -> Distribution | FrozenDistribution:
    r"""Compute the joint distribution of `targets` under the interventions `do` and the evidence `given`.

    The result is the truncated factorization, conditioned on the evidence and marginalized to the targets:

    .. math:: p(v \mid \mathrm{do}(q)) = \prod_{i \notin I} p(v_i \mid \mathrm{pa}_i) \prod_{i \in I} q_i(v_i)

    Here :math:`I` is the set of intervened variables, and :math:`q_i` the distribution that `do` assigns.

    Parameters
    ----------
    model : MarkovChain, model or pgmpy.models.DiscreteBayesianNetwork
        The system.
    targets : str, tuple or sequence of these
        With time, ``(name, t)`` is the variable at time `t`, and a name alone is the variable in the long run.
    do : mapping, optional
        A value or a distribution for each intervened variable. With time, the key ``(name, t)`` sets the variable
        once, and a name alone sets it at every time.
    given : mapping, optional
        A value, an `Interval` or a list of these for each observed variable. The keys are as in `targets`.
    start : Distribution, mapping or "uniform", optional
        The initial condition at time 0, as in the `propagate` method. By default the process is stationary.
    method : {"auto", "exact", "chain", "gaussian", "monte_carlo"}, default "auto"
        The backend. "auto" samples if there is no exact result, or if it would take too long.
    tolerance : float, optional
        When sampling, the error of each probability to reach, relative to the largest. The default is 0.02.
    seed : int or None, default 0
        The seed of the random number generator when sampling. None gives different samples in each call.
    n_jobs : int, default 1
        The number of threads when sampling; -1 uses all cores. It does not affect the result.

    Returns
    -------
    Distribution or scipy.stats.multivariate_normal
        The latter, in the order of `targets`, for linear equations with normal noise and numbers as evidence. Other
        SDEs and maps are sampled, and give a histogram.

    Raises
    ------
    Undefined
        If the evidence has probability 0, or if `start` is omitted and the stationary distribution is not unique.

    Examples
    --------
    >>> import markovdce as md
    >>> copy = [[0.9, 0.1], [0.1, 0.9]]
    >>> chain = md.MarkovChain.from_mechanisms({"x": 2, "y": 2}, {"x": (["y"], copy), "y": (["y"], copy)})
    >>> round(md.query(chain, [("x", 2)], do={("y", 0): 1}, given={("x", 0): 0}).mean(), 12)
    0.82
    """
    options = Options(method=method, requested_tolerance=tolerance, seed=seed, n_jobs=n_jobs)
    do, given = validate_assignments(do, given)
    if isinstance(targets, list | tuple) and not targets:
        raise InputError("`targets` is empty. Name one or more variables.")
    is_network = pgmpy_adapter.is_network(model)
    if not (is_network or isinstance(model, System)):
        raise InputError(
            f"A query needs a model or a pgmpy DiscreteBayesianNetwork, not a {type(model).__name__}. Convert a "
            "dynamic network with MarkovChain.from_pgmpy."
        )
    if start is not None and is_static(model):
        raise InputError(f"A {type(model).__name__} has no time, so `start` does not apply. Omit it.")
    if isinstance(model, Model):
        return _query_model(model, targets, do, given, start, options)
    if method not in ("auto", "exact", "chain", SAMPLING_METHOD):
        raise Unsupported(f"Method {method!r} does not compute queries on a {type(model).__name__}. Use method='auto'.")
    if method == SAMPLING_METHOD and not can_sample(model):
        raise Unsupported(f"Method {method!r} computes queries only on a chain of mechanisms. Use method='auto'.")
    if isinstance(model, MarkovChain):
        return _query_chain(model, targets, do, given, start, options)
    return query_network(model, targets, do, given)


def is_static(model: object) -> bool:
    """Return whether `model` has no time, as a structural model, a Bayesian network or a graph."""
    return not isinstance(model, System) or (isinstance(model, Model) and model.get_structure().is_static)


def _query_model(
    model: Any, targets: Names, do: Values, given: Values, start: Any, options: Options
) -> Distribution | FrozenDistribution:
    """Query equations, a linear system or a reaction network."""
    if is_static(model):
        from .structural_query import query_structural_model

        names = resolve_names(targets, model.variables, " in `targets`")
        return query_structural_model(model, names, do, given, options)
    from .linear_query import query_linear_system

    request = parse_timed_query(model, targets, do, given, start)
    if getattr(model, "counts_molecules", False) and options.method != "gaussian":
        from .reaction_query import query_reactions

        return query_reactions(model, request, start, options, _query_chain)
    model = model.do(request.permanent_do) if request.permanent_do else model
    if options.method in ("auto", "exact", "gaussian"):
        try:
            return query_linear_system(model, request, start)
        except Unsupported as reason:
            if options.method == "gaussian":
                raise Unsupported(f"Method 'gaussian' does not apply: {reason}. Use method='auto'.") from None
    if options.method in ("auto", SAMPLING_METHOD) and can_sample_effects(model):
        from .._backends.monte_carlo.equations.trajectories.query import sample_query

        given = request.timed_given | request.long_run_given
        try:
            return sample_query(model, request.targets, request.timed_do, given, start, options)
        except Unsupported as reason:
            raise Unsupported(f"Method {SAMPLING_METHOD!r} does not apply: {reason}.") from None
    raise Unsupported(
        f"Method {options.method!r} does not compute this query on a {type(model).__name__}. Query the chain from "
        "md.discretize instead."
    )


def _query_chain(
    chain: MarkovChain, targets: Names, do: Values, given: Values, start: Any, options: Options = _EXACT
) -> Distribution:
    nodes, permanent_do, timed_do, timed_given, long_run_given = parse_timed_query(chain, targets, do, given, start)
    timed = [node for node in nodes if is_timed(node)]
    chain = chain.do(permanent_do) if permanent_do else chain
    timed_do = dict(resolve_intervals(chain, timed_do))
    if isinstance(chain, ApproximateChain) and chain.companions:
        return compute_query_with_model_error(_query_chain, chain, nodes, timed_do, timed_given | long_run_given, start)

    def compute_distribution(resolved: Options) -> Distribution:
        if resolved.method != SAMPLING_METHOD:
            return _compute_exact_query(chain, nodes, timed_do, timed_given, long_run_given, start)
        from .._backends.monte_carlo.chain.query import sample_query

        try:
            return sample_query(chain, nodes, timed_do, timed_given | long_run_given, start, resolved)
        except Unsupported as reason:
            raise Unsupported(f"Method {SAMPLING_METHOD!r} does not apply: {reason}.") from None

    def estimate_cost() -> Cost:
        return Cost(
            *_reduce_query(chain, nodes, timed_do, timed_given | long_run_given, start).estimate_cost(
                is_prediction=not (timed or timed_do or timed_given)
            )
        )

    return run_with_fallback(chain, options, compute_distribution, estimate_cost)


def _compute_exact_query(
    chain: MarkovChain, nodes: list[Any], timed_do: Values, timed_given: Values, long_run_given: Values, start: Any
) -> Distribution:
    timed = [node for node in nodes if is_timed(node)]
    problem = _reduce_query(chain, nodes, timed_do, {**timed_given, **long_run_given}, start)
    if not (timed or timed_do or timed_given):
        distribution = problem.predict(_NON_UNIQUE_HINT)
        return _expand_states(
            (distribution.given(long_run_given) if long_run_given else distribution).marginal(nodes), chain
        )
    chain, distribution = cast(tuple[MarkovChain, Distribution], problem.build(_NON_UNIQUE_HINT))
    if timed:
        return compute_timed_query(chain, distribution, timed, timed_do, timed_given, start is None)
    if start is not None and not chain.long_run.unique_stationary:
        raise InputError(
            "With several closed classes, the long run depends on interventions and evidence at single times. "
            "Query the targets at a late time, as (name, t)."
        )
    # The long run is independent of the evidence, but evidence of probability 0 must raise an error.
    compute_timed_query(chain, distribution, [], timed_do, timed_given, start is None)
    distribution = distribution if start is None else chain.stationary(distribution)
    return _expand_states(
        (distribution.given(long_run_given) if long_run_given else distribution).marginal(nodes), problem.chain
    )


def _reduce_query(
    chain: MarkovChain, targets: list[Name], timed_do: Values, given: Values, start: Any
) -> ReducedProblem:
    """Return the part of `chain` that a query depends on. Its `estimate_cost` is the cost of the exact query."""
    nodes = [*targets, *timed_do, *given]
    observed = frozenset(node if isinstance(node, str) else node[0] for node in nodes)
    duration = max(math.inf if isinstance(node, str) else node[1] for node in nodes)
    free = frozenset(name for name, _ in timed_do)
    reducer = chain.get_reducer(None if start is None else chain.parse_initial(start))
    return reducer.get_problem(Scope(observed, max(duration, 0), free=free, leaves_support=bool(free)))


def _expand_states(distribution: Distribution, chain: Chain) -> Distribution:
    """Return a result from the reachable states on all the values of its variables, if they are not very many."""
    space = StateSpace(distribution.space.labels)
    if chain.space.codes is not None or distribution.space.codes is None or space.size > _MAX_EXPANDED_STATES:
        return distribution
    return Distribution(space, distribution.reindex_to(space), distribution.error, distribution.has_absolute_error)

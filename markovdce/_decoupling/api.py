"""Removal of the coupling from one subsystem to another."""

from typing import Any

import numpy as np

from .._chain import Distribution, MarkovChain
from .._chain.approximation.chain import ApproximateChain
from .._chain.approximation.lumped_chain import LumpedChain
from .._chain.dependency_analysis import are_independent, compute_next_distribution
from .._chain.interventions.do import replace_dynamics
from .._chain.mechanisms.tables import to_timed_parent
from .._core.state_space import Name, Names
from .._models.system import System, resolve_subsystems
from .._utils.arrays import Array, build_indicator
from .._utils.errors import Undefined, format_names

_NON_UNIQUE_HINT = "The source therefore has no unique marginal to average over. For a Boolean network, set `noise`."


def cut[S: System](system: S, *, source: Names, target: Names) -> S:
    r"""Remove the coupling from `source` to `target` by averaging over the source's stationary marginal.

    On a chain, the transition probabilities of the target :math:`x` are replaced by

    .. math:: \tilde P(x' \mid x, z) = \sum_y \pi(y) \, P(x' \mid x, y, z),

    where :math:`\pi` is the stationary marginal of the source :math:`y`, and :math:`z` denotes the other variables.
    In a system of equations, the right-hand side of the target is averaged and the noise is unchanged, so a linear
    coupling coefficient becomes 0. In a reaction network, the rates of the reactions that change the target are
    averaged.

    Parameters
    ----------
    system : MarkovChain, LinearSDE, VAR, SDE, ODE, Map or ReactionNetwork
        The coupled system. It is not modified.
    source, target : str or sequence of str
        Disjoint sets of variable names.

    Returns
    -------
    MarkovChain, LinearSDE, VAR, SDE, ODE, Map or ReactionNetwork
        A system of the same kind, in which `target` does not depend directly on `source`.

    Raises
    ------
    InputError
        If a name is unknown, or if `source` and `target` overlap.
    Undefined
        If the source has no unique stationary distribution, or if the next value of the target depends on the next
        values of other variables. Also on a chain from `discretize`, if its cut would differ from the model's.

    Examples
    --------
    >>> import markovdce as md
    >>> copy = md.MarkovChain.from_mechanisms(
    ...     {"x": 2, "y": 2}, {"x": (["y"], [[1, 0], [0, 1]]), "y": ([], [0.25, 0.75])})
    >>> md.cut(copy, source="y", target="x").mechanisms["x"]
    ((), array([0.25, 0.75]))
    """
    sources, targets = resolve_subsystems(system, source, target)
    result: Any
    if isinstance(system, ApproximateChain) and system.companions:
        system.validate_cut(sources, targets)
        result = system.apply_operation(lambda chain: cut(chain, source=sources, target=targets))
    elif isinstance(system, MarkovChain):
        result = cut_chain(system, system.require_stationary(_NON_UNIQUE_HINT), sources, targets)
    elif hasattr(system, "remove_coupling"):
        result = system.remove_coupling(sources, targets)
    elif hasattr(system, "reactions"):
        from .reactions import cut_network

        result = cut_network(system, sources, targets)  # type: ignore[arg-type]
    else:
        from .equations import cut_model

        result = cut_model(system, sources, targets)  # type: ignore[arg-type]
    return result


def cut_chain(chain: MarkovChain, distribution: Distribution, source: list[Name], target: list[Name]) -> MarkovChain:
    """Apply `cut` to `chain`, averaging over the marginal of `source` under `distribution`."""
    if isinstance(chain, LumpedChain) and chain.long_run.unique_stationary:
        return cut(chain, source=source, target=target)
    if chain.mechanisms is not None:
        mechanisms = {name: _average_mechanism(chain, distribution, source, name) for name in map(str, target)}
        return chain.with_equations(mechanisms)
    space = chain.space
    if not are_independent(chain, target, space.get_other_names(target)):
        involves_source = not are_independent(chain, source, space.get_other_names(source))
        raise _create_dependence_error(target, involves_source=involves_source)
    independent = [name for name in target if are_independent(chain, [name], space.get_other_names([name]))]
    other_space, group = space.project_onto(space.get_other_names(source))
    marginal = distribution.marginal(source).probabilities
    weights = build_indicator(group, other_space.size, space.broadcast_to_states(marginal, source))
    if abs(weights.sum(axis=0) - 1).max() > 1e-9:
        raise Undefined(
            f"Averaging over {format_names(source)} needs states that the chain does not list, so the coupling cannot "
            "be cut. Use a chain that has a row for every combination of values."
        )
    result = chain
    for names in filter(None, [*([name] for name in independent), [x for x in target if x not in independent]]):
        result = replace_dynamics(result, names, (weights.T @ compute_next_distribution(chain, names)).tocsr()[group])
    return result


def _average_mechanism(
    chain: MarkovChain, joint: Distribution, source: list[Name], name: str
) -> tuple[list[Name], Array]:
    assert chain.mechanisms is not None
    parents, table = chain.mechanisms[name]
    averaged = {axis: parent for axis, parent in enumerate(map(to_timed_parent, parents)) if parent[0] in source}
    if any(step == 0 for _, step in averaged.values()):
        raise _create_dependence_error([name], involves_source=True)
    marginal = joint.marginal([parent if step == -1 else (parent, step + 1) for parent, step in averaged.values()])
    remaining = [parent for axis, parent in enumerate(parents) if axis not in averaged]
    return remaining, np.tensordot(table, marginal.to_numpy(), (list(averaged), list(range(len(averaged)))))


def _create_dependence_error(target: list[Name], *, involves_source: bool) -> Undefined:
    if involves_source:  # the source cannot be added to the target
        return Undefined(
            f"The next value of {format_names(target)} depends on the next value of the source, directly or through "
            "other variables, so it has no separate table to average. Use md.transfer_entropy, which needs no cut."
        )
    return Undefined(
        f"The next value of {format_names(target)} depends on the next values of other variables, so it has no "
        "separate table to average. Add those variables to the target; md.causal_graph shows them."
    )

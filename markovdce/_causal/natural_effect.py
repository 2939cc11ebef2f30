"""The natural causal effect as a joint distribution (Chicharro and Ledberg 2012, Eqs. 3 and 8)."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeIs, cast

from .._core.horizon import validate_history
from .._core.state_space import Name, Names, Values, is_timed, to_name_list
from .._models.base import Model
from .._models.system import System
from .._utils.errors import InputError, NoNaturalEffect, Undefined
from .graph import CausalModel
from .identifiability import has_natural_effect
from .query import is_static, query

if TYPE_CHECKING:
    from .._models.linear import LinearSystem


def natural_effect(
    model: CausalModel, *, source: Names, target: Names, given: Names | Values = (), history: int | None = None
) -> Any:
    """Compute the natural causal effect of `source` on `target`, which is their joint distribution.

    Parameters
    ----------
    model : MarkovChain, model or pgmpy.models.DiscreteBayesianNetwork
        The system.
    source, target : str, tuple or sequence of these
        Names of entire processes, or variables at single times as ``(name, t)``.
    given : str, tuple, sequence of these or mapping, optional
        Conditioning variables, which become part of the joint distribution, or a mapping from variables to the
        values to condition on.
    history : int, optional
        The number of most recent values of the source. It is required for entire processes, and only for them.
        The result then covers the source at the times ``1 - history`` to 0, and the target at time 1.

    Returns
    -------
    Distribution or scipy.stats.multivariate_normal
        The latter for linear equations with normal noise, as in `query`.

    Raises
    ------
    NoNaturalEffect
        If `has_natural_effect` is false for these arguments.

    References
    ----------
    Chicharro and Ledberg (2012), Eqs. 3 and 8.

    Examples
    --------
    >>> import markovdce as md
    >>> copy = [[0.9, 0.1], [0.1, 0.9]]
    >>> chain = md.MarkovChain.from_mechanisms({"x": 2, "y": 2}, {"x": (["y"], copy), "y": (["y"], copy)})
    >>> list(md.natural_effect(chain, source="y", target="x", history=2).variables)
    [('y', -1), ('y', 0), ('x', 1)]
    """
    require_natural_effect(model, source, target, given)
    sources, targets, conditioned = map(to_name_list, (source, target, list_given_names(given)))
    if (steps := validate_window(model, sources + targets, given, history)) is not None:
        if steps == math.inf:
            raise InputError(
                "`history` is inf, but a joint distribution has finitely many variables. Give a number of steps."
            )
        if is_linear(model):  # its result has no names, and lists all past values in the order of time
            sources, conditioned = sources + conditioned, []
        sources, conditioned = list_past_nodes(sources, steps), list_past_nodes(conditioned, steps)
        targets = [(str(name), 1) for name in targets]
    if isinstance(given, Mapping):
        return query(model, sources + targets, given=given)
    return query(model, sources + targets + conditioned)


def list_given_names(given: Names | Values) -> list[Name]:
    return to_name_list(list(given) if isinstance(given, Mapping) else given)


def require_natural_effect(
    model: CausalModel, source: Names, target: Names, given: Names | Values = (), context: str = ""
) -> None:
    """Raise NoNaturalEffect unless the natural effect exists. `context` names the system in the message."""
    if not (verdict := has_natural_effect(model, source=source, target=target, given=given)):
        raise NoNaturalEffect(f"There is no natural effect{context}. {verdict.reason}")


def validate_window(
    model: CausalModel, nodes: list[Name], given: Names | Values, history: float | None
) -> float | None:
    """Return `history` if `nodes` and `given` are entire processes, or None if they are single variables."""
    nodes = nodes + list_given_names(given)
    if is_static(model) or all(map(is_timed, nodes)):
        if history is not None:
            raise InputError("`history` applies only to entire processes, but these are single variables. Omit it.")
        return None
    if any(map(is_timed, nodes)):
        raise InputError("Entire processes and variables at single times, (name, t), cannot be mixed. Use one form.")
    if cast(System, model).continuous:
        raise Undefined("A process in continuous time has no steps. Name its variables at times, as (name, t).")
    if history is None:
        raise InputError("For entire processes, give `history`: the number of past steps to keep.")
    if isinstance(given, Mapping) and given:
        raise InputError("`given` assigns a value to an entire process. Pass a list of names instead.")
    return validate_history(history)


def list_past_nodes(names: list[Any], steps: float) -> list[Any]:
    return [(name, time) for time in range(1 - int(steps), 1) for name in names]


def is_linear(model: object) -> TypeIs[LinearSystem]:
    """Return whether `model` is a linear system, without importing the linear models for a chain."""
    if not isinstance(model, Model):
        return False
    from .._models.linear import LinearSystem

    return isinstance(model, LinearSystem)

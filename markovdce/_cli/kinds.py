"""Predicates and titles for the kinds of model that `read_model` returns.

They compare class names, so that a command imports only the classes of the model that it reads.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeIs

from .. import _chain
from .._chain.bayesian_network import BayesianNetwork
from .._utils.errors import Undefined

if TYPE_CHECKING:
    from .._chain import MarkovChain
    from .._models.equations.dynamics import Dynamics
    from .._models.equations.scm import SCM
    from .._models.linear.base import LinearSystem


type TemporalModel = MarkovChain | LinearSystem | Dynamics
type LoadedModel = TemporalModel | SCM | BayesianNetwork

_TITLES = {
    "LinearSDE": "A linear stochastic differential equation",
    "VAR": "A vector autoregression",
    "SDE": "A stochastic differential equation",
    "ODE": "An ordinary differential equation",
    "Map": "A map",
    "ReactionNetwork": "A reaction network",
    "SCM": "A structural causal model",
    "BayesianNetwork": "A Bayesian network",
}


def get_model_kind(model: LoadedModel) -> str:
    """Return the name of the model's class."""
    return type(model).__name__


def format_model_title(model: LoadedModel) -> str:
    """Return a phrase such as "A map of 2 variables"."""
    count = len(get_variable_names(model))
    return f"{_TITLES.get(get_model_kind(model), 'A Markov chain')} of {count:,} variable{'s' * (count != 1)}"


def get_variable_labels(model: LoadedModel) -> Mapping[str, Sequence[Any] | None]:
    """Return the labels of each variable. A variable of a model written as equations maps to None."""
    if is_bayesian_network(model):
        return {name: model.nodes[name].labels for name in sorted(model)}
    return model.variables if is_chain(model) else dict.fromkeys(model.variables)


def get_variable_names(model: LoadedModel) -> list[str]:
    """Return the variable names in the model's order."""
    return list(get_variable_labels(model))


def is_bayesian_network(model: LoadedModel) -> TypeIs[BayesianNetwork]:
    """Return whether `model` is a Bayesian network."""
    return isinstance(model, BayesianNetwork)


def is_chain(model: LoadedModel) -> TypeIs[MarkovChain]:
    """Return whether `model` is a chain. For a Bayesian network, the class and SciPy are not imported."""
    return not is_bayesian_network(model) and isinstance(model, _chain.MarkovChain)


def has_labels(model: LoadedModel) -> TypeIs[MarkovChain | BayesianNetwork]:
    """Return whether every variable has a finite set of labels."""
    return is_chain(model) or is_bayesian_network(model)


def is_static(model: LoadedModel) -> TypeIs[SCM | BayesianNetwork]:
    """Return whether `model` has no time."""
    return is_bayesian_network(model) or get_model_kind(model) == "SCM"


def is_linear(model: LoadedModel) -> TypeIs[LinearSystem]:
    """Return whether `model` is a LinearSDE or a VAR."""
    return get_model_kind(model) in ("LinearSDE", "VAR")


def is_deterministic(model: LoadedModel) -> bool:
    """Return whether `model` is an ODE, a map without noise, or a network that does not count molecules."""
    return getattr(model, "is_deterministic", False)


def has_closed_forms(model: LoadedModel) -> bool:
    """Return whether `model` is a linear Gaussian system, also if it is written as an SDE or a Map."""
    if is_static(model) or get_model_kind(model) not in ("SDE", "Map"):
        return is_linear(model)
    from .._backends.base import Unsupported
    from .._backends.gaussian.linear_form import find_linear_forms

    try:
        return bool(find_linear_forms([model], None)[0].noise.any())
    except Unsupported:
        return False


def is_high_dimensional(model: LoadedModel) -> bool:
    """Return whether `model` has too many dimensions to be discretized without an explicit request."""
    if has_labels(model) or is_linear(model) or is_static(model) or is_deterministic(model):
        return False
    return len(model.dynamic_variables) > (4 if get_model_kind(model) == "ReactionNetwork" else 3)


def validate_has_effects(model: LoadedModel) -> TemporalModel:
    """Return `model`. If it has no dynamical effects, raise Undefined with the command to use instead."""
    if is_static(model):
        screen_hint = " `markovdce screen` ranks all single interventions." * is_bayesian_network(model)
        raise Undefined(
            f"{_TITLES[get_model_kind(model)]} has no time, so dynamical causal effects are undefined. "
            f"To see the effect of an intervention, run `markovdce query` with and without --do.{screen_hint}"
        )
    return model

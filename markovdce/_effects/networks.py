"""Effects and screens in a Bayesian network, from queries under interventions."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import combinations
from typing import Any

import numpy as np

from .._backends.base import Unsupported
from .._causal.networks.inference import Network, compute_posteriors, query_network
from .._chain import Distribution, pgmpy_adapter
from .._core.dependencies import find_ancestors
from .._core.entropy import compute_kl_terms, get_information_unit
from .._core.state_space import Name, Names, resolve_names, to_name_list
from .._models.system import validate_disjoint
from .._quantifiers.definitions import parse_source_value
from .._quantifiers.result import Effect, create_effect
from .._quantifiers.units import TARGET_UNITS
from .._utils.arrays import Array
from .._utils.errors import InputError, Undefined, format_names

_METHOD = "chain"  # as in the distributions of a network


def validate_static_arguments(horizon: object, initial: object, method: str) -> None:
    """Raise an error for the arguments of an effect that a network does not have."""
    for name, value in {"horizon": horizon, "initial": initial}.items():
        if value is not None:
            raise InputError(f"A Bayesian network has no time, so `{name}` does not apply. Omit it.")
    if method not in ("auto", "exact", _METHOD):
        raise Unsupported(f"Method {method!r} does not apply to a Bayesian network. Use method='auto'.")


def _resolve_roles(network: Network, **roles: Names) -> list[list[Name]]:
    """Return the variables of each role. The first two must not be empty, and all must be disjoint."""
    resolved = {role: resolve_names(names, list(network), f" in `{role}`") for role, names in roles.items()}
    for role in list(roles)[:2]:
        if not resolved[role]:
            raise InputError(f"`{role}` is empty. Name one or more variables.")
    for role in list(roles)[1:]:
        validate_disjoint(resolved["source"], resolved[role], role)
    return list(resolved.values())


def _get_labels(network: Network, names: Sequence[Name]) -> dict[Name, Sequence[Any]]:
    return {name: node.labels for name, node in pgmpy_adapter.read_nodes(network, names, cut=names).items()}


def _parse_numbers(labels: Sequence[Any]) -> Array | None:
    """Return the labels as numbers, or None. The labels of a BIF file are strings, such as "1"."""
    with suppress(TypeError, ValueError):
        if np.isfinite(numbers := np.array(list(map(float, labels)))).all():
            return numbers
    return None


def _compute_means(marginals: Mapping[Name, Distribution]) -> dict[Any, tuple[float, float]]:
    """Return the mean and error of each numeric variable, and the probability of each label of the others."""
    means: dict[Any, tuple[float, float]] = {}
    for name, marginal in marginals.items():
        labels, probabilities = marginal.space.labels[name], marginal.probabilities
        if (numbers := _parse_numbers(labels)) is None:
            means |= {f"{name}={x}": (p, marginal.error) for x, p in zip(labels, probabilities.tolist(), strict=True)}
        else:
            means[name] = float(probabilities @ numbers), marginal.error * float(abs(numbers).max())
    return means


def compute_network_average_effect(network: Network, source: Names, target: Names, values: Any) -> Effect:
    """Compute `average_causal_effect` on a network."""
    sources, targets = _resolve_roles(network, source=source, target=target)
    if values is None:
        if len(sources) > 1 or len(values := _get_labels(network, sources)[sources[0]]) != 2:
            raise Undefined(
                f"The source {format_names(sources)} does not have exactly two values, so an average causal effect "
                "needs the two to compare: give values=(a, b)."
            )
    elif not isinstance(values, tuple | list | np.ndarray) or len(values) != 2:
        raise InputError(f"On a Bayesian network, `values` must be a pair (a, b) of labels, got {values!r}.")
    arms = [_compute_means(compute_posteriors(network, targets, parse_source_value(x, sources))) for x in values]
    (first, first_errors), (second, second_errors) = (np.array(list(arm.values())).T for arm in arms)
    unit = TARGET_UNITS if arms[0].keys() & targets else "probability"
    return create_effect(second - first, (first_errors + second_errors).max(), unit, 1.0, False, _METHOD)


def compute_network_flow(network: Network, source: Names, target: Names, imposing: Names, base: float) -> Effect:
    """Compute `ay_polani_flow` on a network (Ay and Polani 2008)."""
    sources, targets, imposed = _resolve_roles(network, source=source, target=target, imposing=imposing)
    if overlap := [name for name in targets if name in imposed]:
        raise InputError(f"{format_names(overlap)} is in both `target` and `imposing`, which must be disjoint.")
    labels = _get_labels(network, imposed + sources)
    joint, error = np.ones(()), 0.0
    # p(imposed), p(source | do(imposed)), and p(target | do(imposed, source)), from uniform interventions.
    for intervened, names in (([], imposed), (imposed, sources), (imposed + sources, targets)):
        do = {name: np.full(len(labels[name]), 1 / len(labels[name])) for name in intervened}
        distribution = query_network(network, intervened + names, do, {})
        joint = joint[..., None] * distribution.probabilities.reshape(*joint.shape, -1) * joint.size
        error += distribution.error
    product = joint.sum(axis=2, keepdims=True) * joint.sum(axis=1, keepdims=True)
    value = compute_kl_terms(joint, product / np.maximum(joint.sum(axis=(1, 2), keepdims=True), 1e-300)).sum()
    return create_effect(float(value), error * (1 + math.log(joint.size)), *get_information_unit(base), False, _METHOD)


def list_network_interventions(network: Network, kind: str) -> list[dict[Name, Any]]:
    """Return the interventions of a named screen."""
    labels = _get_labels(network, names := list(network))
    numbers = {name: _parse_numbers(labels[name]) for name in names}
    if kind == "each_label":
        return [{name: label} for name in names for label in labels[name]]
    if kind == "overexpression":
        return [{name: labels[name][-1 if row is None else int(row.argmax())]} for name, row in numbers.items()]
    zeros = {
        name: labels[name][int(abs(row).argmin())] for name, row in numbers.items() if row is not None and 0 in row
    }
    if missing := [name for name in names if name not in zeros]:
        raise InputError(
            f"A knockout sets a variable to 0, but {missing[0]!r} has the labels {format_names(labels[missing[0]])}. "
            "Use the screen 'each_label', or list the interventions."
        )
    return [{name: zeros[name] for name in group} for group in combinations(names, 1 if kind == "knockout" else 2)]


def iter_network_screen_rows(
    network: Network, settings: Iterable[tuple[str, Mapping[Any, Any]]], target: Names | None
) -> Iterable[tuple[Any, ...]]:
    """Yield the rows of a screen of labelled interventions. Only their descendants are computed again."""
    if target is not None and not to_name_list(target):
        raise InputError("`target` is empty. Name one or more variables.")
    targets = list(network) if target is None else resolve_names(target, list(network), " in `target`")
    baseline, children = _compute_means(compute_posteriors(network, targets)), dict[Any, list[Any]]()
    for name, node in pgmpy_adapter.read_nodes(network, targets).items():
        for parent in node.parents:
            children.setdefault(parent, []).append(name)
    for label, setting in settings:
        descendants = find_ancestors(children, setting)
        means = _compute_means(compute_posteriors(network, [name for name in targets if name in descendants], setting))
        for key, (old, old_error) in baseline.items():
            new, new_error = means.get(key, (old, 0.0))
            yield label, key, old, new, new - old, old_error + new_error, _METHOD

"""The definitions of the named quantifiers on a chain, as functions of the target's response."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..._chain.propagation.krylov_propagation import exceeds_log_error_bound
from ..._core.entropy import compute_entropy, compute_grouped_information
from ..._core.state_space import Name, StateSpace
from ..._quantifiers.base import Quantifier
from ..._quantifiers.definitions import AverageCausalEffect, TransferEntropy
from ..._utils.arrays import Array, sum_rows
from ..._utils.errors import Undefined, format_names
from .context import ChainContext
from .distinctions import compute_entropy_derivative
from .history import compute_history_distribution


def compute_transfer_entropy(context: ChainContext, quantifier: TransferEntropy) -> float:
    response, probabilities = context.response, context.distribution.probabilities
    conditions = list(dict.fromkeys([*response.target, *quantifier.given]))
    if set(response.ancestors) <= set(conditions):
        return 0.0
    if quantifier.history == 1:
        return response.compute_information(probabilities, quantifier.source, conditions)
    paths = compute_history_distribution(
        context.chain, probabilities, quantifier.source, conditions, quantifier.history
    )
    joint = paths.joint @ response.get_event_block()
    return compute_grouped_information(joint, sum_rows(paths.joint), paths.condition_index)


def compute_transfer_entropies(context: ChainContext, quantifiers: Sequence[TransferEntropy]) -> list[float]:
    """Compute the transfer entropies from several sources. Single variables share their marginalizations."""
    response = context.response
    if len(quantifiers) == 1 or any(item.given or item.history > 1 or len(item.source) > 1 for item in quantifiers):
        return [compute_transfer_entropy(context, quantifier) for quantifier in quantifiers]
    if set(response.ancestors) <= set(response.target):
        return [0.0] * len(quantifiers)
    sources = [quantifier.source[0] for quantifier in quantifiers]
    return response.compute_information_by_source(context.distribution.probabilities, sources)


def compute_causation_entropy(context: ChainContext, quantifier: Quantifier) -> float:
    if context.response.is_independent_of(source := context.expand_with_lags(quantifier.source)):
        return 0.0
    others = context.distribution.space.get_other_names(source)
    return context.response.compute_information(context.distribution.probabilities, source, others)


def compute_ay_polani_flow(context: ChainContext, quantifier: Quantifier) -> float:
    if context.response.is_independent_of(source := context.expand_with_lags(quantifier.source)):
        return 0.0
    context = context.marginalize_to(source)
    distribution = context.distribution
    product = distribution.replace_marginal(source, distribution.marginal(source).probabilities)
    return context.response.compute_information(product, source, distribution.space.get_other_names(source))


def compute_initial_joint(context: ChainContext, source: list[Name]) -> Array:
    """Return the initial distribution as an array indexed by [source value, target value]."""
    space, column_count = context.distribution.space, context.response.target_space.size
    source_space, rows = space.project_onto(source)
    cells = rows * column_count + space.project_onto(context.response.target)[1]
    return np.bincount(cells, context.distribution.probabilities, source_space.size * column_count).reshape(
        -1, column_count
    )


def compute_mean_difference(weights: Array, first: Array, second: Array) -> float:
    """Return the weighted sum of `first` − `second`, which may be infinite. Equal infinities contribute 0."""
    with np.errstate(invalid="ignore"):
        total = np.where((weights > 0) & (first != second), weights * (first - second), 0).sum()
    if np.isnan(total):
        raise Undefined(
            "The flow has terms of both +inf and −inf, because some present values of the target cannot "
            "recur. Use another `initial` or `horizon`, or add noise."
        )
    return float(total)


def compute_liang_kleeman_flow(context: ChainContext, quantifier: Quantifier) -> float:
    if context.response.is_independent_of(source := context.expand_with_lags(quantifier.source)):
        return 0.0
    reduced = context.marginalize_to(source)
    response, joint = reduced.response, compute_initial_joint(reduced, source)
    size = response.target_space.size
    constant_paths = np.arange(size) * sum(size**step for step in range(response.time_count))
    reference = reduced.predict_under_intervention(source, joint.sum(axis=1) > 0)[:, constant_paths]
    alternative = reduced.predict_target()[constant_paths]
    if response.is_rate:
        return compute_mean_difference(joint / np.maximum(joint.sum(axis=0), 1e-300), reference, alternative)
    if context.response.has_absolute_error and any(
        exceeds_log_error_bound(joint, arm) for arm in (reference, alternative)
    ):
        return compute_liang_kleeman_flow(context.disable_krylov(), quantifier)
    with np.errstate(divide="ignore"):
        return compute_mean_difference(joint, np.log(reference), np.log(alternative))


def compute_frozen_source_flow(context: ChainContext, quantifier: Quantifier) -> float:
    if context.response.is_independent_of(source := context.expand_with_lags(quantifier.source)):
        return 0.0
    context = context.marginalize_to(source)
    weights = context.distribution.marginal(source).probabilities
    references = context.predict_under_intervention(source, weights > 0)
    if context.response.is_rate:
        present = context.distribution.marginal(context.response.target).probabilities
        return compute_entropy_derivative(present, references, context.predict_target(), weights)
    return float(compute_entropy(context.predict_target()) - weights @ compute_entropy(references))


def compute_average_causal_effect(context: ChainContext, quantifier: AverageCausalEffect) -> Array:
    points, source = context.response.outcome_space.get_coordinates(), quantifier.source
    if set(source) <= set(context.chain.get_fixed_values()):
        return np.zeros(points.shape[1])
    first, second = build_value_masks(
        context.distribution.space.get_subspace(source), quantifier, context.chain.get_fixed_values()
    )
    if context.response.is_independent_of(source):
        return np.zeros(points.shape[1])
    predictions = context.marginalize_to(source).predict_under_intervention(source, first | second)
    return (predictions[second] - predictions[first])[0] @ (points - points.mean(axis=0))


def build_value_masks(
    source_space: StateSpace, quantifier: AverageCausalEffect, fixed: Mapping[str, Any]
) -> list[Array]:
    if quantifier.values is None:
        if source_space.size != 2:
            raise Undefined(
                f"The source {format_names(source_space.names)} has {source_space.size:,} values, so an average "
                "causal effect needs the two to compare: give values=(a, b)."
            )
        return list(np.eye(2, dtype=bool))
    masks = [
        source_space.match_states({x: fixed.get(x, label) for x, label in value.items()}) for value in quantifier.values
    ]
    for value, mask in zip(quantifier.values, masks, strict=True):
        if mask.sum() != 1:
            raise Undefined(f"{value} must be the value of the source in some state that the chain lists.")
    return masks

"""The windowed flow on a chain."""

import math

import numpy as np

from ..._chain.propagation.krylov_propagation import exceeds_log_error_bound
from ..._core.entropy import compute_entropy_terms
from ..._core.state_space import Name, StateSpace
from ..._quantifiers.definitions import TransferEntropy, WindowedFlow
from ..._utils import memory
from ..._utils.arrays import Array, to_dense
from ..._utils.errors import Undefined
from .context import ChainContext
from .quantifiers import (
    compute_initial_joint,
    compute_liang_kleeman_flow,
    compute_mean_difference,
    compute_transfer_entropy,
)


def compute_windowed_flow(context: ChainContext, quantifier: WindowedFlow) -> float:
    space, response = context.distribution.space, context.response
    quantifier.validate_coverage(space.visible)
    memory.require_bytes(48 * space.size * response.target_space.size**response.time_count, "The windowed flow")
    initial_mask = _build_window_mask(response.target_space, quantifier.initial_window)
    final_mask = _build_window_mask(response.target_space, quantifier.distinction_window)
    if response.is_rate:
        if initial_mask.sum() == len(initial_mask) and final_mask.all():
            return compute_transfer_entropy(context, quantifier.convert_to(TransferEntropy))
        if initial_mask.all() and final_mask.sum() == len(final_mask):
            return compute_liang_kleeman_flow(context, quantifier)
        raise Undefined(
            "On a finite chain the windowed flow has a rate only for the windows (0, inf) and (inf, 0). "
            "Give a finite `horizon`."
        )
    if response.is_independent_of(source := context.expand_with_lags(quantifier.source)):
        return 0.0
    weights = compute_initial_joint(context, source).T
    reference, alternative = _predict_from_windows(context, source, initial_mask, weights > 0)
    path_mask = final_mask
    for _ in range(response.time_count - 1):
        path_mask = (path_mask[:, :, None] & final_mask[:, None]).reshape(len(final_mask), -1)
    if response.has_absolute_error and exceeds_log_error_bound(weights, np.einsum("cyo,co->cy", reference, path_mask)):
        return compute_windowed_flow(context.disable_krylov(), quantifier)
    entropies = (_compute_window_entropy(arm, path_mask) for arm in (alternative[:, None], reference))
    return compute_mean_difference(weights, *entropies)


def _build_window_mask(target_space: StateSpace, window: float) -> Array:
    """Return which pairs of the target's values lie within `window` of each other."""
    if window in (0, math.inf):
        return np.eye(target_space.size, dtype=bool) | (window > 0)
    mask = np.ones((target_space.size, target_space.size), dtype=bool)
    for column in target_space.get_coordinates().T:
        mask &= abs(column[:, None] - column) <= window * (1 + 1e-9)  # 0.3 − 0.2 is within 0.1
    return mask


def _predict_from_windows(
    context: ChainContext, source: list[Name], mask: Array, required: Array
) -> tuple[Array, Array]:
    """Predict the target from each window: under intervention, as [centre, source value, outcome], and without."""
    space, response, probabilities = context.distribution.space, context.response, context.distribution.probabilities
    source_space, value = space.project_onto(source)
    other_space, state = space.project_onto(space.get_other_names(source))
    rows, is_listed = to_dense(response.to_block()), np.zeros((other_space.size, source_space.size), dtype=bool)
    tensor = np.zeros((*is_listed.shape, rows.shape[1]))
    tensor[state, value], is_listed[state, value] = rows, True
    in_window = mask[:, other_space.project_onto(response.target)[1]]
    marginal = np.bincount(state, probabilities, other_space.size)
    if (required & ((in_window * marginal) @ ~is_listed > 0)).any():
        raise Undefined(
            "Setting the source across this `initial_window` leads to states that the chain does not list. "
            "Use a narrower window."
        )
    weights = in_window / np.maximum(in_window @ marginal, 1e-300)[:, None]
    return np.tensordot(weights * marginal, tensor, 1), weights @ response.sum_rows_by(probabilities, other_space.names)


def _compute_window_entropy(distributions: Array, mask: Array) -> Array:
    """Return the mean surprisal within each centre's window. It tends to inf as the window's probability vanishes."""
    probability = np.einsum("cyo,co->cy", distributions, mask)
    total = np.einsum("cyo,co->cy", compute_entropy_terms(distributions), mask)
    return np.divide(total, probability, out=np.full_like(probability, np.inf), where=probability > 0)

"""The closed forms of the named quantifiers. Each mirrors its definition on a chain."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from ..._core.horizon import RATE
from ..._models.linear import LinearSystem
from ..._models.linear.gaussian import Gaussian, compute_row_norms, orthonormalize_rows, project_out, stack_factors
from ..._models.linear.validation import validate_numbers_by_name
from ..._quantifiers.base import ConditionalQuantifier, Quantifier
from ..._quantifiers.definitions import AverageCausalEffect, TransferEntropy, WindowedFlow
from ..._quantifiers.options import Options
from ..._utils import memory
from ..._utils.arrays import Array
from ..._utils.errors import InputError, Undefined, format_names
from ..base import Unsupported
from . import kalman, windowed_flow
from .covariance_update import compute_log_density_gain, compute_log_determinant_ratio
from .information import compute_information, compute_information_rate, decompose_state
from .prediction import predict_target


class GaussianContext:
    """One source and target at one horizon, under one initial distribution of the state."""

    def __init__(self, model: LinearSystem, quantifier: Quantifier, options: Options) -> None:
        self.model, self.initial, self.tolerance = model, quantifier.initial, options.tolerance
        self.source, self.target, self.horizon = quantifier.source, quantifier.target, quantifier.horizon

    @cached_property
    def distribution(self) -> Gaussian:
        return self.model.resolve_initial_gaussian(self.initial)

    @property
    def source_indices(self) -> list[int]:
        """The source's full state, with the lagged values that the system stores."""
        return self.model.get_indices_with_lags(self.source)

    def compute_conditional_information(self, state: Array, source: Array, conditions: Array) -> float:
        """Return I(target's future; source | conditions), from the covariance factors of each and of the state."""
        parts = decompose_state(state, source, conditions)
        if self.horizon == RATE:
            return compute_information_rate(
                parts, self.model.state_equation, self.model.build_selection_matrix(self.target)
            )
        return compute_information(parts, predict_target(self.model, self.target, self.horizon))


def compute_transfer_entropy(context: GaussianContext, quantifier: TransferEntropy) -> float:
    model, distribution, history = context.model, context.distribution, quantifier.history
    memory.require_bytes(
        64 * (history * len(distribution.mean)) ** 2, f"A history of {history:,}", "Use a shorter one."
    )
    path = [distribution]
    for _ in range(history - 1):
        path.append(model.compute_transition(1).push_forward(path[-1]))
    rows = stack_factors(*(step.rows for step in path[::-1])).reshape(history, *path[-1].rows.shape)
    source, conditions = (
        np.vstack(list(rows[:, model.get_indices(part)]))
        for part in (context.source, [*context.target, *quantifier.given])
    )
    return context.compute_conditional_information(rows[0], source, conditions)


def compute_whole_past_transfer_entropy(context: GaussianContext, quantifier: TransferEntropy) -> float:
    return compute_granger_causality(context, quantifier) / 2


def compute_granger_causality(context: GaussianContext, quantifier: ConditionalQuantifier) -> float:
    return kalman.compute_granger_causality(
        context.model, context.source, context.target, list(quantifier.given), context.horizon
    )


def compute_causation_entropy(context: GaussianContext, quantifier: Quantifier) -> float:
    return _condition_on_all_others(context, context.distribution.rows)


def compute_ay_polani_flow(context: GaussianContext, quantifier: Quantifier) -> float:
    distribution, indices = context.distribution, context.source_indices
    return _condition_on_all_others(
        context, distribution.replace_marginal(indices, distribution.get_marginal(indices)).rows
    )


def _condition_on_all_others(context: GaussianContext, rows: Array) -> float:
    indices = context.source_indices
    return context.compute_conditional_information(rows, rows[indices], np.delete(rows, indices, axis=0))


def _split_prediction(context: GaussianContext, rows: Array) -> tuple[Array, Array]:
    """Return the factor of the prediction under intervention, and the part that the free source adds to it."""
    transition, free = predict_target(context.model, context.target, context.horizon), np.zeros_like(rows)
    free[context.source_indices] = rows[context.source_indices]
    part = np.pad(transition.matrix @ free, [(0, 0), (0, transition.rows.shape[1])])
    return np.hstack([transition.matrix @ (rows - free), transition.rows]), part


def _compute_flow_rate(context: GaussianContext) -> float:
    """Return tr(A_xy C_yx C_xx⁻¹), the rate of both the Liang-Kleeman and the frozen-source flow."""
    target, rows = context.model.get_indices(context.target), context.distribution.rows
    drift_term = (
        context.model.state_equation.matrix[np.ix_(target, context.source_indices)] @ rows[context.source_indices]
    )
    present = orthonormalize_rows(rows[target])
    if len(present.axes) and present.is_outside_support(drift_term):
        raise Undefined(
            f"Under this initial distribution {format_names(context.target)} has no density, so the flow has no "
            "rate. Give a finite `horizon`, or an `initial` in which every target variable is random."
        )
    return float((present.whiten @ drift_term * present.axes).sum())


def _condition_on_target(context: GaussianContext) -> Array:
    rows = context.distribution.rows
    return project_out(rows, orthonormalize_rows(rows[context.model.get_indices(context.target)]).axes)


def compute_liang_kleeman_flow(context: GaussianContext, quantifier: Quantifier, is_localized: bool = False) -> float:
    if context.horizon == RATE:
        return 0.0 if is_localized else _compute_flow_rate(context)
    distribution, target = context.distribution, context.model.get_indices(context.target)
    rows = _condition_on_target(context) if is_localized else distribution.rows
    base, part = _split_prediction(context, rows)
    if not part.any():
        return 0.0
    transition = predict_target(context.model, context.target, context.horizon)
    constant_path = target * (len(base) // len(target))
    offset = distribution.mean[constant_path] - transition.push_forward(distribution).mean
    offset *= abs(offset) > 1e-15 * abs(distribution.mean[constant_path])
    point = np.pad(
        distribution.rows[constant_path] - transition.matrix @ (distribution.rows - rows),
        [(0, 0), (0, transition.rows.shape[1])],
    )
    base, part = (np.pad(array, [(0, 0), (0, 1)]) for array in (base, part))
    return compute_log_density_gain(base, part, np.column_stack([point, offset]))


def compute_frozen_source_flow(context: GaussianContext, quantifier: Quantifier, is_localized: bool = False) -> float:
    rows, source_indices = (
        _condition_on_target(context) if is_localized else context.distribution.rows,
        context.source_indices,
    )
    if context.horizon != RATE:
        return compute_log_determinant_ratio(*_split_prediction(context, rows)) / 2
    if rows[context.model.get_indices(context.target)].any():
        return _compute_flow_rate(context)
    rows = (
        context.distribution._replace(rows=rows)
        .replace_marginal(source_indices, Gaussian(context.distribution.mean[source_indices], rows[source_indices]))
        .rows
    )
    # A target that starts at one value gains the entropy that the source transfers.
    return context.compute_conditional_information(rows, rows[source_indices], rows[:0])


def compute_average_causal_effect(context: GaussianContext, quantifier: AverageCausalEffect) -> Array:
    model, source, points = context.model, context.source, []
    model.resolve_initial_gaussian(quantifier.initial)  # the effect is undefined where the initial distribution is
    if quantifier.values is None and len(source) > 1:
        raise InputError(f"A derivative has one source, got {format_names(source)}. Give a pair of `values`.")
    for value in quantifier.values or ({source[0]: 0}, {source[0]: 1}):  # the mean is linear in the source
        numbers = validate_numbers_by_name(value, source, "`values`") | model.get_fixed_values()
        points.append([numbers[name] for name in source])
    if context.horizon == RATE:
        response = model.state_equation.matrix[model.get_indices(context.target)]
    else:
        response = predict_target(model, context.target, context.horizon).matrix
    return response[:, model.get_indices(source)] @ np.diff(points, axis=0)[0]


def compute_target_mean(context: GaussianContext, quantifier: Quantifier) -> Array:
    return predict_target(context.model, context.target, context.horizon).push_forward(context.distribution).mean


def compute_windowed_flow(context: GaussianContext, quantifier: WindowedFlow) -> Any:
    model, rate = context.model, quantifier.is_rate
    initial_window, distinction_window = quantifier.initial_window, quantifier.distinction_window
    quantifier.validate_coverage(name for name in model.variables if name not in model.get_fixed_values())
    target, rows = model.get_indices(context.target), context.distribution.rows
    initial_window = initial_window if rows[target].any() else 0
    limits = {initial_window, distinction_window} <= {0, math.inf}
    if rate and not limits and len(orthonormalize_rows(model.state_equation.rows[target]).null):
        raise Undefined("Finite windows have a rate only if noise acts on all of the target. Give a finite horizon.")
    # In an instant the target stays inside a window that is wider than the one it starts in.
    if limits or (rate and (initial_window < distinction_window or distinction_window == 0)):
        limit = compute_liang_kleeman_flow if distinction_window == 0 else compute_frozen_source_flow
        return limit(context, quantifier, is_localized=initial_window == 0)
    if not (
        _compute_flow_rate(context) if rate and len(target) == 1 else rate or _split_prediction(context, rows)[1].any()
    ):
        return 0.0
    if len(target) > 1 or np.size(context.horizon) > 1:
        raise Unsupported("finite windows have a closed form only for one target variable at one time")
    if rate:
        width = distinction_window / float(compute_row_norms(rows[target[0]]))
        return windowed_flow.integrate_windowed_rate(
            _compute_flow_rate(context), width, initial_window == distinction_window
        )
    present = context.distribution.get_marginal(target)
    drift = (
        predict_target(model, context.target, context.horizon).push_forward(context.distribution).mean - present.mean
    )
    (base,), (part,) = _split_prediction(context, rows)
    return windowed_flow.integrate_windowed_flow(
        present.rows[0], base, part, drift[0], initial_window, distinction_window, context.tolerance
    )

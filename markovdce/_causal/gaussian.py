"""Queries and natural effects in linear Gaussian systems (Chicharro and Ledberg 2012, Eq. 22)."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._backends.gaussian.divergences import DIVERGENCES, whiten_pair
from .._backends.gaussian.kalman import solve_kalman_filter
from .._chain.interventions.timed_query import make_zero_evidence_error
from .._core.state_space import Name, Values
from .._models.linear import LinearSystem
from .._models.linear.gaussian import Gaussian, compute_row_norms, orthonormalize_rows, project_out, stack_factors
from .._models.linear.transition import StateEquation
from .._models.linear.validation import get_normal_moments, validate_numbers_by_name
from .._utils import memory
from .._utils.arrays import Array
from .._utils.errors import InputError, Undefined, format_names


def compute_joint_gaussian(
    system: LinearSystem, nodes: Sequence[Name], timed_do: Values | None = None, start: Any = None
) -> Gaussian:
    """Return the joint distribution of `nodes`. A name without a time is the variable in the long run."""
    events: dict[float, tuple[dict[Name, Any], list[int]]] = {} if start is None else {0: ({}, [])}
    for (name, time), value in (timed_do or {}).items():
        events.setdefault(time, ({}, []))[0][name] = value
    for index, node in enumerate(nodes):
        events.setdefault(math.inf if isinstance(node, str) else node[1], ({}, []))[1].append(index)
    byte_count = 32 * len(nodes) * len(events) * len(system.state_names)
    memory.require_bytes(byte_count, f"A distribution over {len(events):,} times", "Use fewer times.")
    times, hint = sorted(events), "Add damping or, in md.query, give `start` and finite times."
    state = system.compute_stationary_gaussian(hint) if start is None else system.resolve_initial_gaussian(start)
    transitions = {duration: system.compute_transition(duration) for duration in set(np.diff(times).tolist())}
    parts: list[Gaussian] = []
    for previous, time in zip([None, *times], times, strict=False):
        state = state if previous is None else transitions[time - previous].push_forward(state)
        settings, indices = events[time]
        for name, value in settings.items():
            if (moments := get_normal_moments(value)) is None:
                raise InputError(f"`do` must give {(name, time)} a number or a scipy.stats.norm, got {value!r:.60}.")
            marginal = Gaussian(np.array(moments[:1]), np.array([moments[1:]]))
            state = state.replace_marginal(system.get_indices([name]), marginal)
        names = [node if isinstance(node := nodes[index], str) else node[0] for index in indices]
        parts.append(state.get_marginal(system.get_indices(names)))
    joint = Gaussian(np.concatenate([part.mean for part in parts]), stack_factors(*(part.rows for part in parts)))
    return joint.get_marginal(np.argsort([index for time in times for index in events[time][1]]).tolist())


def condition_gaussian(joint: Gaussian, given: Values) -> Gaussian:
    """Condition on the values in `given` of the last entries of `joint`, and return the other entries."""
    if not given:
        return joint
    values, count = np.array([*validate_numbers_by_name(given, list(given), "`given`").values()]), -len(given)
    basis, residual = orthonormalize_rows(joint.rows[count:]), values - joint.mean[count:]
    if basis.is_outside_support(residual[:, None], 1e-9 * (abs(values) + abs(joint.mean[count:]))):
        raise make_zero_evidence_error(given)
    mean = joint.mean[:count] + joint.rows[:count] @ basis.axes.T @ basis.whiten @ residual
    return Gaussian(mean, project_out(joint.rows[:count], basis.axes))


def compute_conditional_divergence(
    reference: Gaussian, system: Gaussian, causes: Sequence[Name], distinction: str
) -> float:
    """Return the divergence of the other entries given the first ones, `causes`, averaged over the reference."""
    n = len(causes)
    first_basis, second_basis = orthonormalize_rows(reference.rows[:n]), orthonormalize_rows(system.rows[:n])
    # The reference's causes minus the system's mean: a constant column, then one column per basis vector.
    values = np.column_stack([reference.mean[:n] - system.mean[:n], reference.rows[:n] @ first_basis.axes.T])
    if second_basis.is_outside_support(values):
        raise Undefined(
            f"{format_names(causes)} takes values in `reference` that it never takes in `system`, where their "
            "natural effect is therefore undefined. Swap the two systems, or reduce `history`."
        )
    first_rows, second_rows = reference.rows[n:], system.rows[n:]
    difference = second_rows @ second_basis.axes.T @ second_basis.whiten @ values
    difference += np.column_stack([system.mean[n:] - reference.mean[n:], -first_rows @ first_basis.axes.T])
    scale = np.add(*(abs(gaussian.mean) + compute_row_norms(gaussian.rows) for gaussian in (reference, system)))[n:]
    residuals = project_out(first_rows, first_basis.axes), project_out(second_rows, second_basis.axes)
    return DIVERGENCES[distinction](whiten_pair(*residuals, difference, scale))[0]


class _Predictor:
    """The steady-state Kalman filter of the past of `observed`, on the standardized deviations from the mean."""

    def __init__(self, model: LinearSystem, observed: list[Name], target: list[Name]):
        stationary = model.compute_stationary_gaussian("Add damping.")
        norms, (matrix, shift, rows, _) = compute_row_norms(stationary.rows), model.stationary_equation
        scale = np.where(norms > 0, norms, 1)[:, None]
        self.matrix, rows = matrix / scale * scale.T, rows / scale
        observation, selection = model.build_selection_matrix(observed), model.build_selection_matrix(target)
        error, estimate = solve_kalman_filter(StateEquation(self.matrix, 0 * shift, rows, False), observation)
        self.innovations, self.observation = estimate.rows, observation * scale.T
        self.innovation_basis = orthonormalize_rows(self.observation @ self.innovations)
        self.readout = selection * scale.T @ self.matrix
        self.residual = np.hstack([self.readout @ error, selection * scale.T @ rows])
        self.observed_mean, self.target_mean = observation @ stationary.mean, selection @ stationary.mean
        self.target_scale: Array = abs(self.target_mean) + selection @ norms


def compute_whole_past_divergence(
    reference: LinearSystem, system: LinearSystem, causes: list[Name], target: list[Name], distinction: str
) -> float:
    """Return the mean divergence of the next target given the entire past of `causes`, which `reference` produces."""
    first, second = (_Predictor(model, causes, target) for model in (reference, system))
    basis, offset, size = second.innovation_basis, first.observed_mean - second.observed_mean, len(first.matrix)
    gain, inputs = second.innovations @ basis.axes.T @ basis.whiten, first.observation @ first.matrix
    # The estimate of the reference, and that of the system, which the reference's observations drive.
    closed_loop = second.matrix - gain @ second.observation @ second.matrix
    joint = StateEquation(
        np.block([[first.matrix, np.zeros((size, len(closed_loop)))], [gain @ inputs, closed_loop]]),
        np.concatenate([np.zeros(size), gain @ offset]),
        np.vstack([first.innovations, gain @ first.observation @ first.innovations]),
        False,
    )
    _, mean, rows = joint.compute_transition(math.inf)
    forecast_error = np.hstack([inputs, -second.observation @ second.matrix])
    innovations = np.column_stack(
        [offset + forecast_error @ mean, forecast_error @ rows, first.observation @ first.innovations]
    )
    if basis.is_outside_support(innovations, 1e-9 * (abs(first.observed_mean) + abs(first.observation).sum(axis=1))):
        raise Undefined(
            f"{format_names(causes)} has paths in `reference` that it never has in `system`, where their natural "
            "effect is therefore undefined. Swap the two systems, or use a finite `history`."
        )
    readout = np.hstack([-first.readout, second.readout])
    difference = np.column_stack([second.target_mean - first.target_mean + readout @ mean, readout @ rows])
    scale = first.target_scale + second.target_scale
    return DIVERGENCES[distinction](whiten_pair(first.residual, second.residual, difference, scale))[0]

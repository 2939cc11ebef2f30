"""The general dynamical causal effect on linear systems, from Gaussian initial distributions."""

import math
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from ..._core.horizon import RATE, Horizon
from ..._core.state_space import Name
from ..._models.linear import LinearSystem
from ..._models.linear.gaussian import Gaussian, compute_row_norms, orthonormalize_rows, stack_factors
from ..._models.linear.transition import StateEquation
from ..._quantifiers.dce import DynamicalCausalEffect
from ..._quantifiers.options import Options
from ..._utils.arrays import Array
from ..._utils.errors import Undefined, format_names
from ..base import ValueAndError
from ..chain.dce import create_initial_mismatch_error
from . import distinctions
from .prediction import estimate_rounding_error, predict_target, stack_transitions


class GaussianArm(NamedTuple):
    """One arm of a variation: a system, and the initial distribution of its state."""

    model: LinearSystem
    distribution: Gaussian

    def differentiate_moments(self, target: list[Name]) -> distinctions.MomentDerivatives:
        matrix, shift, noise = (part[self.model.get_indices(target)] for part in self.model.state_equation[:3])
        flow = matrix @ self.distribution.rows @ self.distribution.rows[self.model.get_indices(target)].T
        return distinctions.MomentDerivatives(matrix @ self.distribution.mean + shift, flow + flow.T + noise @ noise.T)


def compute_dce(model: LinearSystem, quantifier: DynamicalCausalEffect, options: Options) -> ValueAndError:
    """Compute the distinction of each variation in closed form, and assemble the values."""
    values, errors = [], []
    for index, pair in enumerate(batched(quantifier.list_arms(model), 2, strict=True)):
        first, second = (_create_arm(system, initial) for system, initial in pair)
        if quantifier.horizon != math.inf:
            _validate_same_initial_target(first, second, quantifier.target, index)
        value, error = _compare_arms(first, second, quantifier, options)
        first, second = (_create_arm(system.perturbed_model, initial) for system, initial in pair)
        values.append(value)
        errors.append(error + estimate_rounding_error(value, _compare_arms(first, second, quantifier, options)[0]))
    return quantifier.assemble_values(values), max(errors)


def _create_arm(model: LinearSystem, initial: Any) -> GaussianArm:
    return GaussianArm(model, model.resolve_initial_gaussian(initial))


def _validate_same_initial_target(
    first: GaussianArm, second: GaussianArm, target: list[Name], variation_index: int
) -> None:
    names = [first.model.state_names[index] for index in first.model.get_indices_with_lags(target)]
    names = [name for name in names if name in second.model.state_indices]
    reference, alternative = (arm.distribution.get_marginal(arm.model.get_indices(names)) for arm in (first, second))
    scale = compute_row_norms(reference.rows) + compute_row_norms(alternative.rows)
    differs = abs(reference.mean - alternative.mean) > 1e-9 * scale + 1e-14 * abs(reference.mean)
    differs |= (abs(reference.covariance - alternative.covariance) > 1e-9 * np.outer(scale, scale)).any(axis=1)
    if differs.any():
        row = int(differs.argmax())
        moments = [f"{mean[row]:.6g} ± {compute_row_norms(rows[row]):.6g}" for mean, rows in (reference, alternative)]
        difference = f"{names[row]!r} is {moments[0]} in the reference and {moments[1]} in the alternative"
        raise create_initial_mismatch_error(variation_index, names, f"{difference}, or its correlations differ")


def _compare_arms(
    first: GaussianArm, second: GaussianArm, quantifier: DynamicalCausalEffect, options: Options
) -> tuple[Any, float]:
    distinction, target = quantifier.distinction, quantifier.target
    if distinction == "same_noise":
        return _compute_same_noise(first, second, target, quantifier.horizon), 0.0

    def compare_at(horizon: Horizon) -> tuple[Any, float]:
        prediction = predict_target(first.model, target, horizon)
        reference = prediction.push_forward(first.distribution)
        if first.model is second.model:
            alternative = prediction.push_forward(second.distribution)
            mean_difference = prediction.matrix @ (second.distribution.mean - first.distribution.mean)
        else:
            alternative = predict_target(second.model, target, horizon).push_forward(second.distribution)
            mean_difference = alternative.mean - reference.mean
        return distinctions.compute_distinction(distinction, reference, alternative, mean_difference)

    if quantifier.horizon != RATE:
        return compare_at(quantifier.horizon)
    initial = first.distribution.get_marginal(first.model.get_indices(target))
    derivatives = [arm.differentiate_moments(target) for arm in (first, second)]
    if (value := distinctions.compute_distinction_rate(distinction, initial, *derivatives)) is not None:
        return value, 0.0
    whiten, origin = orthonormalize_rows(initial.rows).whiten, compare_at(0)[0] if callable(distinction) else 0
    whitened = [whiten @ v.mean for v in derivatives] + [whiten @ v.covariance @ whiten.T for v in derivatives]
    rates = [arm.model.state_equation.drift_norm for arm in (first, second)] + [abs(term).sum() for term in whitened]
    step = 0.25 / max(rates)
    return distinctions.extrapolate_rate(lambda time: np.subtract(compare_at(time)[0], origin), step, options.tolerance)


def _align_noise_factor(model: LinearSystem) -> Array:
    """Return the noise factor from the symmetric root of the correlation matrix, with one column per variable."""
    rows = model.state_equation.rows
    scale = compute_row_norms(rows)[:, None]
    rotation, singular_values, _ = np.linalg.svd(rows / np.where(scale > 0, scale, 1), full_matrices=False)
    return (scale * (rotation * singular_values) @ rotation.T)[:, : len(model.variables)]


def _compute_same_noise(first: GaussianArm, second: GaussianArm, target: list[Name], horizon: Horizon) -> float:
    """Return the mean square difference under common noise, summed over the target's variables and times."""
    if first.model.variables != second.model.variables:
        raise Undefined("'same_noise' needs two systems with the same variables, in the same order.")
    if first.distribution.rows.any() or second.distribution.rows.any():
        required = format_names(first.model.state_names)
        raise Undefined(f"'same_noise' compares single starting states. Give a value for each of {required}.")
    if first.model is second.model and horizon != RATE:
        difference = second.distribution.mean - first.distribution.mean
        return float(((predict_target(first.model, target, horizon).matrix @ difference) ** 2).sum())
    first_equation, second_equation = first.model.state_equation, second.model.state_equation
    rows = stack_factors(_align_noise_factor(first.model), _align_noise_factor(second.model))
    indices = first.model.get_indices(target)
    indices += [len(first_equation.shift) + index for index in indices]
    if horizon == RATE:
        return float((np.diff(rows[indices].reshape(2, len(target), -1), axis=0) ** 2).sum())
    if horizon == math.inf:
        for arm in (first, second):
            arm.model.compute_transition(math.inf)  # raises Undefined if the system is unstable
    matrix = block_diag(first_equation.matrix, second_equation.matrix)
    joint = StateEquation(matrix, np.append(first_equation.shift, second_equation.shift), rows, first.model.continuous)
    initial = Gaussian(np.append(first.distribution.mean, second.distribution.mean), np.zeros((len(rows), 0)))
    final = np.column_stack(stack_transitions(joint.compute_transition, indices, horizon).push_forward(initial))
    return float((np.diff(final.reshape(-1, 2, len(target), final.shape[1]), axis=1) ** 2).sum())

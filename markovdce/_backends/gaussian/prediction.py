"""The target's future as an affine function of the initial state, and the rounding error of a closed form."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..._core.horizon import Horizon
from ..._core.state_space import Name
from ..._models.linear import LinearSystem
from ..._models.linear.gaussian import Gaussian, stack_factors
from ..._models.linear.transition import Transition
from ..._utils import memory
from ..._utils.arrays import Array


def predict_target(model: LinearSystem, target: list[Name], horizon: Horizon) -> Transition:
    """Return the transition from the state to `target` at the times of `horizon`, stacked in time order."""
    return stack_transitions(model.compute_transition, model.get_indices(target), horizon)


def stack_transitions(
    compute_transition: Callable[[float], Transition], indices: list[int], horizon: Horizon
) -> Transition:
    """Return the transition from the state to its entries `indices` at each time of `horizon`, stacked."""
    first, *time_steps = np.diff(np.atleast_1d(horizon), prepend=0).tolist()
    current = compute_transition(first)
    byte_count = 64 * len(time_steps) ** 2 * len(indices) * len(current.shift)
    memory.require_bytes(
        byte_count, f"A distribution over {len(time_steps) + 1:,} times", "Use fewer times in `horizon`."
    )
    parts, transitions = (
        [current.select_rows(indices)],
        {time_step: compute_transition(time_step) for time_step in set(time_steps)},
    )
    for time_step in time_steps:
        current = Transition(
            transitions[time_step].matrix @ current.matrix,
            *transitions[time_step].push_forward(Gaussian(current.shift, current.rows)),
        )
        parts.append(current.select_rows(indices))
    matrices, shifts, rows = zip(*parts, strict=True)
    return Transition(np.vstack(matrices), np.concatenate(shifts), stack_factors(*rows))


def estimate_rounding_errors(value: Any, perturbed_value: Any) -> Array:
    """Estimate the rounding error of each entry of `value`, from its value on a model with perturbed last digits."""
    with np.errstate(invalid="ignore"):
        difference = np.nan_to_num(np.abs(np.subtract(perturbed_value, value)), nan=0, posinf=0)
    return np.where(np.isfinite(value), 8 * difference + 4e-15 * np.abs(value), 0)


def estimate_rounding_error(value: Any, perturbed_value: Any) -> float:
    """Estimate the largest rounding error in `value`."""
    return float(estimate_rounding_errors(value, perturbed_value).max())


def evaluate_with_error(compute: Callable[..., Any], *models: LinearSystem) -> tuple[Any, float]:
    """Return `compute(*models)` and an estimate of its rounding error."""
    value = compute(*models)
    return value, estimate_rounding_error(value, compute(*(model.perturbed_model for model in models)))

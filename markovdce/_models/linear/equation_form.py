"""Conversion of a linear state equation to an SDE or a Map."""

from collections.abc import Mapping, Sequence

import numpy as np

from ..._core.state_space import Name
from ..._symbolic.expressions import ZERO, Expression, make_symbol
from ..._utils.arguments import FrozenDistribution
from ..._utils.arrays import Array
from ..equations.differential import SDE
from ..equations.maps import Map
from .transition import StateEquation


def _build_linear_combination(weights: Array, names: list[str], constant: float = 0.0) -> Expression:
    total = ZERO
    for weight, name in zip(weights.tolist(), names, strict=True):
        total = total - -weight * make_symbol(name) if weight < 0 else total + weight * make_symbol(name)
    return total + constant


def convert_to_equations(
    equation: StateEquation, state_names: Sequence[Name], start_values: Mapping[Name, float | FrozenDistribution]
) -> SDE | Map:
    """Write `equation` as an SDE or a Map. The lagged value ("y", -1) becomes the variable "y[-1]"."""
    labels = {name: name if isinstance(name, str) else f"{name[0]}[{name[1]}]" for name in state_names}
    names, (matrix, shift, rows, continuous) = list(labels.values()), equation
    rhs = {name: _build_linear_combination(matrix[i], names, shift[i]) for i, name in enumerate(names)}
    start = {labels[name]: value for name, value in start_values.items()}
    # Name each noise term after the variable to whose noise it contributes the largest fraction.
    fractions = abs(rows) / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-300)
    processes: list[str] = []
    for column in fractions.T:
        processes.append(next(names[i] for i in np.argsort(-column, kind="stable") if names[i] not in processes))
    if continuous:
        amplitudes = ({k: value for k, value in zip(processes, row.tolist(), strict=True) if value} for row in rows)
        return SDE(rhs, dict(zip(names, amplitudes, strict=True)), start=start)
    from scipy.stats import norm

    noises = [f"noise({process})" for process in processes]
    update = {name: rhs[name] + _build_linear_combination(row, noises) for name, row in zip(names, rows, strict=True)}
    return Map(update, {noise: norm() for noise in noises}, start=start)

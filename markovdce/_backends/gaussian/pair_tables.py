"""The stationary effects between all pairs of variables, by array formulas from one Lyapunov solve.

These formulas subtract covariances, which those for one pair avoid. An entry that loses accuracy is therefore NaN, and
is left to the formula for one pair. The variance effect and Granger causality need a matrix equation for each
pair, which they solve in covariance form. Tables are indexed as [target, source].
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

import numpy as np

from ..._core.horizon import RATE, Horizon
from ..._linalg.lyapunov import solve_lyapunov
from ..._linalg.riccati import solve_filter_riccati
from ..._models.linear import LinearSystem
from ..._quantifiers import definitions
from ..._quantifiers.base import Quantifier
from ..._utils.arrays import Array
from ..._utils.errors import Undefined
from .prediction import estimate_rounding_errors
from .sampling_error import compute_sampling_error

_MAX_RELATIVE_ERROR = 1e-10
_MIN_RELATIVE_VALUE = 1e-6  # for a value below this fraction of its row's maximum, the error is compared with that
_MIN_RELATIVE_SIGNAL = 1e-12  # a smaller share of a variance can be the rounding error of 0


class _Prediction:
    """Each variable's drift, or its value at `horizon`, as a function of the stationary state."""

    def __init__(self, model: LinearSystem, covariance: Array, horizon: Horizon):
        count, self.covariance, self.is_rate = len(model.variables), covariance, horizon == RATE
        if self.is_rate or (horizon == 1 and not model.continuous):
            has_lags = len(covariance) > count
            matrix, noise = model.state_equation.matrix if has_lags else model.lag_matrices[0], model.noise.diagonal()
        else:
            matrix, _, rows = model.compute_transition(horizon)  # type: ignore[arg-type]
            noise = np.vecdot(rows, rows)
        self.matrix, self.noise = matrix[:count], noise[:count, None]
        self.pair_covariance, self.variances = covariance[:count, :count], covariance.diagonal()[:count]
        self.coupling = self.matrix * (1 - np.eye(*self.matrix.shape))  # without the target's own value

    def convert_to_information(self, signal: Array, remainder: Array | float = 0.0) -> Array:
        """Return the information of the variance `signal`, when the noise and `remainder` are not explained."""
        return signal / self.noise / 2 if self.is_rate else np.log1p(signal / (self.noise + remainder)) / 2

    @cached_property
    def variance_changes(self) -> tuple[Array, Array]:
        """The relative variance that the source adds to the target's future, and the variance without the source."""
        product = self.matrix @ self.covariance
        change = self.coupling * (2 * product - self.coupling * self.variances)
        frozen = self.variances[:, None] - change
        return change / frozen, frozen


def _tabulate_transfer_entropy(prediction: _Prediction) -> Array:
    variances, covariance = prediction.variances, prediction.pair_covariance
    product, coefficients = prediction.coupling @ prediction.covariance, covariance / variances[:, None]
    diagonal = product.diagonal()[:, None]
    signal = (product[:, : len(diagonal)] - diagonal * coefficients) ** 2 / (variances - coefficients * covariance)
    total = np.vecdot(product, prediction.coupling)[:, None] - diagonal**2 / variances[:, None]
    return prediction.convert_to_information(signal, np.maximum(total - signal, 0))


def _tabulate_causation_entropy(prediction: _Prediction) -> Array:
    return prediction.convert_to_information(prediction.coupling**2 / np.linalg.inv(prediction.covariance).diagonal())


def _tabulate_ay_polani_flow(prediction: _Prediction) -> Array:
    return prediction.convert_to_information(prediction.coupling**2 * prediction.variances)


def _tabulate_frozen_source_flow(prediction: _Prediction) -> Array:
    if prediction.is_rate:
        return prediction.coupling * prediction.covariance / prediction.variances[:, None]
    return np.log1p(prediction.variance_changes[0]) / 2


def _tabulate_liang_kleeman_flow(prediction: _Prediction) -> Array:
    frozen_flow = _tabulate_frozen_source_flow(prediction)
    if prediction.is_rate:
        return frozen_flow
    (change, frozen), coupling = prediction.variance_changes, prediction.coupling
    return frozen_flow - change / 2 + coupling * (prediction.covariance - coupling * prediction.variances / 2) / frozen


_FORMULAS: dict[type[Quantifier], Callable[[_Prediction], Array]] = {
    definitions.TransferEntropy: _tabulate_transfer_entropy,
    definitions.CausationEntropy: _tabulate_causation_entropy,
    definitions.AyPolaniFlow: _tabulate_ay_polani_flow,
    definitions.FrozenSourceFlow: _tabulate_frozen_source_flow,
    definitions.LiangKleemanFlow: _tabulate_liang_kleeman_flow,
    definitions.AverageCausalEffect: lambda prediction: prediction.coupling,
}


def _get_state_matrices(model: LinearSystem) -> tuple[Array, Array]:
    """Return the matrix and the noise covariance of the state, which includes the lagged values."""
    lag_count = len(model.state_names) - len(model.variables)
    return model.state_equation.matrix if lag_count else model.lag_matrices[0], np.pad(model.noise, (0, lag_count))


def _tabulate_variance_effect(model: LinearSystem, covariance: Array, is_requested: Array) -> Array:
    """Weigh the change of the Lyapunov equation by its adjoint solution, so that no variances are subtracted."""
    (matrix, noise), table = _get_state_matrices(model), np.full(is_requested.shape, np.nan)
    columns = [model.get_indices_with_lags([name]) for name in model.variables]
    for target in np.flatnonzero(is_requested.any(axis=1)):
        if (
            adjoint := solve_lyapunov(matrix.T, np.diag(np.arange(len(matrix)) == target) * 1.0, model.continuous)
        ) is None:
            continue
        for source in np.flatnonzero(is_requested[target]):
            cut = matrix.copy()
            cut[target, columns[source]] = 0
            if not (coupling := matrix[target] - cut[target]).any():
                table[target, source] = 0
            elif (reference := solve_lyapunov(cut, noise, model.continuous)) is not None and reference.diagonal().all():
                product, weights = reference @ coupling, adjoint[target]
                change = 2 * weights @ product if model.continuous else weights @ (matrix + cut) @ product
                table[target, source] = change / reference[target, target]
    return table


def _tabulate_granger_causality(model: LinearSystem, covariance: Array, is_requested: Array) -> Array:
    """Apply the filter without the source to the estimate of the filter with it, as `kalman` does."""
    (matrix, noise), scales = _get_state_matrices(model), np.sqrt(covariance.diagonal())
    matrix, noise = matrix / scales[:, None] * scales, noise / np.outer(scales, scales)
    table = np.full(is_requested.shape, np.nan)
    for target, source in np.argwhere(is_requested):
        with suppress(np.linalg.LinAlgError):
            pair, row = [target, source], matrix[target]
            product = solve_filter_riccati(matrix, noise, pair, model.continuous) @ matrix[pair].T
            columns = noise[:, pair] + (product if model.continuous else matrix @ product)
            innovations = columns @ np.linalg.solve(columns[pair], columns.T)
            signal = row @ solve_filter_riccati(matrix, innovations, [target], model.continuous) @ row
            if signal > _MIN_RELATIVE_SIGNAL * (row @ row):
                table[target, source] = signal / columns[target, 0]
    return table if model.continuous else np.log1p(table)


_PAIR_FORMULAS: dict[type[Quantifier], Callable[[LinearSystem, Array, Array], Array]] = {
    definitions.VarianceEffect: _tabulate_variance_effect,
    definitions.GrangerCausality: _tabulate_granger_causality,
}


class PairTables:
    """The tables of `model`, which share its stationary covariance."""

    def __init__(self, model: LinearSystem):
        self._model, self._predictions = model, dict[Horizon, list[_Prediction]]()

    def compute_table(self, template: Quantifier, block: tuple[Array, ...] = ()) -> tuple[Array, Array] | None:
        """Return the values and errors of `template`, at least at the index `block`, or None if it has no formula."""
        if not self._has_formula(template) or not self._covariances:
            return None
        try:
            with np.errstate(all="ignore"):
                values, perturbed, *replicates = self._evaluate_formula(template, block)
        except np.linalg.LinAlgError, Undefined:
            return None
        np.fill_diagonal(values, 0)
        errors = estimate_rounding_errors(values, perturbed)
        scales = np.maximum(abs(values), _MIN_RELATIVE_VALUE * np.fmax.reduce(abs(values), axis=1, keepdims=True))
        values = np.where(np.isfinite(scales + perturbed) & (errors <= _MAX_RELATIVE_ERROR * scales), values, np.nan)
        return values, errors + (compute_sampling_error(np.array(replicates) - values) if replicates else 0)

    def _evaluate_formula(self, template: Quantifier, block: tuple[Array, ...]) -> list[Array]:
        if type(template) in _FORMULAS:
            return list(map(_FORMULAS[type(template)], self._get_predictions(template.horizon)))
        is_requested = np.zeros((len(self._model.variables),) * 2, dtype=bool)
        is_requested[block] = True
        np.fill_diagonal(is_requested, False)
        return [_PAIR_FORMULAS[type(template)](*pair, is_requested) for pair in self._covariances]

    def _has_formula(self, template: Quantifier) -> bool:
        model, horizon = self._model, template.horizon
        if type(template) in _PAIR_FORMULAS:  # `md.effects` fixes their horizons
            return not model.conservation
        is_first_order = len(model.state_names) == len(model.variables)
        return (
            type(template) in _FORMULAS
            and (is_first_order or isinstance(template, definitions.TransferEntropy))
            and getattr(template, "history", 1) == 1
            and template.initial is None
            and (horizon == RATE or (not isinstance(horizon, str | tuple) and 0 < horizon < np.inf))
        )

    def _get_predictions(self, horizon: Horizon) -> list[_Prediction]:
        if horizon not in self._predictions:
            self._predictions = {horizon: [_Prediction(*pair, horizon) for pair in self._covariances]}
        return self._predictions[horizon]

    @cached_property
    def _covariances(self) -> list[tuple[LinearSystem, Array]]:
        """The model, its perturbation and its replicates, each with its covariance; none unless all are regular."""
        pairs = []
        for model in (self._model, self._model.perturbed_model, *self._model.replicates):
            covariance = solve_lyapunov(*_get_state_matrices(model), model.continuous)
            if covariance is None or not covariance.diagonal().all():
                return []
            pairs.append((model, covariance))
        return pairs

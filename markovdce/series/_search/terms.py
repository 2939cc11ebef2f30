"""The candidate terms of a regression on the past, and their inner products with a vector."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..._utils import memory
from ..._utils.arrays import Array, iter_batches
from .._data.time_series import Column, standardize_values
from .._estimators.lagged_regression import is_persistent
from .._significance.covariates import Covariates

LINEAR, QUADRATIC, SMOOTH, DETAILED = 1, 2, 6, 16  # the sizes of nested sets of basis functions


class Factor(NamedTuple):
    """The variable with index `variable`, `lag` steps before the predicted value."""

    variable: int
    lag: int


class Term(NamedTuple):
    """The first `size` basis functions of one factor, or the product of two factors."""

    factors: tuple[Factor, ...]
    size: int = LINEAR

    def involves(self, variable: int) -> bool:
        return any(factor.variable == variable for factor in self.factors)


def compute_ranks(values: Array) -> Array:
    """Return the mid-ranks of `values`, in (0, 1)."""
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    return ((np.cumsum(counts) - counts / 2) / len(values))[codes]


class BasisFunctions:
    """The basis functions of each variable: its value, its square, and cosines of its rank. Missing values give 0."""

    def __init__(self, columns: Sequence[Column]):
        row_count = len(columns[0].values)
        size = 8 * 4 * SMOOTH * len(columns) * row_count
        memory.require_bytes(size, f"A search over delays in {row_count:,} rows", "Set `lag`, or use fewer rows.")
        self.columns, self.values = columns, np.zeros((len(columns), SMOOTH, row_count))
        self._angles = np.zeros((len(columns), row_count))
        for column, functions, angles in zip(columns, self.values, self._angles, strict=True):
            observed = slice(None) if column.missing is None else ~column.missing
            values = standardize_values(column.observed_values)
            angles[observed] = np.pi * compute_ranks(values)
            cosines = np.cos(np.arange(1, SMOOTH - 1)[:, None] * angles[observed])
            functions[:, observed] = np.vstack([values, values**2 - 1, cosines])

    def get_values(self, factors: Sequence[Factor], rows: Array) -> Array:
        """Return the standardized value of each of `factors` for the predicted `rows`."""
        return np.array([self.values[variable, 0].take(rows - lag) for variable, lag in factors])

    def evaluate(self, term: Term, rows: Array) -> Array:
        """Return the regressors of `term` for the predicted `rows`."""
        (variable, lag), *other_factors = term.factors
        regressors = self.values[variable, : term.size].take(rows - lag, axis=1)
        if term.size > SMOOTH:
            cosines = np.cos(np.arange(SMOOTH - 1, term.size - 1)[:, None] * self._angles[variable, rows - lag])
            return np.vstack([regressors, cosines])
        for variable, lag in other_factors:
            regressors *= self.values[variable, 0, rows - lag]
        return regressors


class Design:
    """All terms up to `max_lag` at the predicted `rows`, with the `covariates` projected out."""

    def __init__(self, functions: BasisFunctions, covariates: Covariates, rows: Array, max_lag: int):
        self.functions, self.rows, self.max_lag = functions, rows, max_lag
        self.projector = covariates.create_projector(rows)
        self.variable_count, self.dof = len(functions.values), len(rows) - self.projector.rank

    def evaluate(self, term: Term) -> Array:
        return self.projector.remove_from(self.functions.evaluate(term, self.rows))

    @cached_property
    def persistent_variables(self) -> set[int]:
        """The variables that are nearly integrated."""
        variables = range(self.variable_count)
        return {variable for variable in variables if is_persistent(self.evaluate(Term((Factor(variable, 1),)))[0])}

    @cached_property
    def gram_blocks(self) -> Array:
        """The Gram matrix of each factor's basis functions, indexed by (function, function, variable, lag − 1)."""
        blocks = np.empty((SMOOTH, SMOOTH, self.variable_count, self.max_lag))
        for variable, lag in np.ndindex(blocks.shape[2:]):
            regressors = self.evaluate(Term((Factor(variable, lag + 1),), SMOOTH))
            blocks[:, :, variable, lag] = regressors @ regressors.T
        return blocks

    def correlate(self, vectors: Array, functions: Array) -> Array:
        """Return the inner products of `vectors` with each of `functions` at each lag, as (vector, function, lag − 1).

        The lagged design matrix is never formed: the vectors are shifted instead.
        """
        row_count = functions.shape[1]
        padded = np.zeros((len(vectors), row_count + self.max_lag))
        padded[:, self.rows] = vectors
        shifted = sliding_window_view(padded[:, 1:], row_count, axis=1)
        products = np.zeros((len(vectors) * self.max_lag, len(functions)))
        for batch in iter_batches(row_count, len(products)):
            products += shifted[:, :, batch].reshape(len(products), -1) @ functions[:, batch].T
        return products.reshape(len(vectors), self.max_lag, -1).mT

"""The sparse symbolic Jacobian of a compiled function."""

import threading
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from ..._symbolic.codegen import CompiledFunction
from ..._symbolic.differentiation import compute_gradients
from ..._symbolic.expressions import TIME, Expression
from ..._symbolic.native.callback import create_total_callback
from ..._utils.arrays import Array


class Jacobian:
    """The derivatives of `formulas` with respect to `variables`. The nonzero ones are at `rows` and `columns`.

    With `includes_time`, a last column has the derivatives with respect to time.
    """

    def __init__(self, formulas: Sequence[Expression], variables: Sequence[str], includes_time: bool = False) -> None:
        indices = {name: index for index, name in enumerate([*variables, *[TIME] * includes_time])}
        gradients = enumerate(compute_gradients(formulas, indices))
        entries = {(row, indices[x]): entry for row, gradient in gradients for x, entry in gradient.items()}
        self.rows, self.columns = np.array(list(entries), dtype=int).reshape(-1, 2).T
        self.function = CompiledFunction(list(entries.values()), [*variables, TIME])
        self.shape, self._thread_state = (len(formulas), len(indices)), threading.local()

    def evaluate_entries(self, state: Array, t: float) -> Array:
        """Return the entries at one point, which may be NaN or infinite. The next call may overwrite them."""
        if not hasattr(self._thread_state, "callback"):
            self._thread_state.callback = create_total_callback(self.function)
        return self._thread_state.callback(state, t)

    def evaluate_finite_entries(self, state: Array, t: float) -> Array:
        """Return the entries at one point, with 0 for those that are NaN or infinite."""
        entries = self.evaluate_entries(state, t)
        return np.where(np.isfinite(entries), entries, 0.0)

    def evaluate_matrix(self, state: Array, t: float = 0.0) -> Array:
        """Return the dense matrix at one point. An entry may be NaN or infinite."""
        matrix = np.zeros(self.shape)
        matrix[self.rows, self.columns] = self.evaluate_entries(state, t)
        return matrix


@lru_cache(maxsize=4)
def get_jacobian(function: CompiledFunction, row_count: int) -> Jacobian:
    """Return the Jacobian of the first `row_count` roots of `function`, whose last input is time."""
    return Jacobian(function.roots[:row_count], function.inputs[:-1])

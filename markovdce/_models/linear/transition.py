"""The exact transition of a linear system over any time, by repeated doubling."""

import math
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.linalg import matrix_balance

from ..._utils.arrays import Array
from ..._utils.errors import Undefined
from .gaussian import Gaussian, compress_factors, compute_row_norms


class Transition(NamedTuple):
    """z ↦ `matrix @ z + shift + rows @ ε`."""

    matrix: Array
    shift: Array
    rows: Array

    def push_forward(self, gaussian: Gaussian) -> Gaussian:
        """Return the image of `gaussian`. Its leading columns are those of `gaussian`, so the two are joint."""
        return Gaussian(self.matrix @ gaussian.mean + self.shift, np.hstack([self.matrix @ gaussian.rows, self.rows]))

    def compose_with(self, later: Transition) -> Transition:
        rows = compress_factors(later.rows, later.matrix @ self.rows)
        return Transition(later.matrix @ self.matrix, later.matrix @ self.shift + later.shift, rows)

    def select_rows(self, index: list[int]) -> Transition:
        return Transition(self.matrix[index], self.shift[index], self.rows[index])


class StateEquation(NamedTuple):
    """The equation dz = (`matrix` z + `shift`) dt + `rows` dW if `continuous`, and otherwise one step of a map."""

    matrix: Array
    shift: Array
    rows: Array
    continuous: bool

    @property
    def drift_norm(self) -> float:
        """The norm of the balanced matrix: a bound on the fastest rate, independent of the variables' units."""
        return float(abs(matrix_balance(self.matrix, permute=False)[0]).sum(axis=1).max()) or 1.0

    def find_unstable_eigenvalue(self) -> complex | None:
        """Return an eigenvalue whose mode does not decay, or None."""
        values = np.linalg.eigvals(self.matrix)
        growth = values.real / (abs(values).max() or 1) if self.continuous else abs(values) - 1
        return complex(values[growth.argmax()]) if growth.max() > -2e-15 * len(values) else None

    def compute_transition(self, time: float) -> Transition:
        """Return the transition over `time`, which may be inf if the system is stable."""
        size = len(self.matrix)
        result = Transition(np.eye(size), np.zeros(size), np.zeros((size, 0)))
        with np.errstate(over="ignore", invalid="ignore"):
            if time == math.inf:
                result = self._compute_stationary_transition()
            elif time and self.continuous:
                halvings = max(0, math.ceil(math.log2(2 * self.drift_norm) + math.log2(time)))
                doublings = self._iter_doublings(math.ldexp(time, -halvings))
                result = next(step for count, step in enumerate(doublings) if count == halvings)
            elif time:
                for bit, step in zip(bin(int(time))[:1:-1], self._iter_doublings(1), strict=False):
                    result = result.compose_with(step) if bit == "1" else result
        if not all((abs(part) < 1e150).all() for part in result):
            raise Undefined(f"The state overflows floating point within the horizon {time:g}. Reduce `horizon`.")
        return result

    def _compute_stationary_transition(self) -> Transition:
        previous = np.full(len(self.matrix), -1.0)
        for _, step in zip(range(1100), self._iter_doublings(0.5 / self.drift_norm), strict=False):
            norms = compute_row_norms(step.rows) + abs(step.shift)
            if (abs(norms - previous) <= 1e-14 * norms).all() and abs(step.matrix).max() < 1e-20:
                return step._replace(matrix=np.zeros_like(step.matrix))
            previous = norms
        raise Undefined("The stationary distribution did not converge: the system is nearly unstable.")

    def _iter_doublings(self, initial_step: float) -> Iterator[Transition]:
        """Yield the transitions over 1, 2, 4, ... times `initial_step`, or over as many discrete steps."""
        if self.continuous:
            step, offset = self._compute_initial_step(initial_step)
        else:
            step, offset = Transition(*self[:3]), np.diag(self.matrix) - 1
        while True:
            yield step
            # Track the diagonal's offset from 1 separately, so that a slow decay is not lost to rounding.
            off_diagonal = step.matrix - np.diag(np.diag(step.matrix))
            offset, step = offset * (2 + offset) + (off_diagonal * off_diagonal.T).sum(axis=1), step.compose_with(step)
            diagonal, is_slow = np.diag(step.matrix), abs(offset) < 0.5
            offset = np.where(is_slow, offset, diagonal - 1)
            np.fill_diagonal(step.matrix, np.where(is_slow, 1 + offset, diagonal))

    def _compute_initial_step(self, time: float) -> tuple[Transition, Array]:
        """Sum the Taylor series, which is accurate componentwise for `time` <= 0.5 / `drift_norm`."""
        size = len(self.matrix)
        nodes, weights = _compute_legendre_rule(10 + min(size, 10))
        term, change, shift = np.eye(size), np.zeros((size, size)), np.zeros(size)
        noise_terms = []
        for order in range(1, 18 + min(size, 20)):
            noise_terms.append(term @ self.rows)
            shift += term @ self.shift * (time / order)
            term = term @ self.matrix * (time / order)
            change += term
        powers = nodes[:, None] ** np.arange(len(noise_terms)) * np.sqrt(weights * time)[:, None]
        rows = compress_factors(*np.tensordot(powers, noise_terms, 1))
        return Transition(np.eye(size) + change, shift, rows), np.diag(change)


def compute_mode_timescales(matrix: Array, continuous: bool, conserved_count: int) -> Array:
    """Return the relaxation times of `matrix`, descending, without its `conserved_count` constant modes."""
    values = np.linalg.eigvals(matrix)
    values = values[np.argsort(abs(values - (not continuous)))[conserved_count:]]
    with np.errstate(divide="ignore"):
        rates = -values.real if continuous else -np.log(abs(values))
        return np.sort(1 / np.maximum(rates, 0))[::-1]


@cache
def _compute_legendre_rule(count: int) -> tuple[Array, Array]:
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return (nodes + 1) / 2, weights / 2

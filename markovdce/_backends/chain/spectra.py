"""Power spectra of a stationary chain, from the resolvent ⟨f, (s − Q)⁻¹ f⟩, where Q is the generator or P − I.

The resolvent is projected on one rational Krylov basis for all frequencies. The basis is first extended by products
with Q, which suffices for a rapidly mixing chain, and then by sparse solves at the frequency with the largest error
bound. Q is never converted to a dense array.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from ..._chain import MarkovChain
from ..._chain.operators.base import Operator
from ..._core.state_space import Name
from ..._linalg.sparse_lu import factorize_dominant_lu
from ..._utils import memory
from ..._utils.arrays import Array, get_entry_rows, sum_rows
from ..._utils.errors import NotConverged, Undefined
from ..._utils.progress import open_progress_bar

_MAX_FAST_SEPARATOR_SIZE = 1200  # a factorization then takes about a second
_BASIS_COST = 20  # for each state and pair of basis functions, in multiplications of a factorization
_MAX_PRODUCT_COUNT = 600
_SOLVES_PER_FACTORIZATION = 6


class _ResolventBasis:
    """Functions of the state, stored as rows, orthonormal under the stationary distribution. Row 0 is constant."""

    def __init__(self, probabilities: Array, apply_generator: Callable[[Array], Array]):
        self.probabilities, self.apply_generator, self.size = probabilities, apply_generator, 1
        self._rows = np.array([[probabilities > 0], [0 * probabilities]], dtype=float)  # functions, and images under Q

    @property
    def images(self) -> Array:
        return self._rows[1, 1 : self.size]

    @property
    def functions(self) -> Array:
        return self._rows[0, 1 : self.size]

    def add_function(self, function: Array) -> Array:
        """Add a real or complex function. Return its component orthogonal to the old basis, with norm 1 or 0."""
        function, rows = function * (self.probabilities > 0), self._rows[0, : self.size]
        original_norm = np.sqrt(self.probabilities @ abs(function) ** 2)
        parts = np.array([function.real, function.imag] if np.iscomplexobj(function) else [function])
        for _ in range(2):
            parts -= (parts * self.probabilities) @ rows.T @ rows
        if not (norm := np.sqrt((parts**2 @ self.probabilities).sum())) > 1e-14 * original_norm:
            return 0 * function
        if len(parts) == 2:
            for part in parts:
                self.add_function(part)
            return (parts[0] + 1j * parts[1]) / norm
        if self.size == self._rows.shape[1]:
            memory.require_bytes(64 * self.size * len(function), "The spectrum", "Use a smaller chain.")
            self._rows = np.concatenate([self._rows, np.empty_like(self._rows)], axis=1)
        normalized = parts[0] / norm
        self._rows[:, self.size], self.size = (normalized, self.apply_generator(normalized)), self.size + 1
        return normalized

    def evaluate_resolvent(self, signals: Array, shifts: Array) -> tuple[Array, Array, Array]:
        """Return the projected resolvent at each of `shifts`, its error bound, and its sensitivity to errors in Q."""
        weighted = self.functions * self.probabilities
        projected, rhs = weighted @ self.images.T, weighted @ signals.T
        residual = self.images - projected.T @ self.functions
        residual -= (residual @ self.probabilities)[:, None]  # a constant does not contribute to the spectrum
        residual *= np.sqrt(self.probabilities)
        upper, unitary = linalg.schur(projected, output="complex")
        residual_factor, rhs = np.linalg.qr(residual.T, mode="r") @ unitary, unitary.conj().T @ rhs
        values, bounds, sensitivities = [], [], []
        for shift in shifts:
            shifted = shift * np.eye(len(upper)) - upper
            solution, dual = (linalg.solve_triangular(shifted, rhs, trans, check_finite=False) for trans in "NC")
            values.append(rhs.conj().T @ solution)
            bounds.append(np.linalg.norm(residual_factor @ solution) * np.linalg.norm(dual))
            sensitivities.append(np.linalg.norm(solution) * np.linalg.norm(dual))
        return np.array(values), np.array(bounds), np.array(sensitivities)


def _estimate_separator_size(matrix: sparse.csr_array) -> float:
    """Estimate the size of a vertex separator of the transition graph, from the bandwidth of `matrix`."""
    ordering = np.argsort(reverse_cuthill_mckee(matrix))
    return float(np.quantile(abs(ordering[get_entry_rows(matrix)] - ordering[matrix.indices]), 0.9))


def _factorize_shifted_generator(
    generator: sparse.csr_array, shift: complex, separator_size: float
) -> Callable[[Array], Array]:
    size = generator.shape[0]
    return factorize_dominant_lu(
        shift * sparse.eye_array(size) - generator,
        24 * min(size * separator_size, 4 * separator_size**2 + 8 * size * math.log2(size)),
        f"The spectrum of a slowly mixing chain of {size:,} states",
        "Use a smaller chain, or higher frequencies.",
    ).solve


def _standardize_target(chain: MarkovChain, probabilities: Array, target: list[Name]) -> tuple[Array, Array]:
    """Return the standardized value of each target variable in each state, and the standard deviations."""
    space = chain.space
    signals = np.array(
        [space.broadcast_to_states(space.get_subspace([name]).get_coordinates()[:, 0], [name]) for name in target]
    )
    signals = signals - signals[:, [probabilities.argmax()]]  # so that a constant is exactly 0
    signals -= (signals @ probabilities)[:, None]
    scale = np.sqrt(signals**2 @ probabilities)
    return signals / np.where(scale > 0, scale, 1)[:, None], scale


def _build_generator(operator: Operator) -> sparse.csr_array:
    return (operator.rates - sparse.diags_array(sum_rows(operator.rates))).tocsr()


def _compute_cross_spectra(
    chain: MarkovChain, probabilities: Array, target: list[Name], frequencies: Array, tolerance: float
) -> Array:
    """Return the target's cross-spectral matrix at each frequency, under the stationary `probabilities`."""
    operator, (signals, scale) = chain.operator.materialize(), _standardize_target(chain, probabilities, target)
    generator = _build_generator(operator) if operator.is_explicit else None
    rate_scale = 1.0 if generator is None else np.sqrt(probabilities @ generator.diagonal() ** 2)
    basis = _ResolventBasis(
        probabilities, generator.dot if generator is not None else lambda f: operator.pull_back(f) - f
    )
    for signal in signals:
        basis.add_function(signal)
    if basis.size == 1:
        return np.zeros((len(frequencies), len(target), len(target)))
    shifts = (1j * frequencies if chain.continuous else np.expm1(1j * frequencies)) + 1e-17 * rate_scale
    separator_size = math.inf if generator is None else _estimate_separator_size(generator)
    product_count, expanded_count, solved, previous_values = 24, 0, np.zeros(len(shifts), dtype=bool), None
    with open_progress_bar("Spectrum", None) as update_progress:
        while True:
            while expanded_count < min(product_count, basis.size - 1):
                basis.add_function(basis.images[expanded_count])
                expanded_count += 1
            values, bounds, sensitivities = basis.evaluate_resolvent(signals, shifts)
            if not chain.continuous:
                values = values * np.exp(1j * frequencies)[:, None, None] - (signals * probabilities) @ signals.T / 2
            matrices = values + values.conj().swapaxes(1, 2)
            magnitude = np.maximum(
                np.einsum("wii->w", matrices).real,
                1e-6 * (abs(values).max(axis=(1, 2)) + (not chain.continuous)),
            )
            rounding_error = 2e-16 * rate_scale * sensitivities
            allowed_error = 1e-6 * tolerance * magnitude + 50 * rounding_error
            excess = bounds / allowed_error * ~solved
            # The bounds are pessimistic, so also stop if a solve at the largest bound left all values unchanged.
            is_converged = solved.sum() > 1 and (abs(values - previous_values).max(axis=(1, 2)) <= allowed_error).all()
            if is_converged or excess.max() <= 1 or expanded_count == basis.size - 1:
                break
            update_progress()
            previous_values = values
            is_cheaper = _BASIS_COST * operator.size * product_count**2 < separator_size**3
            if (is_cheaper or separator_size > _MAX_FAST_SEPARATOR_SIZE) and product_count < _MAX_PRODUCT_COUNT:
                product_count += product_count // 2
            else:
                if generator is None:
                    separator_size = _estimate_separator_size(generator := _build_generator(operator))
                worst_index = int(excess.argmax())
                solved[worst_index], shift = True, shifts[worst_index] + 1e-12 * rate_scale
                solve = _factorize_shifted_generator(generator, shift, separator_size)
                for signal in signals:
                    for _ in range(_SOLVES_PER_FACTORIZATION):
                        signal = basis.add_function(solve(signal + 0j))
    if (is_inaccurate := rounding_error > tolerance * magnitude).any():
        raise NotConverged(
            f"The rounding error of the spectrum at frequency {frequencies[is_inaccurate][0]:.6g} exceeds "
            f"tolerance={tolerance:g}: the chain is periodic at that frequency, or has a mode that takes over 1e11 "
            "jumps to decay. Change `frequencies`, or increase `tolerance`."
        )
    return matrices * np.outer(scale, scale) / (2 * math.pi)


def compute_spectral_density(
    chain: MarkovChain, probabilities: Array, target: list[Name], frequencies: Array, tolerance: float
) -> Array:
    """Return the target's spectrum or, for several variables, the determinant of their cross-spectral matrix."""
    return np.maximum(
        np.linalg.det(_compute_cross_spectra(chain, probabilities, target, frequencies, tolerance)).real, 0
    )


def compute_relative_change(spectrum: Array, reference: Array, frequencies: Array) -> Array:
    """Return `spectrum / reference - 1`. Raise Undefined at a frequency where both are 0."""
    if (is_zero := (reference == 0) & (spectrum == 0)).any():
        raise Undefined(
            f"The target's spectrum is 0 at frequency {frequencies[is_zero][0]:.6g}, with and without the source, so "
            "its relative change is undefined. Compare md.spectrum of the two systems."
        )
    with np.errstate(divide="ignore"):
        return spectrum / reference - 1

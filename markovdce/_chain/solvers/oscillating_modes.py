"""The search for slowly decaying modes at every frequency.

The slowest modes of an irreversible chain need not have the eigenvalues nearest to the stationary one: they can lie
anywhere along the unit circle or, in continuous time, the imaginary axis. Shift-and-invert Arnoldi iteration finds all
eigenvalues in a disk, and such disks are placed along that boundary until they cover every slower eigenvalue.

Eigenvalues are those of Q, or of P − I in discrete time.
"""

import math
from collections import deque
from collections.abc import Callable

import numpy as np
from scipy import sparse

from ..._linalg.arnoldi import iter_arnoldi_bases
from ..._linalg.sparse_lu import factorize_dominant_lu
from ..._utils import memory
from ..._utils.arrays import Array, Sparse
from ..._utils.progress import open_progress_bar
from .frequency_bounds import FrequencyBounds

_MIN_RELATIVE_FREQUENCY = 1e-10  # at a smaller ratio to the exit rates, rounding error dominates the shift
_RITZ_TOLERANCE = 1e-10
_MAX_SHIFT_COUNT = 2000
_HINT = "Use a smaller chain."


def convert_to_decay_rates(values: Array, continuous: bool) -> Array:
    """Convert eigenvalues of Q, or of P − I in discrete time, to decay rates."""
    if continuous:
        return -values.real
    with np.errstate(divide="ignore", invalid="ignore"):
        modulus = np.where(abs(1 + values) < 1e-14, 0, abs(1 + values))
        return abs(np.where(abs(values) < 0.5, np.log1p(2 * values.real + abs(values) ** 2) / 2, np.log(modulus)))


class SlowModeSearch:
    """The `k` smallest decay rates of a strongly connected `generator`, whose `period` is 1 if it is aperiodic.

    `nearest` are the nonzero eigenvalues nearest to 0, and `factor_bytes` estimates the size of one LU factorization.
    """

    def __init__(self, generator: Sparse, nearest: Array, k: int, period: int, continuous: bool, factor_bytes: float):
        self._generator, self._k, self._period, self._continuous = generator, k, period, continuous
        self._factor_bytes, self._scale = factor_bytes, float(-generator.diagonal().min())
        self._known_radius = float(abs(nearest).max())
        self._rng = np.random.default_rng(0)
        self.decay_rates = np.full(k, np.inf)
        self._add_modes(nearest if nearest.imag.sum() >= 0 else nearest.conj())  # the last pair may be incomplete

    def search_all_frequencies(self, bounds: FrequencyBounds | None) -> bool:
        """Add the modes at every frequency to `decay_rates`. Return False if some eigenvalues cannot be resolved."""
        lowest = max(self._get_half_width(self._known_radius), _MIN_RELATIVE_FREQUENCY * self._scale)
        intervals = deque([(lowest, math.inf)])
        if bounds and 0 < self._get_depth() < math.inf and lowest < (highest := self._get_max_frequency() * (1 + 1e-9)):
            restricted = bounds.restrict_interval(lowest, highest, self._get_depth())
            intervals = deque(interval for interval in restricted if interval[0] < interval[1])
        with open_progress_bar("Timescales") as update_progress:
            for _ in range(_MAX_SHIFT_COUNT):
                max_frequency = self._get_max_frequency() * (1 + 1e-9)
                intervals = deque((low, min(high, max_frequency)) for low, high in intervals if low < max_frequency)
                if not intervals:
                    return True
                low, high = intervals.popleft()
                frequency = low + 0.4871 * (high - low)  # the exact middle is often an eigenvalue of a symmetric model
                if not (half_width := self._search_disk(frequency, low, high)):
                    return False
                remainders = (low, frequency - half_width), (frequency + half_width, high)
                intervals.extend(interval for interval in remainders if interval[0] < interval[1])
                update_progress()
        return False

    def _get_frequencies(self, values: Array) -> Array:
        return values.imag if self._continuous else np.angle(1 + values)

    def _add_modes(self, values: Array) -> None:
        """Record `values` with their images under conjugation and under the rotations of a periodic chain."""
        frequencies, edge = self._get_frequencies(values), math.inf if self._continuous else math.pi / self._period
        is_real = abs(frequencies) <= 1e-8 * abs(values)
        is_at_edge = abs((frequencies if self._period > 1 else abs(frequencies)) - edge) <= 1e-10
        counts = np.where(is_real | is_at_edge, 1, 2 * ((frequencies > 0) & (frequencies < edge)))
        decay_rates = np.repeat(convert_to_decay_rates(values, self._continuous), counts * min(self._period, self._k))
        self.decay_rates = np.sort(np.append(self.decay_rates, decay_rates))[: self._k]

    def _get_depth(self) -> float:
        """Return the distance from the boundary within which an eigenvalue is among the `k` slowest so far."""
        return float(self.decay_rates[-1] if self._continuous else -np.expm1(-self.decay_rates[-1]))

    def _get_max_frequency(self) -> float:
        """Return the largest frequency within that depth in Gershgorin's disk, |z + scale| <= scale."""
        scale, depth = self._scale, min(self._get_depth(), self._scale)
        if self._continuous:
            return math.sqrt(depth * (2 * scale - depth))
        if depth >= 2 * (1 - scale) or depth == scale:
            return math.pi / self._period
        return 2 * math.asin(min(math.sqrt(depth * scale / (2 * (1 - scale) * (1 - depth))), 1))

    def _get_half_width(self, radius: float) -> float:
        """Return the frequency range, to each side, in which a disk centered on the boundary reaches that depth."""
        chord = math.sqrt(max(radius**2 - self._get_depth() ** 2, 0))
        return chord if self._continuous else 2 * math.asin(min(chord / 2, 1))

    def _search_disk(self, frequency: float, low: float, high: float) -> float:
        """Record the modes around `frequency` that lie between `low` and `high`. Return the half-width covered."""
        size, basis_size = self._generator.shape[0], 2 * self._k + 36
        shift = 1j * frequency if self._continuous else np.expm1(1j * frequency)
        task = f"The search for slow oscillations among {size:,} states"
        shifted = self._generator - shift * sparse.eye_array(size)
        solve = factorize_dominant_lu(shifted, self._factor_bytes, task, _HINT).solve
        memory.require_bytes(64 * size * basis_size, task, _HINT)
        subspace, values, radius = np.zeros((0, size), complex), np.zeros(0, complex), 0.0
        for _ in range(self._k + 2):  # one pass finds one copy of a repeated eigenvalue
            inverses, vectors, unresolved = self._find_ritz_pairs(solve, subspace, basis_size)
            new_values, radius = shift + 1 / inverses, max(radius, 0.9 / max(unresolved, 1e-150))
            values = np.append(values, new_values)
            is_slow = convert_to_decay_rates(new_values, self._continuous) < self.decay_rates[-1]
            is_relevant = is_slow & self._select_new_values(new_values, low, high)
            if not len(inverses) or (radius > 1.2 * self._get_depth() and not is_relevant.any()):
                break
            subspace = np.linalg.qr(np.vstack([subspace, vectors]).T)[0].T
        half_width = self._get_half_width(radius)
        low, high = max(low, frequency - half_width), min(high, frequency + half_width)
        self._add_modes(values[self._select_new_values(values, low, high)])
        return half_width

    def _select_new_values(self, values: Array, low: float, high: float) -> Array:
        frequencies = abs(self._get_frequencies(values))
        return (low < frequencies) & (frequencies <= high) & (abs(values) > self._known_radius * (1 + 1e-6))

    def _find_ritz_pairs(
        self, solve: Callable[[Array], Array], subspace: Array, basis_size: int
    ) -> tuple[Array, Array, float]:
        """Run Arnoldi iteration on `solve`, with the rows of `subspace` deflated.

        Return the converged eigenvalues, their vectors as rows, and the largest modulus among the other Ritz values.
        """

        def deflate(vector: Array) -> Array:
            return vector - (subspace @ vector.conj()).conj() @ subspace

        start = deflate(self._rng.standard_normal(subspace.shape[1:]).astype(complex))
        *_, (basis, hessenberg) = iter_arnoldi_bases(
            lambda vector: deflate(solve(vector)), start / np.linalg.norm(start), basis_size
        )
        values, vectors = np.linalg.eig(hessenberg[:-1])
        is_converged = abs(hessenberg[-1, -1] * vectors[-1]) <= _RITZ_TOLERANCE * abs(values)
        unresolved = float(abs(values[~is_converged]).max(initial=0))
        is_converged &= abs(values) > max(unresolved, 1e-12 * abs(values).max())
        return values[is_converged], vectors[:, is_converged].T @ basis[:-1], unresolved

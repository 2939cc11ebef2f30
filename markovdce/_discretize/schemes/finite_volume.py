"""Generators for an SDE, with transitions between neighbouring cells."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy import sparse

from ..._chain.operators.sparse import SparseGenerator
from ..._utils.arrays import Array, Sparse
from ..._utils.errors import Undefined
from ..grid.axes import Axis, transform_to_coordinates, transform_to_values
from ..grid.grid import Grid
from ..grid.singular_boundaries import QuadraticAxis, find_singular_boundaries
from .base import GridChain, Scheme

type StencilEntry = tuple[Array, Array]  # an offset in cells, and its rate from each state


def transform_coefficients(axes: Sequence[Axis], s: Array, drift: Array, noise: Array) -> tuple[Array, Array]:
    """Return the drift and half the noise covariance in the coordinates `s`, by Itô's formula."""
    if not any(axis.curve or isinstance(axis, QuadraticAxis) for axis in axes):
        return drift, noise / 2
    derivative, curvature = transform_to_values(axes, s, 1), transform_to_values(axes, s, 2)
    diffusion = noise / (2 * derivative * derivative[:, None])
    return (drift - np.einsum("ii...->i...", diffusion) * curvature) / derivative, diffusion


def assemble_rates(grid: Grid, stencil: Iterator[StencilEntry]) -> tuple[Sparse, Array]:
    """Return the rate matrix of `stencil` within the grid, and each state's total rate of leaving the grid."""
    columns, entries, leak_rates = [], [], np.zeros(grid.size)
    for offset, rate in stencil:
        states, is_outside = grid.find_states(list(grid.indices + offset[:, None]))
        leak_rates += rate * is_outside
        columns.append(np.maximum(states, 0))
        entries.append(rate * (~is_outside & (states != np.arange(grid.size))))
    indptr = np.arange(grid.size + 1, dtype=np.int32) * np.int32(len(columns))
    rates = sparse.csr_array((np.ravel(entries, "F"), np.ravel(columns, "F"), indptr), (grid.size, grid.size))
    rates.eliminate_zeros()
    rates.sum_duplicates()
    return rates, leak_rates


class DiffusionScheme(Scheme):
    """The base class of schemes for an SDE."""

    def evaluate_coefficients(self, s: Array) -> tuple[Array, Array]:
        x = transform_to_values(self.axes, s)
        drift, noise = self.model.compiled.evaluate_drift(x), self.model.compiled.evaluate_noise_covariance(x)
        return transform_coefficients(self.axes, s, drift, noise)

    def evaluate_cell_coefficients(self, grid: Grid, s: Array) -> tuple[Array, Array]:
        drift, diffusion = self.evaluate_coefficients(s)
        return drift / grid.widths[:, None], diffusion / np.outer(grid.widths, grid.widths)[:, :, None]

    @cached_property
    def typical_coefficients(self) -> tuple[Array, Array, Array]:
        """The root mean square drift, the mean diffusion matrix, and the drift's Jacobians as (d, d, n)."""
        s = transform_to_coordinates(self.axes, self.points)
        for row, axis in zip(s, self.axes, strict=True):
            if isinstance(axis, QuadraticAxis):  # the drift of the coordinate has a pole at each bound
                row[:] = np.clip(row, axis.low + row.std() / 2, axis.high - row.std() / 2)
        drift, diffusion = self.evaluate_coefficients(s)
        steps = np.diag(1e-4 * super().estimate_stationary_widths() + 1e-300)
        with np.errstate(all="ignore"):
            columns = [(self.evaluate_coefficients(s + step[:, None])[0] - drift) / step.sum() for step in steps]
        return np.sqrt((drift**2).mean(axis=1)), diffusion.mean(axis=2), np.nan_to_num(np.stack(columns, axis=1))

    def estimate_stationary_widths(self) -> Array:
        return np.minimum(super().estimate_stationary_widths(), self._well_widths)

    @cached_property
    def _well_widths(self) -> Array:
        """The standard deviation of each variable within one well, which that of the pooled sample overestimates."""
        _, diffusion, gradients = self.typical_coefficients
        with np.errstate(all="ignore"):
            widths = np.sqrt(np.diag(diffusion) / abs(np.einsum("iin->in", gradients)).mean(axis=1))
        widths = np.where(widths > 0, widths, np.inf)
        # Noise on the other variables widens the well: solve the Lyapunov equation where the drift is locally stable.
        scale = super().estimate_stationary_widths() + 1e-150
        jacobians = gradients[:, :, :: max(gradients.shape[2] // 48, 1)].transpose(2, 0, 1) * scale / scale[:, None]
        rates = np.linalg.eigvals(jacobians)
        stable = jacobians[rates.real.max(axis=1) < -1e-5 * abs(rates).max(axis=1)]
        if 2 * len(stable) < len(jacobians):
            return widths
        unit, noise = np.eye(len(widths))[None], -2 * diffusion / scale / scale[:, None]
        local = np.linalg.solve(np.kron(stable, unit) + np.kron(unit, stable), noise.ravel())
        precisions = np.einsum("nii->ni", np.linalg.pinv(local.reshape(stable.shape)))
        return np.maximum(widths, scale / np.sqrt(np.maximum(np.quantile(precisions, 0.75, axis=0), 1e-6)))

    @cached_property
    def relaxation_time(self) -> float:
        """An estimate of the slowest relaxation time of the drift."""
        rates = abs(np.linalg.eigvals(self.typical_coefficients[2][:, :, ::32].T).real)
        return float(1 / np.median(np.where(rates > 1e-7 * rates.max(), rates, np.inf).min(axis=1)))

    def estimate_kernel_widths(self, target: list[int], time: float) -> Array:
        """Estimate the length scale, in each variable, on which the distribution of `target` after `time` changes."""
        flow, covariance = self._propagate_linearization(time)
        with np.errstate(all="ignore"):
            sensitivity = np.maximum(abs(flow), np.eye(len(flow)))[target] / np.sqrt(np.diag(covariance))[target, None]
            widths = np.nan_to_num(1 / sensitivity.max(axis=0), nan=np.inf, posinf=np.inf)
        # An interpolated point mass has grid-scale oscillations, which only the variable's own noise damps.
        diffusion_lengths = 0.7 * np.sqrt(2 * np.diag(self.typical_coefficients[1]) * time)
        widths[target] = np.clip(diffusion_lengths, widths / 5, widths)[target]
        return widths

    def estimate_kernel_stds(self, target: list[int], time: float) -> Array:
        """Estimate each `target` variable's standard deviation after `time`, given the others and the initial state."""
        covariance = self._propagate_linearization(time)[1][np.ix_(target, target)]
        if not np.isfinite(covariance).all() or np.linalg.det(covariance) <= 0:
            return np.zeros(len(target))
        stationary_stds = transform_to_coordinates(self.axes, self.points)[target].std(axis=1)
        return np.minimum(np.diag(np.linalg.inv(covariance)) ** -0.5, stationary_stds)

    def _propagate_linearization(self, time: float) -> tuple[Array, Array]:
        """Return the propagator and the covariance after `time` of the linear SDE with the mean Jacobian and noise."""
        from scipy.linalg import expm

        _, diffusion, jacobians = self.typical_coefficients
        jacobian, d = jacobians.mean(axis=2), len(diffusion)
        squaring_count = int(np.ceil(np.log2(1 + abs(np.linalg.eigvals(jacobian)).max() * time)))
        block = expm(np.block([[-jacobian, 2 * diffusion], [0 * jacobian, jacobian.T]]) * time / 2**squaring_count)
        flow, covariance = block[d:, d:].T, block[d:, d:].T @ block[:d, d:]
        with np.errstate(all="ignore"):
            for _ in range(squaring_count):
                flow, covariance = flow @ flow, covariance + flow @ covariance @ flow.T
        return flow, covariance


class CentralFluxScheme(DiffusionScheme):
    """Second-order transitions to neighbouring cells that match the drift and the noise covariance.

    Where the drift would make a rate negative, artificial diffusion is added. It vanishes with the cell width.
    """

    name = "central differences"
    powers, order = (2, 4, 6), 6

    def compute_initial_widths(self) -> Array:
        speeds, diffusion, _ = self.typical_coefficients
        diagonal = np.diag(diffusion)
        peclet_widths = np.where(diagonal > 0, diagonal / (speeds + 1e-300), np.inf)
        widths = np.minimum(self.estimate_stationary_widths() / 2, peclet_widths)
        correlated = np.count_nonzero(diffusion, axis=1) > 1
        if correlated.any():  # diagonal transitions need cell widths proportional to the noise amplitudes
            amplitudes = np.sqrt(diagonal[correlated])
            widths[correlated] = amplitudes * (widths[correlated] / amplitudes).min()
        return widths

    def compute_max_cell_count(self, grid: Grid) -> float:
        return 1.5e6 if len(self.axes) < 3 else 2e5

    def build_chain(self, grid: Grid, threshold: float, level_index: int) -> GridChain:
        rates, leak_rates = assemble_rates(grid, self._iter_stencil(grid))
        return GridChain.from_grid(grid, SparseGenerator(rates), leak_rates)

    def _iter_stencil(self, grid: Grid) -> Iterator[StencilEntry]:
        drift, diffusion = self.evaluate_cell_coefficients(grid, grid.coordinates)
        units, axial = np.eye(len(drift), dtype=int), _compute_axial_diffusion(diffusion)
        if (is_negative := axial < -1e-9 * np.einsum("iin->in", diffusion)).any():
            raise Undefined(
                f"The noise of {self.axes[np.argwhere(is_negative)[0, 0]].name!r} is too strongly correlated with the "
                "others for transitions between neighbouring cells. Use md.discretize with `step`."
            )
        for i, j in combinations(range(len(drift)), 2):
            for sign in (1, -1):
                if (rate := np.maximum(sign * diffusion[i, j], 0)).any():
                    yield units[i] + sign * units[j], rate
                    yield -units[i] - sign * units[j], rate
        for i, unit in enumerate(units):
            if self._singular_boundaries[:, i].any() or isinstance(self.axes[i], QuadraticAxis):
                rates = self._match_moments(grid, i, np.maximum(axial[i], 0), diffusion[i, i] - axial[i])
                yield from zip((-unit, unit), rates, strict=True)
                continue
            for sign in (1, -1):
                yield sign * unit, self._compute_rate(grid, sign * unit, sign * drift[i], np.maximum(axial[i], 0))

    @cached_property
    def _singular_boundaries(self) -> Array:
        return find_singular_boundaries(self.model, self.points)

    def _match_moments(self, grid: Grid, k: int, axial: Array, diagonal: Array) -> Array:
        """Return the rates down and up axis `k` that match the drift and the variance of the value, not the coordinate.

        `axial` is the diffusion in cells, and `diagonal` is the rate of the diagonal transitions in each direction.
        """
        axis, s, width, signs = self.axes[k], grid.coordinates[k], grid.widths[k], np.array([[-1], [1]])
        neighbours = s + signs * width
        is_outside = (neighbours < axis.low) | (neighbours > axis.high)
        steps = abs(axis.to_values(np.clip(neighbours, axis.low, axis.high)) - grid.points[k]) * (1 + is_outside)
        drift = self.model.compiled.evaluate_drift(grid.points)[k] - diagonal * (signs * steps * ~is_outside).sum(
            axis=0
        )
        # Reflection would add drift at a singular boundary, where most of the probability can lie.
        is_interior = ~(is_outside & self._singular_boundaries[:, [k]]).any(axis=0)
        variance = 2 * axial * (axis.to_values(s, 1) * width) ** 2 * is_interior
        min_variance = abs(drift) * np.where(drift > 0, steps[1], steps[0])
        variance = np.maximum(variance, min_variance) + _compute_smoothing_term(variance, min_variance)
        return np.maximum(variance + signs * drift * steps[::-1], 0) / (steps * steps.sum(axis=0))

    def _compute_rate(self, grid: Grid, offset: Array, drift: Array, diffusion: Array) -> Array:
        half = abs(drift) / 2
        return (np.maximum(diffusion, half) + drift / 2) + _compute_smoothing_term(diffusion, half)


def _compute_smoothing_term(a: Array, b: Array) -> Array:
    """Return (a⁸ + b⁸)^⅛ − max(a, b), without cancellation."""
    larger = np.maximum(a, b)
    return larger * np.expm1(np.log1p((np.minimum(a, b) / (larger + 1e-300)) ** 8) / 8)


def _compute_axial_diffusion(diffusion: Array) -> Array:
    """Return the diffusion along each axis that remains after the diagonal transitions."""
    return 2 * np.einsum("iin->in", diffusion) - abs(diffusion).sum(axis=1)


class ScharfetterGummelScheme(CentralFluxScheme):
    """The rates of Scharfetter and Gummel (1969), which preserve the weights of wells separated by a high barrier."""

    name = "Scharfetter-Gummel"

    def _compute_rate(self, grid: Grid, offset: Array, drift: Array, diffusion: Array) -> Array:
        from scipy.special import exprel

        face_drift, face_diffusion = self.evaluate_cell_coefficients(
            grid, grid.coordinates + (offset * grid.widths / 2)[:, None]
        )
        k = int(np.flatnonzero(offset)[0])
        with np.errstate(all="ignore"):
            rate = diffusion / exprel(-offset[k] * face_drift[k] / _compute_axial_diffusion(face_diffusion)[k])
        return np.where((diffusion > 0) & np.isfinite(rate), rate, np.maximum(drift, 0))

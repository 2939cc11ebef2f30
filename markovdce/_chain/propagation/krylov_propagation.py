"""Propagation over long horizons, at a cost that is logarithmic in the horizon.

Direct steps damp the fast modes. The remainder lies in a small Krylov subspace, where it is propagated by squaring
the projected matrix. A Krylov step covers as many steps as its error bound allows; if it allows none, direct steps
continue. In continuous time, one step is the reciprocal of the uniformization rate.
"""

import math
from collections.abc import Callable
from itertools import batched

import numpy as np
from scipy import sparse

from ..._core.protocols import TransitionOperator
from ..._linalg.arnoldi import iter_arnoldi_bases
from ..._linalg.gth import GTHFactorization, append_sink_state, factorize_gth
from ..._utils import memory
from ..._utils.arrays import Array, Block, to_dense
from ..._utils.errors import NotConverged

KRYLOV_MIN_STEPS = 3000  # for fewer steps, direct propagation is faster
MAX_POLYNOMIAL_STEPS = 10**10  # without shift-and-invert, each step adds a rounding error
KRYLOV_TOLERANCE = 1e-12  # absolute, so small probabilities lose their relative accuracy
_SMOOTHING_STEPS = 64
_MAX_BASIS_SIZE = 120
_MAX_BATCH_ENTRIES = 2**18  # in the columns that share one Krylov subspace
_MAX_TIME_GROWTH = 128  # the maximum ratio of a shift-and-invert step to the elapsed time


def estimate_propagation_error(step_count: float) -> float:
    """Estimate the error that `step_count` steps add to a distribution."""
    if step_count <= KRYLOV_MIN_STEPS:
        return 1e-15 * math.sqrt(1 + step_count)
    return 4 * KRYLOV_TOLERANCE + 3e-16 * min(step_count, MAX_POLYNOMIAL_STEPS)


def exceeds_log_error_bound(weights: Array, probabilities: Array) -> bool:
    """Return whether the Krylov error can change Σ `weights` ln `probabilities` by over 1e-6. Zeros are exact."""
    errors = np.minimum(KRYLOV_TOLERANCE / np.maximum(probabilities, 1e-300), 700) * (probabilities > 0)
    return bool((weights * errors).sum() > 1e-6)


def propagate_krylov(operator: TransitionOperator, block: Block, step_count: float, forward: bool) -> Block:
    """Return `block` pushed `forward`, or pulled back, over `step_count` steps."""
    elapsed, direct_steps = 0, _SMOOTHING_STEPS
    propagator, mixing_test = _KrylovPropagator(operator, forward), _MixingTest(operator)
    while step_count - elapsed > 2 * direct_steps:
        previous, block, elapsed = block, operator.apply_steps(block, direct_steps, forward), elapsed + direct_steps
        is_at_limit = propagator.polynomial_step_count >= MAX_POLYNOMIAL_STEPS
        may_be_stationary = forward and (is_at_limit or _is_unchanged(previous, block))
        if mixing_test.has_mixed(elapsed) if may_be_stationary else not forward and _is_constant(block):
            return block
        if is_at_limit:
            raise NotConverged(
                f"The chain has not mixed after {MAX_POLYNOMIAL_STEPS:.0e} steps, and is too large to propagate "
                "further without loss of accuracy. Use a shorter horizon, or math.inf for the long run."
            )
        remaining = int(step_count - elapsed) - _SMOOTHING_STEPS  # final direct steps refine the small entries
        if remaining > KRYLOV_MIN_STEPS and elapsed > 4 * _SMOOTHING_STEPS and _should_densify(block, remaining):
            block, covered = propagator.take_krylov_step(to_dense(block), elapsed, remaining)
            elapsed += covered
            direct_steps = _SMOOTHING_STEPS if covered > direct_steps else 2 * direct_steps
        else:
            direct_steps = elapsed
    return operator.apply_steps(block, step_count - elapsed, forward)


def _should_densify(block: Block, step_count: int) -> bool:
    """Return whether a Krylov step justifies a dense `block`. With many closed classes, a block stays sparse."""
    if not sparse.issparse(block):
        return True
    entries = math.prod(block.shape)
    return step_count * block.nnz > KRYLOV_MIN_STEPS * entries and memory.can_allocate(64 * entries)


def _is_unchanged(previous: Block, after: Block) -> bool:
    return not sparse.issparse(previous) and np.allclose(previous, after, rtol=1e-11, atol=0)


def _is_constant(functions: Block) -> bool:
    """Return whether every column of `functions` is constant, and therefore invariant under pull-back."""
    if sparse.issparse(functions):
        return False
    columns = np.ascontiguousarray(functions.T)
    high, low = columns.max(axis=-1), columns.min(axis=-1)
    return bool(np.all(high - low <= 1e-13 * abs(high)))


class _MixingTest:
    """Detects mixing: a random function becomes constant. A distribution can also stop changing in a deep well."""

    def __init__(self, operator: TransitionOperator):
        self._operator, self._step_count = operator, 0
        self._function: Array | None = None

    def has_mixed(self, step_count: int) -> bool:
        if self._function is None:
            self._function = 1 + np.random.default_rng(0).random(self._operator.size)
        self._function = propagate_krylov(self._operator, self._function, step_count - self._step_count, False)
        self._step_count = step_count
        return _is_constant(self._function)


class _KrylovPropagator:
    """Krylov steps for one horizon: with (I − shift Q)⁻¹ if its factorization is within budget, else with Q."""

    def __init__(self, operator: TransitionOperator, forward: bool):
        self._operator, self._forward = operator, forward
        self._use_shift_invert = operator.is_explicit
        self.polynomial_step_count = 0  # the steps covered without shift-and-invert

    def take_krylov_step(self, block: Array, elapsed: int, remaining: int) -> tuple[Array, int]:
        """Propagate `block` over as many of the `remaining` steps as possible. Return it and that step count."""
        columns = block.reshape(len(block), -1)
        requested = min(remaining, _MAX_TIME_GROWTH * elapsed)
        shift = max(requested / 24, 1.0)
        product_count = min(remaining, 10**6) * columns.shape[1]
        factor = self._factorize_resolvent(shift, product_count) if self._use_shift_invert else None
        if factor is None:
            self._use_shift_invert, requested = False, min(remaining, MAX_POLYNOMIAL_STEPS - self.polynomial_step_count)
        batch_size = max(1, _MAX_BATCH_ENTRIES // len(block))
        batches: list[Array] = []
        for first in range(0, columns.shape[1], batch_size):
            batch = columns[:, first : first + batch_size]
            propagated, covered = self._propagate_in_subspace(batch, requested, factor, shift)
            if batches and covered < requested:  # earlier batches covered more steps
                return block, 0
            batches.append(propagated)
            requested = covered
        self.polynomial_step_count += 0 if factor else requested
        result = np.hstack(batches).reshape(block.shape)
        return (abs(result) if block.min() >= 0 else result), requested

    def _factorize_resolvent(self, shift: float, product_count: float) -> GTHFactorization | None:
        operator = self._operator
        absorbing = append_sink_state(operator.rates / operator.uniformization_rate, np.full(operator.size, 1 / shift))
        return factorize_gth(absorbing, operator.size, max_operations=operator.work * product_count, store_upper=True)

    def _propagate_in_subspace(
        self, block: Array, requested: int, factor: GTHFactorization | None, shift: float
    ) -> tuple[Array, int]:
        operator, block_norm = self._operator, float(np.linalg.norm(block))
        max_basis_size = min(_MAX_BASIS_SIZE, int(memory.get_available_bytes() / 16 / block.size))
        if not block_norm or not requested or max_basis_size < 8:
            return block, 0 if block_norm else requested

        def compute_norm(vector: Array) -> float:  # L1 or maximum norm, in which propagation is a contraction
            entries = abs(vector.reshape(block.shape))
            return float(entries.sum(axis=0).max() if self._forward else entries.max())

        apply = self._create_linear_map(block.shape, factor, shift)
        scale, result, covered = block_norm / compute_norm(block), block, 0
        bases = iter_arnoldi_bases(apply, block.ravel() / block_norm, max_basis_size)
        for basis, projected in (batch[-1] for batch in batched(bases, 10, strict=False)):  # every tenth, and the last
            hessenberg, residual = projected[:-1], projected[-1, -1] * basis[-1]
            if factor is None:
                generator = hessenberg
                bounds = [(_build_residual_rows(hessenberg, operator.continuous) * compute_norm(residual), 0.0)]
            else:
                inverse = np.linalg.pinv(hessenberg, rcond=0)
                generator = (np.eye(len(hessenberg)) - inverse) / shift
                apply_generator = self._create_linear_map(block.shape, None, shift)
                direct_bound = inverse[-1] * compute_norm(residual / shift - apply_generator(residual))
                # Summation by parts removes the factor Q, which amplifies rounding errors in a stiff chain.
                summed_bound = inverse[-1] * compute_norm(residual)
                # Rounding in the linear solves matters if a fast mode, such as a periodic one, does not decay.
                solve_error = 1e-17 / shift / scale * inverse @ inverse
                summed_rows = np.vstack([summed_bound / shift, 2 * summed_bound @ generator, solve_error])
                bounds = [(np.vstack([direct_bound, solve_error]), 0.0), (summed_rows, 2 * abs(summed_bound[0]))]
            for residual_rows, error in bounds:
                if covered < requested:
                    weights, reached = _integrate_projected(
                        generator, scale * residual_rows, scale * error, requested, operator.continuous
                    )
                    if reached > covered:
                        result, covered = (block_norm * weights @ basis[:-1]).reshape(block.shape), reached
            if covered == requested:
                break
        return result, covered

    def _create_linear_map(
        self, shape: tuple[int, ...], factor: GTHFactorization | None, shift: float
    ) -> Callable[[Array], Array]:
        """Return Q (or P − I) for one step, or (I − shift Q)⁻¹ given its `factor`, as a map on flattened blocks."""
        operator = self._operator

        def apply_generator(vector: Array) -> Array:
            block = vector.reshape(shape)
            propagated = operator.push_forward(block) if self._forward else operator.pull_back(block)
            return (propagated / operator.uniformization_rate if operator.continuous else propagated - block).ravel()

        def apply_resolvent(vector: Array) -> Array:
            assert factor is not None
            padded = np.vstack([vector.reshape(shape) / shift, np.zeros(shape[1])])
            solve = factor.solve_occupation_times if self._forward else factor.solve_expected_reward
            return solve(padded)[:-1].ravel()

        return apply_generator if factor is None else apply_resolvent


def _build_residual_rows(increment: Array, continuous: bool) -> Array:
    """Return rows that select the last entry of a projected vector.

    In discrete time that entry can vanish at the sampled steps only, so the rows average it over the next steps.
    """
    rows = [np.eye(len(increment))[-1]]
    with np.errstate(all="ignore"):
        while not continuous and len(rows) < len(increment):
            rows.append(rows[-1] + rows[-1] @ increment)
    return np.array(rows) / len(rows)


def _integrate_projected(
    generator: Array, residual_rows: Array, error: float, requested: int, continuous: bool
) -> tuple[Array, int]:
    """Propagate the first unit vector with `generator` for up to `requested` steps. Return it and the step count.

    Stop before the error bound reaches KRYLOV_TOLERANCE. The bound starts at `error` and grows by
    |`residual_rows` @ vector| per step, which is sampled four times per doubling of the time.
    """
    n = len(generator)
    if continuous:
        from scipy.linalg import expm

        with np.errstate(all="ignore"):
            generator = expm(np.block([[generator, generator], [np.zeros((n, 2 * n))]]))[:n, n:]
    increments = [generator]  # P^(2ᵏ) − I; adding the identity would round off the slow modes
    vector, time = np.eye(n)[0], 0
    rate = abs(residual_rows @ vector).sum()
    with np.errstate(all="ignore"):  # a spurious mode may overflow, which ends the loop
        while time < requested:
            exponent = max(min(time // 4, requested - time).bit_length() - 1, 0)
            if exponent == len(increments):
                increments.append(2 * increments[-1] + increments[-1] @ increments[-1])
            next_vector = vector + increments[exponent] @ vector
            previous, rate = rate, abs(residual_rows @ next_vector).sum()
            error += 2**exponent * np.maximum(previous, rate)
            if not error < KRYLOV_TOLERANCE:
                break
            vector, time = next_vector, time + 2**exponent
    return vector, time

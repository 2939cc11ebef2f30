"""The choice of a propagation method: single steps, repeated squaring, or Krylov approximation."""

import math

from ..._core.protocols import TransitionOperator
from ..._linalg.gth import MAX_DENSE_SIZE
from ..._utils.arrays import Array, Block, to_dense
from ..._utils.errors import NotConverged
from .krylov_propagation import KRYLOV_MIN_STEPS, KRYLOV_TOLERANCE, propagate_krylov
from .uniformization import compute_substep_matrix

_MAX_STEPPING_WORK = 3 * 10**10  # multiplications


def propagate_discrete(operator: TransitionOperator, block: Block, step_count: int, forward: bool) -> Block:
    """Apply the transition matrix, or its transpose if `forward`, `step_count` times to `block`."""
    if _is_squaring_faster(operator, block, step_count):
        return _apply_dense_power(to_dense(operator.to_matrix()), step_count, block, forward)
    propagate = propagate_krylov if operator.allow_krylov else _propagate_directly
    operator = operator.materialize()
    work = operator.work
    while step_count > KRYLOV_MIN_STEPS and (power := operator.compute_matrix_power(work, step_count)):
        block = operator.apply_steps(block, step_count % power[1], forward)
        operator, step_count = power[0], step_count // power[1]
    return propagate(operator, block, step_count, forward)


def propagate_continuous(operator: TransitionOperator, block: Block, duration: float, forward: bool) -> Block:
    """Apply exp(Q `duration`), or its transpose if `forward`, to `block`."""
    if not (step_count := operator.uniformization_rate * duration):
        return block
    if _is_squaring_faster(operator, block, step_count):
        squaring_count = math.ceil(math.log2(step_count))
        initial_step = compute_substep_matrix(
            operator.to_matrix(), operator.uniformization_rate, step_count, squaring_count
        )
        return _apply_dense_power(initial_step, 2**squaring_count, block, forward)
    if step_count <= KRYLOV_MIN_STEPS or not operator.allow_krylov:
        return _propagate_directly(operator, block, step_count, forward)
    return propagate_krylov(operator, block, step_count, forward)


def is_krylov_selected(operator: TransitionOperator, block: Block, duration: float) -> bool:
    """Return whether propagation may use Krylov steps, whose error is absolute and not relative."""
    steps = operator.uniformization_rate * duration
    return operator.allow_krylov and steps > KRYLOV_MIN_STEPS and not _is_squaring_faster(operator, block, steps)


def _propagate_directly(operator: TransitionOperator, block: Block, step_count: float, forward: bool) -> Block:
    if step_count > KRYLOV_MIN_STEPS and step_count * operator.work * math.prod(block.shape[1:]) > _MAX_STEPPING_WORK:
        raise NotConverged(
            f"The result depends on probabilities below the absolute error of Krylov propagation ({KRYLOV_TOLERANCE}). "
            f"Direct propagation needs {step_count:.3g} steps on {operator.size:,} states, which exceeds the limit of "
            f"{_MAX_STEPPING_WORK:.0e} multiplications. Use a shorter horizon."
        )
    return operator.apply_steps(block, step_count, forward)


def _is_squaring_faster(operator: TransitionOperator, block: Block, step_count: float) -> bool:
    if not operator.allows_squaring or step_count < 16:
        return False
    can_use_krylov = operator.allow_krylov and operator.size > MAX_DENSE_SIZE
    product_count = min(step_count, 2 * KRYLOV_MIN_STEPS) if can_use_krylov else step_count
    stepping_work = product_count * (operator.work * math.prod(block.shape[1:]) + 10_000)
    return stepping_work > operator.matrix_work + 2 * math.log2(step_count) * (operator.size**3 / 20 + 10_000)


def _apply_dense_power(matrix: Array, exponent: int, block: Block, forward: bool) -> Array:
    """Apply a power of a stochastic matrix. Rows are renormalized, so rounding error does not grow with `exponent`."""
    power = matrix
    for bit in bin(exponent)[3:]:
        power = power @ power if bit == "0" else power @ power @ matrix
        power /= power.sum(axis=1, keepdims=True)
    return (power.T if forward else power) @ to_dense(block)

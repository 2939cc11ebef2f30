"""All roots of a system of equations in a box, by bisection and the interval Newton method (Hansen and Sengupta 1981).

A box is discarded only if interval evaluation shows that it has no root, so no root can lie between sample points.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._utils.arrays import Array
from .codegen import CompiledFunction
from .differentiation import differentiate_expressions
from .expressions import Expression, apply_operation, iter_nodes
from .intervals import Interval, evaluate_intervals
from .operations import COMPARISONS
from .rewriting import collect_terms, normalize_fractions

_MIN_BOX_COUNT = 256  # fewer boxes cost as much to evaluate, so they are split further first
_MAX_ITERATION_COUNT = 400
_RELATIVE_WIDTH, _ABSOLUTE_WIDTH = 1e-9, 1e-14  # of a converged box; the latter in units of the scale
_SPLIT_FRACTION = 0.4871  # off-centre, because roots are often at the centre of a symmetric box
_ROUNDING_ERROR = 1e-14
MAX_RESOLVED_MAGNITUDE = 1e12  # in units of the scale; beyond it, rounding can absorb a term of size 1
_STEP_OPERATIONS = {"sign", "floor", "ceil", "and", "or", "not", *COMPARISONS}


class RootEnclosures(NamedTuple):
    """Boxes that together contain every root. `lower` and `upper` have the shape (unknowns, boxes).

    A box that is `is_converged` has negligible width, and contains a root, a pole or a jump across 0. The others
    remain where the roots are not isolated, or where the search reached its work limit.
    """

    lower: Array
    upper: Array
    sample_indices: Array
    is_converged: Array

    @property
    def centres(self) -> Array:
        """The midpoints, with 0 for each interval that contains it."""
        return np.where((self.lower <= 0) & (self.upper >= 0), 0.0, (self.lower + self.upper) / 2)


class EquationSystem:
    """The equations `residuals` = 0, one for each of `unknowns`, for any number of samples of `input_names`."""

    def __init__(self, residuals: Sequence[Expression], unknowns: Sequence[str], input_names: Sequence[str] = ()):
        self.residuals, self._symbols = collect_terms(residuals), [*unknowns, *input_names]
        columns = [differentiate_expressions(self.residuals, name) for name in unknowns]
        self._derivatives = [entry for row in zip(*columns, strict=True) for entry in row]
        self._normalized_residuals = normalize_fractions(self.residuals)
        self._residual_function = CompiledFunction(self.residuals, self._symbols)
        self._jacobian_function = CompiledFunction(self._derivatives, self._symbols)

    @cached_property
    def _step_functions(self) -> list[Expression]:
        """Expressions that are constant on a box only if the residuals are continuous on it."""
        steps = filter(None, map(_build_step_function, iter_nodes(self.residuals)))
        return [step for step in steps if step.names & set(self._symbols[: len(self.residuals)])]

    def evaluate_residuals(self, points: Array, inputs: Array | tuple[()] = ()) -> Array:
        return self._residual_function(*points, *inputs)

    def evaluate_jacobians(self, points: Array, inputs: Array | tuple[()] = ()) -> Array:
        """Return the Jacobian at each of `points`, with shape (n, d, d)."""
        return self._jacobian_function(*points, *inputs).T.reshape(-1, len(points), len(points))

    def _bound_system(self, lower: Array, upper: Array) -> tuple[Interval, Interval, Array]:
        """Return bounds on the residuals (d, n) and the Jacobians (n, d, d), and where the residuals are continuous."""
        d, boxes = len(self.residuals), dict(zip(self._symbols, zip(lower, upper, strict=True), strict=True))
        roots = [*self.residuals, *self._normalized_residuals, *self._derivatives, *self._step_functions]
        bounds = np.array(evaluate_intervals(roots, boxes))
        first, second, jacobians, steps = np.split(bounds, [d, 2 * d, 2 * d + d * d], axis=1)
        residuals = Interval(np.fmax(first[0], second[0]), np.fmin(first[1], second[1]))
        residuals.lower[np.isnan(first[0])] = math.nan
        return residuals, Interval(*jacobians.swapaxes(1, 2).reshape(2, -1, d, d)), (steps[0] == steps[1]).all(axis=0)

    def is_injective(self, inputs: Array) -> bool:
        """Return True if diagonal dominance of the Jacobian shows that no sample of `inputs` has two roots."""
        unbounded = np.full(len(self.residuals), math.inf)
        lower, upper = np.append(-unbounded, inputs.min(axis=1)), np.append(unbounded, inputs.max(axis=1))
        _, ((low,), (high,)), is_continuous = self._bound_system(lower[:, None], upper[:, None])
        off_diagonal = np.where(np.eye(len(low), dtype=bool), 0, np.maximum(abs(low), abs(high)))
        diagonal = np.diag(np.maximum(low, -high))
        if not (is_continuous[0] and (diagonal > 0).all() and np.isfinite(off_diagonal).all()):
            return False
        return bool(abs(np.linalg.eigvals(off_diagonal / diagonal[:, None])).max() < 1 - 1e-9)

    def enclose_roots(
        self, box: Array, scales: Array, max_box_count: int, inputs: Array | None = None
    ) -> RootEnclosures:
        """Enclose the roots in the finite `box` (2, d) for each column of `inputs`, with `max_box_count` boxes at most.

        Bisection is linear in each unknown up to its entry of `scales`, and logarithmic beyond it.
        """
        inputs = np.zeros((0, 1)) if inputs is None else inputs
        indices, scales = np.arange(inputs.shape[1]), scales[:, None]
        boxes = np.repeat(box[:, :, None].astype(float), len(indices), axis=2)
        results, remaining_work = [], 16 * max_box_count
        with np.errstate(all="ignore"):
            for _ in range(_MAX_ITERATION_COUNT):
                while 0 < len(indices) < _MIN_BOX_COUNT:
                    boxes, indices = _bisect_boxes(boxes, indices, scales, np.ones(len(indices), dtype=bool))
                remaining_work -= len(indices)
                if not 0 < len(indices) <= max_box_count or remaining_work < 0:
                    break
                previous_widths = _compute_log_widths(boxes, scales).max(axis=0)
                boxes, retained, is_flat = self._contract_boxes(boxes, inputs[:, indices], scales)
                indices, tolerance = indices[retained], _RELATIVE_WIDTH * abs(boxes[0]) + _ABSOLUTE_WIDTH * scales
                is_converged = (boxes[1] - boxes[0] <= tolerance).all(axis=0)
                is_stalled = _compute_log_widths(boxes, scales).max(axis=0) > previous_widths[retained] / 2
                done = is_converged | is_flat
                results.append((*boxes[:, :, done], indices[done], is_converged[done]))
                boxes, indices = _bisect_boxes(boxes[:, :, ~done], indices[~done], scales, is_stalled[~done])
        results.append((*boxes, indices, np.zeros(len(indices), dtype=bool)))
        return RootEnclosures(*(np.concatenate(parts, axis=-1) for parts in zip(*results, strict=True)))

    def find_isolated_roots(
        self, box: Array, scales: Array, max_box_count: int, inputs: Array | None = None
    ) -> tuple[Array, Array, bool]:
        """Return the roots (d, n) in `box`, the Jacobians there (n, d, d), and whether the search was exhaustive.

        If it was not, the result includes the regular roots that Newton's method finds from the remaining boxes.
        """
        inputs = np.zeros((0, 1)) if inputs is None else inputs
        enclosures = self.enclose_roots(box, scales, max_box_count, inputs)
        roots, inputs = enclosures.centres, inputs[:, enclosures.sample_indices]
        is_root, remaining = enclosures.is_converged.copy(), np.flatnonzero(~enclosures.is_converged)
        if len(tried := remaining[:: len(remaining) // _MIN_BOX_COUNT + 1]):
            roots[:, tried] = self.solve_newton(roots[:, tried], inputs[:, tried])
            jacobians = np.nan_to_num(self.evaluate_jacobians(roots[:, tried], inputs[:, tried]), posinf=0, neginf=0)
            rates = abs(np.linalg.eigvals(jacobians))
            is_inside = ((box[0] <= roots[:, tried].T) & (box[1] >= roots[:, tried].T)).all(axis=1)
            is_root[tried] = is_inside & (rates.min(axis=1) > 1e-9 * rates.max(axis=1))
        roots, inputs = roots[:, is_root], inputs[:, is_root]
        distinct = np.unique(np.arcsinh(roots / scales[:, None]).round(6), axis=1, return_index=True)[1]
        jacobians = self.evaluate_jacobians(roots[:, distinct], inputs[:, distinct])
        return roots[:, distinct], np.nan_to_num(jacobians, posinf=0, neginf=0), not len(remaining)

    def _contract_boxes(self, boxes: Array, inputs: Array, scales: Array) -> tuple[Array, Array, Array]:
        """Return the contracted boxes that may contain a root, their indices, and where a residual is identically 0."""
        residuals, jacobians, is_continuous = self._bound_system(*(np.vstack([ends, inputs]) for ends in boxes))
        retained = np.flatnonzero(residuals.contains_zero.all(axis=0))
        (lower, upper), low, high = boxes[:, :, retained], jacobians.lower[retained], jacobians.upper[retained]
        # The point of least magnitude has the smallest rounding error, and is far from the midpoint only in a wide box.
        is_wide = upper - lower > np.minimum(abs(lower), abs(upper))
        centres = np.where(is_wide, np.clip(0, lower, upper), (lower + upper) / 2)
        values = self.evaluate_residuals(centres, inputs[:, retained])
        is_valid = is_continuous[retained] & np.isfinite(high - low).all(axis=(1, 2)) & np.isfinite(values).all(axis=0)
        radii = np.maximum(upper - centres, centres - lower)
        step = _bound_newton_step((low + high) / 2, (high - low) / 2, values.T, centres.T, radii.T)
        lower = np.where(is_valid, np.fmax(lower, centres + step.lower.T), lower)
        upper = np.where(is_valid, np.fmin(upper, centres + step.upper.T), upper)
        # A constant residual, such as x − max(x − 1, 0), rounds to 0 where x is large.
        is_constant = (np.maximum(-low, high) == 0).all(axis=2).any(axis=1)
        is_large = (np.maximum(lower, -upper) > MAX_RESOLVED_MAGNITUDE * scales).any(axis=0)
        is_nonempty = (lower <= upper).all(axis=0) & ~(is_constant & is_large)
        is_flat = (residuals.lower == residuals.upper).any(axis=0) & (boxes[0] < boxes[1]).all(axis=0)
        return np.array([lower, upper])[:, :, is_nonempty], retained[is_nonempty], is_flat[retained[is_nonempty]]

    def solve_newton(
        self, x: Array, inputs: Array | None = None, *, max_step_count: int = 120, max_halving_count: int = 30
    ) -> Array:
        """Run damped Newton iterations from each column of `x`. Columns that do not converge are NaN."""
        inputs = x[:0] if inputs is None else inputs
        result, indices = np.full(x.shape, np.nan), np.arange(x.shape[1])
        with np.errstate(all="ignore"):
            for _ in range(max_step_count):
                if not len(indices):
                    break
                residual = self.evaluate_residuals(x, inputs)
                step = -np.einsum("nij,jn->in", _invert_matrices(self.evaluate_jacobians(x, inputs)), residual)
                finished = (abs(step) <= 1e-11 * abs(x) + 1e-18).all(axis=0)
                finished &= (abs(residual) <= 1e-7 * abs(x) + 1e-14).all(axis=0)
                result[:, indices[finished]] = (x + step)[:, finished]
                norm, pending = abs(residual).sum(axis=0), np.flatnonzero(~finished)
                for _ in range(max_halving_count):
                    trial = self.evaluate_residuals(x[:, pending] + step[:, pending], inputs[:, pending])
                    if not len(pending := pending[~(abs(trial).sum(axis=0) < norm[pending])]):
                        break
                    step[:, pending] /= 2
                # The line search failed: the residual is at rounding level, or no root is near.
                at_rounding = pending[norm[pending] <= 1e-13 * (abs(x[:, pending]).sum(axis=0) + 1)]
                result[:, indices[at_rounding]] = x[:, at_rounding]
                finished[pending] = True
                x, inputs, indices = (x + step)[:, ~finished], inputs[:, ~finished], indices[~finished]
        return result


def _invert_matrices(matrices: Array) -> Array:
    """Invert each of `matrices`. The identity replaces one that is singular or not finite."""
    if matrices.shape[1] == 1:
        return np.where(np.isfinite(matrices + 1 / matrices), 1 / matrices, 1.0)
    is_regular = np.isfinite(np.linalg.slogdet(matrices).logabsdet) & np.isfinite(matrices).all(axis=(1, 2))
    return np.linalg.inv(np.where(is_regular[:, None, None], matrices, np.eye(matrices.shape[1])))


def _bound_newton_step(midpoints: Array, deviations: Array, values: Array, centres: Array, radii: Array) -> Interval:
    """Bound root − centre, for Jacobians within `midpoints` ± `deviations`. The first axis indexes the boxes."""
    inverses, identity = _invert_matrices(midpoints), np.eye(midpoints.shape[1])
    deviations = deviations + _ROUNDING_ERROR * abs(midpoints)
    excess = abs(inverses @ midpoints - identity) + abs(inverses) @ deviations
    rounding = _ROUNDING_ERROR * (abs(values) + np.matvec(abs(midpoints) + deviations, abs(centres)))
    step, diagonal = -np.matvec(inverses, values), np.einsum("nii->ni", excess)
    margin = np.matvec(excess * (1 - identity), radii) + np.matvec(abs(inverses), rounding)
    # The mean value theorem puts the root at (step ± margin) / (1 ± diagonal), where that divisor excludes 0.
    lower, upper = step - margin, step + margin
    lower, upper = lower / (1 + np.sign(lower) * diagonal), upper / (1 - np.sign(upper) * diagonal)
    is_excluded = abs(values) - rounding > np.matvec(abs(midpoints) + deviations, radii)
    is_bounded = (diagonal < 1) & np.isfinite(margin + step)
    unbounded = np.where(is_excluded, -math.inf, math.inf)
    return Interval(np.where(is_bounded, lower, -unbounded), np.where(is_bounded, upper, unbounded))


def _compute_log_widths(boxes: Array, scales: Array) -> Array:
    return np.arcsinh(boxes[1] / scales) - np.arcsinh(boxes[0] / scales)


def _bisect_boxes(boxes: Array, indices: Array, scales: Array, mask: Array) -> tuple[Array, Array]:
    """Split each of the `boxes` in `mask` along its widest axis. Return all boxes and their sample `indices`."""
    columns = np.flatnonzero(mask)
    widths = _compute_log_widths(boxes[:, :, columns], scales)
    axes = widths.argmax(axis=0)
    (lower, upper), scale = boxes[:, axes, columns], scales[axes, 0]
    cuts = np.clip(scale * np.sinh(np.arcsinh(lower / scale) + _SPLIT_FRACTION * widths.max(axis=0)), lower, upper)
    result = np.concatenate([boxes, boxes[:, :, columns]], axis=2)
    result[1, axes, columns] = result[0, axes, len(indices) + np.arange(len(columns))] = cuts
    return result, np.append(indices, indices[columns])


def _build_step_function(node: Expression) -> Expression | None:
    """Return a piecewise constant expression that changes wherever the operation of `node` has a jump or a pole."""
    match node.kind, node.arguments:
        case "where", (condition, _, _):
            return apply_operation("ne", condition, 0)
        case "mod", (a, b):
            return apply_operation("floor", a / b)
        case "tan", (a,):
            return apply_operation("floor", a / math.pi + 0.5)
        case "atan2", (y, x):
            return apply_operation("sign", y) * apply_operation("le", x, 0)
        case "div", (_, b):
            return apply_operation("sign", b)
        case "pow", (a, b):
            return apply_operation("sign", a) * apply_operation("lt", b, 0)
    return node if node.kind in _STEP_OPERATIONS else None

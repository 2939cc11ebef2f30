"""The times at which a solver must stop, so that it does not step over a switch or a pulse in time.

A term that depends on time alone is bounded by interval evaluation, which misses nothing. A term that also depends on
the state is bounded along a trajectory. An opaque callable has no such bound, and is sampled along the trajectory.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._utils.arrays import Array
from .._utils.errors import TooLarge
from .codegen import CompiledFunction
from .expressions import TIME, Expression, apply_operation, iter_nodes
from .intervals import Interval, evaluate_intervals
from .operations import COMPARISONS
from .rewriting import merge_equal_nodes

_PREDICATES = {*COMPARISONS, "and", "or", "not"}
_STEP_OPERATIONS = {*_PREDICATES, "floor", "ceil", "sign"}
_PIECEWISE_LINEAR_OPERATIONS = {"add", "sub", "neg", "abs", "min", "max", "mod", "where"}
_MAX_CELL_COUNT = 2**20
_MAX_SEARCH_CELL_COUNT = 2**15  # without any sign of a peak
_MIN_BATCH_SIZE = 128  # cells
_CALLABLE_SAMPLE_COUNT = 2**17
_TIME_RESOLUTION = 1e-15  # relative


class Schedule(NamedTuple):
    """A partition of time. Consecutive segments are separated by a few rounding errors, which contain a switch."""

    segments: Array  # rows (begin, end), within which no forcing term has a jump or a kink
    checkpoints: Array  # increasing times, between which each forcing term is nearly quadratic


class Forcing:
    """The time dependence of `formulas` from 0 to `end`."""

    def __init__(self, formulas: Sequence[Expression], end: float) -> None:
        self.end, self.time_terms, self.state_terms = end, list[Expression](), list[Expression]()
        has_time, has_state = set[Expression](), set[Expression]()
        indicators: list[Expression] = []
        # Rate laws often repeat a term.
        has_any_time = any(node.kind == "symbol" and node.value == TIME for node in iter_nodes(formulas))
        formulas = merge_equal_nodes(formulas) if has_any_time else []
        for node in iter_nodes(formulas):
            if node.kind == "symbol":
                (has_time if node.value == TIME else has_state).add(node)
                continue
            if node.kind == "call" or not has_state.isdisjoint(node.arguments):
                has_state.add(node)
            if has_time.isdisjoint(node.arguments):
                continue
            has_time.add(node)
            if node.kind in ("where", "and", "or", "not"):
                numeric = [x for x in list_numeric_conditions(node) if x in has_time and x not in has_state]
                indicators += [apply_operation("ne", condition, 0) for condition in numeric]
            elif node not in has_state:
                indicators += list_switch_indicators(node)
                if _is_curved(node, has_time) and node.kind not in _STEP_OPERATIONS:
                    self.time_terms.append(node)
            elif _is_curved(node, has_time) or node.kind in ("abs", "min", "max", "mod"):
                self.state_terms.append(node)
        self.depends_on_time = bool(has_time)
        segments = _find_segments(indicators, end)
        is_used = _find_used_segments(formulas, has_time - has_state, segments) if self.time_terms else {}
        checkpoints = [_TermSampler(x, end).find_checkpoints(*segments[is_used[x]].T) for x in self.time_terms]
        self.schedule = Schedule(segments, np.unique(np.concatenate([[], *checkpoints])))

    def refine_schedule(self, schedule: Schedule, times: Array, states: Mapping[str, Array]) -> Schedule:
        """Add the checkpoints that `state_terms` need along the trajectory that interpolates `states` at `times`."""
        edges = np.unique(np.concatenate([times, schedule.checkpoints, schedule.segments.ravel()]))
        is_inside = np.searchsorted(schedule.segments.ravel(), edges[:-1], side="right") % 2 == 1
        lower, upper = edges[:-1][is_inside], edges[1:][is_inside]
        added = [
            _TermSampler(term, self.end, times, states).find_checkpoints(lower, upper) for term in self.state_terms
        ]
        return schedule._replace(checkpoints=np.unique(np.concatenate([schedule.checkpoints, *added])))


def _is_curved(node: Expression, has_time: set[Expression]) -> bool:
    """Return whether `node` is not piecewise linear in those of its arguments that depend on time."""
    if node.kind in ("mul", "div"):
        return has_time.issuperset(node.arguments[node.kind == "div" :])
    return node.kind not in _PIECEWISE_LINEAR_OPERATIONS


def list_numeric_conditions(node: Expression) -> list[Expression]:
    """List the arguments that `node` uses as truth values, other than comparisons and logical operations."""
    conditions = node.arguments[:1] if node.kind == "where" else node.arguments * (node.kind in ("and", "or", "not"))
    return [condition for condition in conditions if condition.kind not in _PREDICATES]


def list_switch_indicators(node: Expression) -> list[Expression]:
    """List piecewise constant expressions that change value wherever `node` has a jump or a kink."""
    match node.kind:
        case "min" | "max":
            return [apply_operation("lt", *node.arguments)]
        case "abs" | "atan2":
            return [apply_operation("lt", node.arguments[0], 0)]
        case "mod":
            return [apply_operation("floor", apply_operation("div", *node.arguments))]
    return [node] if node.kind in _STEP_OPERATIONS else []


def _subdivide_cells(lower: Array, upper: Array, part_count: int) -> Array:
    """Return the edges of `part_count` equal parts of each cell, shape (cells, part_count + 1)."""
    edges = lower[:, None] + (upper - lower)[:, None] * np.linspace(0, 1, part_count + 1)
    edges[:, -1] = upper
    return edges


def _bisect_cells(edges: Array) -> tuple[Array, Array]:
    """Return the lower and upper ends of the halves of each cell, given the edges of its quarters."""
    return edges[:, [0, 2]].ravel(), edges[:, [2, 4]].ravel()


def _create_too_large_error(term: Expression, end: float) -> TooLarge:
    return TooLarge(
        f"The term {term!r:.80} switches or oscillates too often to be resolved up to time {end:.6g} "
        f"(limit: {_MAX_CELL_COUNT:,} intervals). Shorten `times`, or replace the term by its average."
    )


def _find_segments(indicators: Sequence[Expression], end: float) -> Array:
    """Return the rows (begin, end) of the time intervals in which every indicator is constant."""
    if not indicators:
        return np.array([[0.0, end]])
    lower, upper, switches = np.zeros(1), np.array([end]), [np.empty((0, 2))]
    while len(lower):
        edges = _subdivide_cells(lower, upper, max(2, min(64, 2048 // len(lower))))
        lower, upper = edges[:, :-1].ravel(), edges[:, 1:].ravel()
        bounds = evaluate_intervals(indicators, {TIME: (lower, upper)})
        may_change = bounds.lower < bounds.upper
        if np.count_nonzero(is_undecided := may_change.any(axis=0)) > _MAX_CELL_COUNT:
            # Interval evaluation cannot decide an identity, such as abs(t) > t. Retain the observed changes.
            changes = np.abs(np.diff(CompiledFunction(indicators, [TIME])(edges))).reshape(len(indicators), -1) > 0
            index = int(may_change.sum(axis=1).argmax())
            if changes[index].sum() > 64 or np.count_nonzero(is_undecided := changes.any(axis=0)) > _MAX_CELL_COUNT:
                raise _create_too_large_error(indicators[index], end)
        lower, upper = lower[is_undecided], upper[is_undecided]
        is_located = upper - lower <= _TIME_RESOLUTION * (upper + 1e-6 * end)
        switches.append(np.column_stack([lower[is_located], upper[is_located]]))
        lower, upper = lower[~is_located], upper[~is_located]
    before, after = np.sort(np.concatenate(switches), axis=0).T
    segments = np.column_stack([np.append(0, after), np.append(before * (1 - _TIME_RESOLUTION / 2), end)])
    return segments[segments[:, 1] - segments[:, 0] > 10 * _TIME_RESOLUTION * segments[:, 1]]


def _find_used_segments(
    formulas: Sequence[Expression], time_nodes: set[Expression], segments: Array
) -> dict[Expression, Array]:
    """Return a mask of `segments` for each node, except where its branch is not taken or a factor is 0."""
    nodes = list(iter_nodes(formulas))
    gates = [x for node in nodes if node.kind in ("where", "mul") for x in node.arguments if x in time_nodes]
    bounds = evaluate_intervals(gates, {TIME: tuple(segments.T)})
    may_be_zero = dict(zip(gates, ~((bounds.lower > 0) | (bounds.upper < 0)), strict=True))
    may_be_nonzero = dict(zip(gates, (bounds.lower != 0) | (bounds.upper != 0), strict=True))
    is_used = dict.fromkeys(formulas, np.ones(len(segments), dtype=bool))
    for node in reversed(nodes):
        masks: list[Array | bool] = [True] * len(node.arguments)
        if node.kind == "where":
            masks[1:] = may_be_nonzero.get(node.arguments[0], True), may_be_zero.get(node.arguments[0], True)
        elif node.kind == "mul":
            masks = [may_be_nonzero.get(factor, True) for factor in reversed(node.arguments)]
        for argument, mask in zip(node.arguments, masks, strict=True):
            is_used[argument] = is_used.get(argument, False) | (is_used[node] & mask)
    return is_used


class _TermSampler:
    """Values and bounds of `term` over time, along the trajectory that interpolates `states` at `times`."""

    def __init__(
        self, term: Expression, end: float, times: Array | None = None, states: Mapping[str, Array] | None = None
    ) -> None:
        self.term, self.end, self.is_sampled = term, end, term.has_callable
        self.inputs: dict[str, Callable[..., Any]] = {TIME: np.asarray}
        if times is not None and states is not None:
            self.inputs |= {x: partial(np.interp, xp=times, fp=states[x]) for x in sorted(term.names - {TIME})}
        self.function = CompiledFunction([term], list(self.inputs))
        # The solver's error control locates a jump that depends on the state.
        self.min_width = end * (1e-18 if states is None else 1e-9)
        if self.is_sampled:
            # The irregular spacing prevents aliasing with a periodic pulse.
            indices = np.arange(_CALLABLE_SAMPLE_COUNT)
            self.sample_times = (indices + 0.25 * (indices * 0.6180339887 % 1)) * (end / _CALLABLE_SAMPLE_COUNT)
            self.samples = np.append(self._evaluate_term(self.sample_times), np.nan)

    def find_checkpoints(self, lower: Array, upper: Array) -> Array:
        """Bisect the cells until the term is nearly quadratic in each, with no hidden peak. Return the new edges."""
        bisected, curved_midpoints, max_magnitude = [np.empty((0, 3))], [np.empty(0)], 0.0
        while len(lower):
            if len(lower) > _MAX_CELL_COUNT:
                raise _create_too_large_error(self.term, self.end)
            # A few cells are examined together with several generations of their halves, which costs no more time.
            cell_count, generation_count = len(lower), max((_MIN_BATCH_SIZE // len(lower)).bit_length() - 1, 1)
            generations = [_subdivide_cells(lower, upper, 4)]
            while len(generations) < generation_count:
                generations.append(_subdivide_cells(*_bisect_cells(generations[-1]), 4))
            edges = np.concatenate(generations)
            values, bounds = self._evaluate_term(edges), self._bound_term(edges[:, :-1], edges[:, 1:])
            with np.errstate(all="ignore"):
                magnitude, variation = np.abs(values).max(axis=1), np.ptp(values, axis=1)
                max_magnitude = magnitude[np.isfinite(magnitude)].max(initial=max_magnitude)
                threshold = 0.02 * variation + 1e-10 * max_magnitude + 1e-300
                left, right = values[:, :-1], values[:, 1:]
                excess = np.maximum(bounds.upper - np.maximum(left, right), np.minimum(left, right) - bounds.lower)
                # Interval bounds overestimate. A smaller peak comes from an inner term, which has its own checkpoints.
                max_excess = threshold + (0.1 * variation if self.is_sampled else 0.5 * magnitude)
                may_hide_peak = (excess > max_excess[:, None]).any(axis=1)
                is_curved = np.abs(np.diff(values, 3)).max(axis=1) > threshold
            if not is_curved.any() and cell_count > _MAX_SEARCH_CELL_COUNT:
                break  # interval evaluation cannot bound a cancellation, such as abs(t) - t
            is_divisible = edges[:, 4] - edges[:, 0] > self.min_width + 100 * _TIME_RESOLUTION * edges[:, 4]
            needs_bisection, rows = (is_curved | may_hide_peak) & is_divisible, np.arange(cell_count)
            for _ in generations:
                curved_midpoints.append(edges[rows[is_curved[rows]], 2])
                bisected.append(edges[parents := rows[needs_bisection[rows]], ::2])
                rows = (cell_count + 2 * parents[:, None] + [0, 1]).ravel()  # the halves, as in a binary heap
            lower, upper = _bisect_cells(edges[parents])
            if len(lower) and lower[0] == 0 and upper[0] > 4 * self.min_width:
                # A power of t is curved in the first cell at every scale, so that cell is bisected to the end at once.
                ends = upper[0] * 0.5 ** np.arange(int(np.log2(upper[0] / self.min_width)), -1, -1)
                bisected.append(np.column_stack([np.zeros(len(ends) - 1), ends[:-1], ends[1:]]))
                lower, upper = np.concatenate([[0], ends[:-1], lower[1:]]), np.concatenate([ends, upper[1:]])
        # A bisection that found nothing needs no checkpoint.
        cells, curved = np.concatenate(bisected), np.sort(np.concatenate(curved_midpoints))
        return cells[curved.searchsorted(cells[:, 0]) < curved.searchsorted(cells[:, 2]), 1]

    def _evaluate_term(self, times: Array) -> Array:
        return self.function(*(interpolate(times.ravel()) for interpolate in self.inputs.values())).reshape(times.shape)

    def _bound_term(self, lower: Array, upper: Array) -> Interval:
        if self.is_sampled:
            indices = np.searchsorted(self.sample_times, np.stack([lower, upper], axis=-1))
            extremes = (f.reduceat(self.samples, indices.ravel())[::2].reshape(lower.shape) for f in (np.fmin, np.fmax))
            return Interval(*(np.where(indices[..., 0] < indices[..., 1], value, np.nan) for value in extremes))
        ends = {name: (interpolate(lower), interpolate(upper)) for name, interpolate in self.inputs.items()}
        bounds = evaluate_intervals(
            [self.term], {x: (np.minimum(*pair), np.maximum(*pair)) for x, pair in ends.items()}
        )
        return Interval(bounds.lower[0], bounds.upper[0])

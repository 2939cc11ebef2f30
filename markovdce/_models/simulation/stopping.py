"""LSODA in single steps, which stops where a switch that depends on the state changes its value."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..._symbolic.codegen import CompiledFunction
from ..._symbolic.differentiation import compute_gradients
from ..._symbolic.expressions import ONE, TIME, ZERO, Expression, apply_operation, iter_nodes
from ..._symbolic.forcing import list_numeric_conditions, list_switch_indicators
from ..._symbolic.native.callback import create_total_callback
from ..._symbolic.operations import COMPARISONS
from ..._utils.arrays import Array
from .lsoda import Callback, LSODAIntegrator, Run, StepControl

_TIME_RESOLUTION = 1e-14  # relative

type Interpolant = Callable[[float], Array]


class Crossing(NamedTuple):
    """The first point at which the switches in the mask `has_changed` have a new value, and the last point before."""

    time: float
    state: Array
    previous_time: float
    previous_state: Array
    has_changed: Array


def list_switches(formulas: Sequence[Expression], triggers: Iterable[Expression]) -> list[Expression]:
    """List piecewise constant expressions of the state, of which one changes wherever a formula has a jump or a kink.

    Of `triggers`, only the jumps count. Each switch is an inequality, or a floor, a ceiling or a sign.
    """
    switches, negations = [], [apply_operation("not", trigger) for trigger in triggers]
    trigger_nodes = (node for node in iter_nodes(negations) if node.kind not in ("abs", "min", "max"))
    for node in dict.fromkeys([*iter_nodes(formulas), *trigger_nodes]):
        conditions = [apply_operation("ne", condition, 0) for condition in list_numeric_conditions(node)]
        for switch in conditions + list_switch_indicators(node):
            if switch.kind in ("eq", "ne"):  # an equality is true only between the two inequalities of its sides
                switches += [apply_operation(kind, *switch.arguments) for kind in ("lt", "le")]
            elif switch.kind not in ("and", "or", "not"):
                switches.append(switch)
    return [switch for switch in switches if switch.names - {TIME}]


def build_distance(switch: Expression) -> Expression:
    """Return an expression that is 0 where `switch` changes."""
    if switch.kind in COMPARISONS:
        return apply_operation("sub", *switch.arguments)
    (argument,) = switch.arguments
    return argument if switch.kind == "sign" else argument - apply_operation("floor", argument + 0.5)


def compile_switches(switches: Sequence[Expression], drift: CompiledFunction) -> CompiledFunction:
    """Return the values of `switches`, then their distances from a change, then the time derivatives of those."""
    distances = [apply_operation("abs", build_distance(switch)) for switch in switches]
    rates = dict(zip(drift.inputs, [*drift.roots, ONE], strict=True))
    derivatives = [sum((g[x] * rates[x] for x in g), ZERO) for g in compute_gradients(distances, rates)]
    # The comparison with infinity replaces a NaN, which would differ from itself.
    values = [
        x if x.kind in COMPARISONS else apply_operation("where", apply_operation("lt", x, np.inf), x, 0)
        for x in switches
    ]
    return CompiledFunction([*values, *distances, *derivatives], drift.inputs)


class _Point(NamedTuple):
    time: float
    state: Array
    values: list[float]  # of the switches
    distances: list[float]
    derivatives: list[float]


class StoppingIntegrator(LSODAIntegrator):
    """Ends a run where a switch changes, and records that as `crossing`. `switches` is from `compile_switches`."""

    def __init__(self, drift: CompiledFunction, switches: CompiledFunction) -> None:
        super().__init__(drift)
        self._switch_callback, self._switch_count = create_total_callback(switches), len(switches.roots) // 3
        self.crossing: Crossing | None = None

    def _evaluate_switches(self, state: Array, t: float) -> _Point:
        results, count = self._switch_callback(state, t).tolist(), self._switch_count
        return _Point(t, state, results[:count], results[count:-count], results[-count:])

    def call_solver(
        self, drift: Callback, jacobian: Callback | None, state: Array, grid: Array, stops: Array, control: StepControl
    ) -> Run | None:
        from scipy.integrate import LSODA

        options = {"max_step": control.max_step, "rtol": control.relative, "atol": control.absolute}
        options |= {"jac": lambda t, y: jacobian(y, t)} if jacobian else {}
        t, rows, step_count, evaluation_count = float(grid[0]), [state], 0, 0
        point, pending_times = self._evaluate_switches(state, t), [np.inf, *grid[:0:-1].tolist()]
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # a failure sets the status
            for stop in stops.tolist():
                if stop - t <= _TIME_RESOLUTION * stop:
                    continue
                first_step = min(control.first_step, stop - t) or None
                solver = LSODA(lambda t, y: drift(y, t), t, state, stop, first_step, **options)
                while solver.status == "running":
                    solver.step()
                    if solver.status == "failed" or (step_count := step_count + 1) > control.max_step_count:
                        run = Run(np.array(rows), t, state, evaluation_count + solver.nfev, solver.status == "failed")
                        return run if np.isfinite(state).all() else None
                    previous, point = point, self._evaluate_switches(solver.y, solver.t)
                    self.crossing = crossing = self._find_crossing(solver.dense_output, previous, point)
                    t, state = (crossing or point)[:2]
                    if pending_times[-1] <= t:
                        interpolate, step_count = solver.dense_output(), 0
                        while pending_times[-1] <= t:
                            rows.append(interpolate(pending_times.pop()))
                    if crossing and not np.isfinite(state).all():
                        self.crossing = None
                        return None
                    if crossing:
                        return Run(np.array(rows), t, state, evaluation_count + solver.nfev, is_stopped=True)
                evaluation_count += solver.nfev
        rows += [state] * (len(grid) - len(rows))
        return Run(np.array(rows), grid[-1], state, evaluation_count) if np.isfinite(state).all() else None

    def _find_crossing(self, get_interpolant: Callable[[], Interpolant], low: _Point, high: _Point) -> Crossing | None:
        """Return the first change of a switch in the step from `low` to `high`, even if the step also reverses it."""
        for index, derivative in enumerate(low.derivatives):
            # A distance can reach 0 at its minimum only if its tangent does.
            if derivative < 0 < high.derivatives[index] and low.distances[index] < -2 * derivative * (
                high.time - low.time
            ):
                if high.values[index] != low.values[index]:
                    continue
                minimum = self._bisect_step(get_interpolant(), low, high, index)[1]
                high = minimum if minimum.values != low.values else high
        if high.values == low.values:
            return None
        low, high = self._bisect_step(get_interpolant(), low, high, None)
        return Crossing(high.time, high.state, low.time, low.state, np.not_equal(high.values, low.values))

    def _bisect_step(
        self, interpolate: Interpolant, low: _Point, high: _Point, index: int | None
    ) -> tuple[_Point, _Point]:
        """Enclose the time at which a switch changes, or at which the distance with this `index` stops decreasing."""
        resolution = 1e-16 * high.time
        while low.time < (t := (low.time + high.time) / 2) < high.time and high.time - low.time > resolution:
            middle = self._evaluate_switches(interpolate(t), t)
            is_before = middle.values == low.values and (index is None or middle.derivatives[index] <= 0)
            low, high = (middle, high) if is_before else (low, middle)
        return low, high

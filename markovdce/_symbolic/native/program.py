"""Iteration of a symbolic update on many trajectories: the one kernel behind every simulation of an SDE or a map."""

import ctypes
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..._utils.arrays import Array
from ..codegen import CompiledFunction
from ..expressions import TIME, Expression, fold_expressions
from ..operations import compile_operation
from .kernel_source import NATIVE_OPERATIONS, Node, generate_kernel
from .loader import load_function

BLOCK_SIZE = 128  # trajectories; fewer do not amortize the overhead of a call
LANE_COUNT = 4  # trajectories in one SIMD vector
_MIN_ARRAY_SIZE = 48  # from this number of trajectories, a Python function is called with arrays
# The cost of an operation for one trajectory, relative to an addition. Other functions cost `_FUNCTION_COST`.
_OPERATION_COSTS = {
    **dict.fromkeys(("add", "sub", "mul", "neg", "abs", "min", "max", "where", "sign", "floor", "ceil"), 1),
    **dict.fromkeys(("lt", "le", "gt", "ge", "eq", "ne", "and", "or", "not"), 1),
    **dict.fromkeys(("div", "sqrt", "mod"), 5),
    **dict.fromkeys(("sin", "cos", "exp", "log", "tanh"), 8),
}
_FUNCTION_COST, _ARRAY_OPERATION_COST = 100, 24
_SIGNATURE = (ctypes.c_int64, *[ctypes.c_int64] * 2, *[ctypes.c_void_p] * 5, ctypes.c_int64, *[ctypes.c_void_p] * 5)
_PROTOTYPE = ctypes.CFUNCTYPE(*_SIGNATURE)
_PYTHON_PROTOTYPE = ctypes.PYFUNCTYPE(*_SIGNATURE)  # holds the GIL, and raises the exception of a callable


@dataclass
class Recording:
    """The destination of the variables at each stop. All arrays are contiguous, of float64 or int64."""

    stops: Array  # increasing times, followed by −inf, which marks a trajectory as finished
    columns: Array  # for each stop, its index in the last axis of `paths`
    cursors: Array  # for each trajectory, the index of its next stop
    offsets: Array  # for each trajectory, the flat index of its first entry in `paths[0]`
    paths: Array  # (variables, paths, columns)


class UpdateProgram:
    """The simultaneous assignment `updates`, in terms of its keys and of the symbols `draw_names`.

    With a `draw_table` of 256 numbers, the draws are bytes that index it. The update runs as machine code, unless it
    calls a Python function on many trajectories: then NumPy evaluates it.
    """

    def __init__(
        self, updates: Mapping[str, Expression], draw_names: Sequence[str], draw_table: Array | None = None
    ) -> None:
        self._function = CompiledFunction(list(updates.values()), [*updates, *draw_names])
        self._draw_table, self._draw_count = draw_table, len(draw_names)
        self._nodes, self._roots, self._constants, self._callables = self._number_values()
        self._kernels: dict[tuple[int, int | None], tuple[str, Array]] = {}
        self.has_callable = bool(self._callables)
        min_cost = _ARRAY_OPERATION_COST if self.has_callable else 1
        costs = (_OPERATION_COSTS.get(node.kind, _FUNCTION_COST) for node in self._nodes if node.operands)
        self.operation_count = sum(max(cost, min_cost) for cost in costs)

    def apply_updates(self, states: Array, draws: Array) -> Array:
        """Return `states` (keys, n) after one update for each entry of `draws` (steps, draw names, n)."""
        return self.collect_states(states, draws[None])[0]

    def collect_states(self, states: Array, draws: Array) -> Array:
        """Return the states (snapshots, keys, n) after each block of `draws` (snapshots, steps, draw names, n)."""
        size, table = states.shape[1], self._draw_table
        snapshots = np.empty((len(draws), *states.shape))
        if self.has_callable:
            for snapshot, block in zip(snapshots, draws, strict=True):
                for step_draws in block:
                    states = self._function(*states, *(step_draws if table is None else table[step_draws]))
                snapshot[:] = states
            return snapshots
        if draws.shape[-1] != size:
            draws = np.broadcast_to(draws, (*draws.shape[:-1], size))
        if padding := -size % LANE_COUNT:
            states, draws = (np.concatenate([x, x[..., [0] * padding]], axis=-1) for x in (states, draws))
        states = np.array(states, dtype=float, order="C")
        for snapshot, _ in zip(snapshots, self._iter_kernel_calls(LANE_COUNT, states, draws), strict=True):
            snapshot[:] = states[:, :size]
        return snapshots

    def update_in_place(self, states: Array, draws: Array) -> None:
        """Overwrite contiguous `states` with `apply_updates`. Requires whole SIMD vectors, and no Python function."""
        next(self._iter_kernel_calls(LANE_COUNT, states, draws[None]))

    def record_updates(self, states: Array, draws: Array, recording: Recording) -> tuple[int, slice] | None:
        """Update the unfinished `states` in place, once for each entry of `draws`, and fill `recording`.

        The keys are the variables, `TIME`, the next stop, and any other state. If a variable becomes non-finite or time
        does not advance, return the step and a range of trajectories that includes the failed one, before that step.
        """
        size, time_row = states.shape[1], self._function.inputs.index(TIME)
        if self.has_callable and size >= _MIN_ARRAY_SIZE:
            return self._record_with_arrays(states, draws, recording, time_row)
        lane_count = 1 if self.has_callable or size % LANE_COUNT else LANE_COUNT
        with np.errstate(all="ignore"):
            (position,) = self._iter_kernel_calls(lane_count, states, draws[None], time_row, recording)
        step, first = divmod(position, size)
        return None if step < 0 else (step, slice(first, first + lane_count))

    def _record_with_arrays(
        self, states: Array, draws: Array, recording: Recording, time_row: int
    ) -> tuple[int, slice] | None:
        outputs = recording.paths.reshape(time_row, -1)
        for step, step_draws in enumerate(draws):
            active = np.flatnonzero(states[time_row] < states[time_row + 1])
            if not len(active):
                break
            selection = active if len(active) < states.shape[1] else slice(None)
            old = states[:, selection]
            new = self._function(*old, *step_draws[:, selection])
            if not (np.isfinite(new[:time_row]).all() and (new[time_row] > old[time_row]).all()):
                return step, slice(None)
            states[:, selection] = new
            due = active[new[time_row] >= new[time_row + 1]]
            outputs[:, recording.offsets[due] + recording.columns[recording.cursors[due]]] = states[:time_row, due]
            recording.cursors[due] += 1
            states[time_row + 1, due] = recording.stops[recording.cursors[due]]
        return None

    def _iter_kernel_calls(
        self,
        lane_count: int,
        states: Array,
        draws: Array,
        time_row: int | None = None,
        recording: Recording | None = None,
    ) -> Iterator[int]:
        """Update `states` with each block of `draws` in turn, and yield the position of a failure, or −1."""
        size, table = states.shape[1], self._draw_table
        has_layout = states.flags.carray and states.dtype == float and not size % lane_count
        if not has_layout or len(states) != len(self._roots) or draws.shape[2:] != (self._draw_count, size):
            raise ValueError(f"The update does not accept states of shape {states.shape} with draws {draws.shape}.")
        if (lane_count, time_row) not in self._kernels:
            source = generate_kernel(self._nodes, self._roots, lane_count, table is not None, time_row)
            self._kernels[lane_count, time_row] = source, np.repeat(self._constants, lane_count)
        source, constants = self._kernels[lane_count, time_row]
        function = load_function(source)
        draws = np.ascontiguousarray(draws, dtype=float if table is None else np.uint8)
        callables = np.array(self._callables, dtype=object)
        state_address, draw_address = states.ctypes.data, draws.ctypes.data
        inputs = [None if x is None else x.ctypes.data for x in (constants, table, callables)]
        outputs: list[int] = [0] * 6
        if recording:
            arrays = recording.stops, recording.columns, recording.cursors, recording.offsets, recording.paths
            outputs = [recording.paths[0].size, *(x.ctypes.data for x in arrays)]
        run = (_PYTHON_PROTOTYPE if self.has_callable else _PROTOTYPE)(function.address)
        step_count, block_bytes = draws.shape[1], draws[:1].nbytes
        for block in range(len(draws)):
            arguments = size, step_count, state_address, draw_address + block * block_bytes, *inputs, *outputs
            yield run(*arguments) if size and step_count else -1

    def _number_values(self) -> tuple[list[Node], list[int], list[float], list[Callable[..., float]]]:
        """Return the distinct nodes in evaluation order, the index of each root, the constants and the callables."""
        inputs = {name: index for index, name in enumerate(self._function.inputs)}
        nodes = [Node("state", (), row) for row in range(len(self._function.roots))]
        nodes += [Node("draw", (), row) for row in range(self._draw_count)]
        indices, constants = {node: index for index, node in enumerate(nodes)}, dict[str, int]()
        callables: dict[Callable[..., float], int] = {}
        reversed_differences: dict[int, int] = {}  # from b − a to an earlier a − b

        def add_node(kind: str, operands: Sequence[int], slot: int = 0) -> int:
            return indices.setdefault(Node(kind, tuple(operands), slot), len(indices))

        def convert_node(node: Expression, operands: list[int]) -> int:
            if node.kind == "symbol":
                return inputs[node.value]
            if node.kind == "number":
                return add_node("number", (), constants.setdefault(repr(node.value), len(constants)))
            if node.kind == "pow" and node.arguments[1].kind == "number" and node.arguments[1].value in range(2, 9):
                power = operands[0]
                for _ in range(int(node.arguments[1].value) - 1):
                    power = add_node("mul", (power, operands[0]))
                return power
            if node.kind in ("sin", "cos") and operands[0] in reversed_differences:  # as in mutual phase coupling
                value = add_node(node.kind, [reversed_differences[operands[0]]])
                return value if node.kind == "cos" else add_node("neg", [value])
            if node.kind == "sub":
                index = add_node("sub", operands)
                if (reverse := indices.get(Node("sub", tuple(operands[::-1])), index)) < index:
                    reversed_differences[index] = reverse
            if node.kind in NATIVE_OPERATIONS:
                return add_node(node.kind, operands)
            function = node.value.evaluate_scalar if node.kind == "call" else partial(_evaluate_operation, node.kind)
            return add_node("call", operands, callables.setdefault(function, len(callables)))

        roots = fold_expressions(self._function.roots, convert_node)
        return list(indices), roots, list(map(float, constants)), list(callables)


def _evaluate_operation(kind: str, *values: float) -> float:
    return float(compile_operation(kind)(*values))

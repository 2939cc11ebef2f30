"""The LLVM IR of a loop that applies an update to every trajectory, once for each step.

The source holds no text and no number from a model: constants are read from a table, so models that differ only in
their parameters share the machine code. Arithmetic is neither reordered nor fused.
"""

from collections.abc import Sequence
from typing import NamedTuple

from .operation_tables import C_FUNCTIONS, FCMP_PREDICATES, INTRINSICS
from .vector_math import define_function, format_splat

_ONE, _ZERO, _INFINITY = format_splat(1), "zeroinitializer", format_splat(float("inf"))
_ARITHMETIC = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv"}
_PREDICATES = {*FCMP_PREDICATES, "and", "or", "not"}
NATIVE_OPERATIONS = {*_ARITHMETIC, *INTRINSICS, *_PREDICATES, *C_FUNCTIONS, "neg", "min", "max", "where", "sign"}

# The loop over the trajectories is the inner one, because the processor overlaps its independent iterations.
_LOOP = """
declare ptr @PyObject_CallFunction(ptr, ptr, ...)
declare double @PyFloat_AsDouble(ptr)
declare void @Py_DecRef(ptr)
define i64 @run(i64 %size, i64 %step_count, ptr %states, ptr %draws, ptr %constants, ptr %table, ptr %callables,
    i64 %variable_stride, ptr %stops, ptr %columns, ptr %cursors, ptr %offsets, ptr %paths) nounwind {{
entry:
  br label %block
block:
  %step = phi i64 [0, %entry], [%next_step, %advance]
  %first = phi i64 [0, %entry], [%next_first, %advance]
  %state = getelementptr double, ptr %states, i64 %first
  %step_size = mul i64 %size, {draw_count}
  %step_offset = mul i64 %step, %step_size
  %draw_offset = add i64 %step_offset, %first
  %draw = getelementptr {draw_type}, ptr %draws, i64 %draw_offset
{body}
  br label %advance
advance:
  %end = add i64 %first, {lane_count}
  %is_last = icmp eq i64 %end, %size
  %next_first = select i1 %is_last, i64 0, i64 %end
  %increment = zext i1 %is_last to i64
  %next_step = add i64 %step, %increment
  %is_done = icmp eq i64 %next_step, %step_count
  br i1 %is_done, label %done, label %block
done:
  ret i64 -1
failed:
  %completed = mul i64 %step, %size
  %position = add i64 %completed, %first
  ret i64 %position
}}
"""
# For each lane that has reached its stop: store the variables, and load the next stop.
_RECORDING = """
  %is_reached = fcmp oge $V {time}, {stop}
  %is_due = and $M %is_reached, %is_active
  %due_lanes = zext $M %is_due to $I
  %any_due = call i1 @llvm.vector.reduce.or($M %is_due)
  br i1 %any_due, label %check_lane, label %recorded
check_lane:
  %lane = phi i64 [0, %store], [%next_lane, %advance_lane]
  %due_lane = extractelement $I %due_lanes, i64 %lane
  %is_lane_due = trunc i64 %due_lane to i1
  br i1 %is_lane_due, label %record, label %advance_lane
record:
  %index = add i64 %first, %lane
  %lane_state = getelementptr double, ptr %states, i64 %index
  %cursor.address = getelementptr i64, ptr %cursors, i64 %index
  %cursor = load i64, ptr %cursor.address
  %column.address = getelementptr i64, ptr %columns, i64 %cursor
  %column = load i64, ptr %column.address
  %offset.address = getelementptr i64, ptr %offsets, i64 %index
  %offset = load i64, ptr %offset.address
  %output_index = add i64 %offset, %column
  %output = getelementptr double, ptr %paths, i64 %output_index
{copies}
  %next_cursor = add i64 %cursor, 1
  store i64 %next_cursor, ptr %cursor.address
  %next_stop.address = getelementptr double, ptr %stops, i64 %next_cursor
  %next_stop = load double, ptr %next_stop.address
  %lane_stop.address = getelementptr double, ptr {stop_address}, i64 %lane
  store double %next_stop, ptr %lane_stop.address
  br label %advance_lane
advance_lane:
  %next_lane = add i64 %lane, 1
  %is_last_lane = icmp eq i64 %next_lane, {lane_count}
  br i1 %is_last_lane, label %recorded, label %check_lane
recorded:"""


class Node(NamedTuple):
    """An operation on earlier nodes, or the "state", "draw", "number" or Python "call" with the number `slot`."""

    kind: str
    operands: tuple[int, ...] = ()
    slot: int = 0


def generate_kernel(
    nodes: Sequence[Node], roots: Sequence[int], lane_count: int, has_table: bool, time_row: int | None
) -> str:
    """Return the module whose function `run` assigns `roots` to the state. `nodes` start with the state.

    With `has_table`, the draws are bytes that index a table. With a `time_row`, the next row is the stop, and the
    earlier rows are recorded at each stop. A Python call requires a `lane_count` of 1.
    """
    builder = _BodyBuilder(nodes, lane_count, has_table)
    if time_row is not None:
        time, stop = builder.get_value(time_row), builder.get_value(time_row + 1)
        builder.lines += [
            f"%is_active = fcmp olt $V {time}, {stop}",
            "%any_active = call i1 @llvm.vector.reduce.or($M %is_active)",
            "br i1 %any_active, label %update, label %advance",
            "update:",
        ]
    for index, node in enumerate(nodes):
        if node.operands or node.kind == "call":
            builder.get_value(index)
    results = [builder.get_value(root) for root in roots]
    if time_row is not None:
        builder.emit_validation(results[:time_row], time, results[time_row])
    for row, root in enumerate(roots):
        if root != row:
            builder.lines.append(f"store $V {results[row]}, ptr {builder.emit_address('%state', row)}, align 8")
    if time_row is not None:
        builder.emit_recording(time_row, results[time_row], stop)
    draw_count, draw_type = sum(node.kind == "draw" for node in nodes), "i8" if has_table else "double"
    parts = [
        _LOOP.format(body="\n".join(builder.lines), draw_count=draw_count, draw_type=draw_type, lane_count=lane_count),
        *(define_function(kind, lane_count) for kind in sorted({node.kind for node in nodes} & C_FUNCTIONS.keys())),
        *(
            f'@format.{count} = private constant [{count + 3} x i8] c"({"d" * count})\\00"'
            for count in sorted({len(node.operands) for node in nodes if node.kind == "call"})
        ),
    ]
    source = "\n".join(parts)
    for placeholder, element in (("$V", "double"), ("$I", "i64"), ("$M", "i1")):
        source = source.replace(placeholder, f"<{lane_count} x {element}>")
    return source


class _BodyBuilder:
    """Emits the instructions of one step. An input is loaded just before its first use."""

    def __init__(self, nodes: Sequence[Node], lane_count: int, has_table: bool) -> None:
        self.nodes, self.lane_count, self.has_table = nodes, lane_count, has_table
        self.lines: list[str] = []
        self._values: dict[int, str] = {}
        self._masks: dict[int, str] = {}

    def get_value(self, index: int) -> str:
        if index not in self._values:
            if self.nodes[index].kind in _PREDICATES:
                self._values[index] = self._emit(f"select $M {self._get_mask(index)}, $V {_ONE}, $V {_ZERO}")
            else:
                self._values[index] = self._emit_node(self.nodes[index])
        return self._values[index]

    def emit_address(self, base: str, row: int, element: str = "double", stride: str = "%size") -> str:
        return self._emit(f"getelementptr {element}, ptr {base}, i64 {self._emit(f'mul i64 {stride}, {row}')}")

    def emit_validation(self, variables: Sequence[str], time: str, new_time: str) -> None:
        """Return from the kernel if, in an active lane, a variable is not finite or time does not advance."""
        is_invalid = self._emit(f"fcmp ule $V {new_time}, {time}")
        for value in variables:
            is_infinite = self._emit(f"fcmp uge $V {self._emit(f'call $V @llvm.fabs($V {value})')}, {_INFINITY}")
            is_invalid = self._emit(f"or $M {is_invalid}, {is_infinite}")
        has_failed = self._emit(f"call i1 @llvm.vector.reduce.or($M {self._emit(f'and $M {is_invalid}, %is_active')})")
        self.lines += [f"br i1 {has_failed}, label %failed, label %store", "store:"]

    def emit_recording(self, time_row: int, time: str, stop: str) -> None:
        stop_address, start = self.emit_address("%state", time_row + 1), len(self.lines)
        for row in range(time_row):
            value = self._emit(f"load double, ptr {self.emit_address('%lane_state', row)}")
            self.lines.append(
                f"store double {value}, ptr {self.emit_address('%output', row, stride='%variable_stride')}"
            )
        copies = "\n".join(self.lines[start:])
        self.lines[start:] = [
            _RECORDING.format(
                time=time, stop=stop, stop_address=stop_address, copies=copies, lane_count=self.lane_count
            )
        ]

    def _emit(self, instruction: str) -> str:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def _get_mask(self, index: int) -> str:
        """Return whether the node is nonzero."""
        if index not in self._masks:
            kind, operands, _ = self.nodes[index]
            if kind in FCMP_PREDICATES:
                instruction = f"fcmp {FCMP_PREDICATES[kind]} $V {', '.join(map(self.get_value, operands))}"
            elif kind in ("and", "or"):
                instruction = f"{kind} $M {', '.join(map(self._get_mask, operands))}"
            elif kind == "not":
                instruction = f"xor $M {self._get_mask(operands[0])}, splat (i1 true)"
            else:
                instruction = f"fcmp une $V {self.get_value(index)}, {_ZERO}"
            self._masks[index] = self._emit(instruction)
        return self._masks[index]

    def _emit_node(self, node: Node) -> str:
        kind, emit, values = node.kind, self._emit, [self.get_value(index) for index in node.operands]
        arguments = ", ".join(f"$V {value}" for value in values)
        match kind:
            case "draw" if self.has_table:
                return self._emit_table_lookup(node.slot)
            case "state" | "draw":
                return emit(f"load $V, ptr {self.emit_address(f'%{kind}', node.slot)}, align 8")
            case "number":
                return emit(f"load $V, ptr {emit(f'getelementptr $V, ptr %constants, i64 {node.slot}')}, align 8")
            case "call":
                return self._emit_python_call(node.slot, values)
            case "neg":
                return emit(f"fneg {arguments}")
            case "where":
                return emit(f"select $M {self._get_mask(node.operands[0])}, $V {values[1]}, $V {values[2]}")
            case "min" | "max":  # a NaN in either operand propagates
                is_first = emit(f"fcmp {'olt' if kind == 'min' else 'ogt'} $V {values[0]}, {values[1]}")
                extreme, is_nan = emit(f"select $M {is_first}, {arguments}"), emit(f"fcmp uno $V {values[0]}, {_ZERO}")
                return emit(f"select $M {is_nan}, $V {values[0]}, $V {extreme}")
            case "sign":
                unit = emit(f"call $V @llvm.copysign($V {_ONE}, {arguments})")
                return emit(f"select $M {emit(f'fcmp one {arguments}, {_ZERO}')}, $V {unit}, {arguments}")
        if kind in _ARITHMETIC:
            return emit(f"{_ARITHMETIC[kind]} $V {', '.join(values)}")
        return emit(f"call $V @{f'llvm.{INTRINSICS[kind]}' if kind in INTRINSICS else f'vector.{kind}'}({arguments})")

    def _emit_table_lookup(self, row: int) -> str:
        emit, address, result = self._emit, self.emit_address("%draw", row, "i8"), "poison"
        for lane in range(self.lane_count):
            byte = emit(f"load i8, ptr {emit(f'getelementptr i8, ptr {address}, i64 {lane}')}")
            entry = emit(f"getelementptr double, ptr %table, i64 {emit(f'zext i8 {byte} to i64')}")
            result = emit(f"insertelement $V {result}, double {emit(f'load double, ptr {entry}')}, i32 {lane}")
        return result

    def _emit_python_call(self, slot: int, values: Sequence[str]) -> str:
        """Call a Python function that returns a float. If it raises, return from the kernel with the exception set."""
        emit = self._emit
        function = emit(f"load ptr, ptr {emit(f'getelementptr ptr, ptr %callables, i64 {slot}')}")
        numbers = "".join(f", double {emit(f'extractelement $V {value}, i32 0')}" for value in values)
        result = emit(
            f"call ptr (ptr, ptr, ...) @PyObject_CallFunction(ptr {function}, ptr @format.{len(values)}{numbers})"
        )
        has_raised, label = emit(f"icmp eq ptr {result}, null"), f"returned{len(self.lines)}"
        self.lines += [f"br i1 {has_raised}, label %failed, label %{label}", f"{label}:"]
        number = emit(f"call double @PyFloat_AsDouble(ptr {result})")
        self.lines.append(f"call void @Py_DecRef(ptr {result})")
        return emit(f"insertelement $V poison, double {number}, i32 0")

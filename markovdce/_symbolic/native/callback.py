"""Evaluation of expressions at one point in machine code, as the callback of an ODE solver.

One bytecode interpreter serves every model, because compiling a model takes longer than solving most models. A program
is compiled once the interpreter has spent as much time on it as that would take.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from itertools import chain
from weakref import WeakKeyDictionary

import numpy as np

from ..._utils.arrays import Array
from ..codegen import CompiledFunction
from ..expressions import Expression
from .loader import load_function
from .scalar_source import OPCODES, generate_interpreter, generate_program

type Instruction = tuple[int, int, int, int]
type PointFunction = Callable[[Array, float], Array]

_MIN_INSTRUCTION_COUNT = 40  # Python evaluates fewer operations in the time of one foreign call
_MAX_EXPANDED_EXPONENT = 5
_MAX_COMPILED_INSTRUCTION_COUNT = 4000
# The time of compilation, in units of the time that it saves in one instruction.
_COMPILATION_OVERHEAD, _COMPILATION_COST = 4_000_000, 20_000


class _Program:
    """Bytecode, and the machine code that runs it. `registers` has the initial value of each register."""

    def __init__(self, values: list[float], instructions: list[Instruction], outputs: list[int]) -> None:
        self._parts, count = (len(values), instructions, outputs), len(instructions)
        words = chain([len(values), 0, 0, 0], *instructions, [OPCODES["halt"], len(outputs), 0, 0], outputs)
        # `halt` loads an operand like any instruction, so the number of results must be a valid register.
        self.code, self.registers = np.fromiter(words, np.int32), np.append(values, np.zeros(count + len(outputs)))
        self.run = _load_interpreter()
        is_compilable = count <= _MAX_COMPILED_INSTRUCTION_COUNT
        self.calls_until_compilation = _COMPILATION_OVERHEAD // count + _COMPILATION_COST if is_compilable else -1

    def compile_instructions(self) -> None:
        """Replace the interpreter by straight-line code."""
        self.run = _load_source(generate_program(*self._parts))


_PROGRAMS: WeakKeyDictionary[CompiledFunction, _Program | None] = WeakKeyDictionary()


def create_callback(function: CompiledFunction) -> PointFunction:
    """Return `function` as f(state vector, time). Every call fills and returns the same array.

    Where a result is NaN or infinite, f may raise ArithmeticError or ValueError instead.
    """
    if function not in _PROGRAMS:
        _PROGRAMS[function] = _assemble_program(function)
    if (program := _PROGRAMS[function]) is None:
        return function.create_solver_callback()
    registers, results, time_index = program.registers.copy(), np.empty(len(function.roots)), len(function.inputs) - 1
    # Each pointer keeps its array alive.
    code, memory, output = (array.ctypes.data_as(ctypes.c_void_p) for array in (program.code, registers, results))
    state_registers, scalars = registers[:time_index], registers.data.cast("B").cast("d")

    def evaluate_point(state: Array, t: float) -> Array:
        state_registers[...], scalars[time_index] = state, t
        program.calls_until_compilation -= 1
        if not program.calls_until_compilation:
            program.compile_instructions()
        if program.run(code, memory, output):
            raise FloatingPointError("A result is NaN or infinite.")
        return results

    return evaluate_point


def create_total_callback(function: CompiledFunction) -> PointFunction:
    """Return a callback that gives NaN or infinity instead of raising. The next call may overwrite its result."""
    callback = create_callback(function)

    def evaluate_point(state: Array, t: float) -> Array:
        try:
            return callback(state, float(t))
        except ArithmeticError, ValueError:
            return function(*state, np.float64(t))

    return evaluate_point


def _assemble_program(function: CompiledFunction) -> _Program | None:
    """Return the bytecode of `function`, or None if Python is faster or an operation has no opcode."""
    nodes, inputs = function.nodes, {name: index for index, name in enumerate(function.inputs)}
    values, operations, registers = [0.0] * len(inputs), [], dict[Expression, int]()
    depths = dict.fromkeys(nodes, 0)
    for node in nodes:
        if node.kind == "symbol":
            registers[node] = inputs[node.value]
        elif node.kind == "number":
            registers[node] = len(values)
            values.append(node.value)
        elif node.kind in OPCODES:
            operations.append(node)
            depths[node] = 1 + max(map(depths.__getitem__, node.arguments))
        else:
            return None
    if len(operations) < _MIN_INSTRUCTION_COUNT:
        return None
    code: list[Instruction] = []
    # Runs of equal and independent operations let the processor predict the branches and overlap the instructions.
    for node in sorted(operations, key=lambda node: (depths[node], node.kind)):
        first, last = registers[node.arguments[0]], registers[operand := node.arguments[-1]]
        if node.kind == "pow" and operand.kind == "number" and operand.value in range(2, _MAX_EXPANDED_EXPONENT + 1):
            free = len(values) + len(code)
            code += ((OPCODES["mul"], first, x, 0) for x in (first, *range(free, free + int(operand.value) - 2)))
        else:
            second = registers[node.arguments[1]] if node.kind == "where" else last
            code.append((OPCODES[node.kind], first, second, last))
        registers[node] = len(values) + len(code) - 1
    return _Program(values, code, [registers[root] for root in function.roots])


@cache
def _load_interpreter() -> Callable[..., float]:
    return _load_source(generate_interpreter())


def _load_source(source: str) -> Callable[..., float]:
    function = load_function(source)
    run = ctypes.PYFUNCTYPE(ctypes.c_double)(function.address)
    run.argtypes, run.engine = None, function.engine  # type: ignore[assignment, attr-defined]  # it owns the code
    return run

"""Translation of jump processes into the tables of the kernel."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...._symbolic.expressions import TIME, ZERO, Expression, apply_operation, fold_expressions, make_symbol
from ...._symbolic.operations import compile_operation
from ...._symbolic.tracing import inline_callables
from ...._utils.arrays import Array
from ..jump_process import JumpProcess
from .kernel import END_REGISTER, FIRST_VARIABLE, ONE_REGISTER, OPERATIONS, TIME_REGISTER, Program
from .time_bounds import WINDOW_END, bound_in_time

_MAX_DENSE_TRANSITION_COUNT = 16
_OPCODES = {kind: index for index, kind in enumerate(OPERATIONS)}

type _Factor = tuple[str, float]  # a count minus an offset
type ExternalCall = tuple[Callable[..., float], list[int]]  # a Python function, and the registers of its arguments


class _Transition(NamedTuple):
    operands: tuple[int, int, int, int, int] = (ONE_REGISTER, ONE_REGISTER, 0, 0, 0)
    factors: tuple[float, float] = (0.0, 0.0)
    changes: Mapping[int, float] = {}  # by register
    inputs: Sequence[int] = ()  # the registers that the rate depends on


class ProgramCompiler:
    """Compiles `processes`, whose variables follow each other in the registers. Their k-th transitions are coupled."""

    def __init__(self, processes: Sequence[JumpProcess]) -> None:
        self._values = [0.0, 0.0, 1.0] + [0.0] * sum(len(process.species) for process in processes)
        self._constants = {1.0: ONE_REGISTER}
        self._code: list[list[int]] = []
        self._formulas = [(0, 0, self._get_constant(0.0))]
        self.external_calls: list[ExternalCall] = []
        self.channel_count = max(1, *(len(process.rates) for process in processes))
        transitions, events, assignments = list[_Transition](), [], list[tuple[int, int]]()
        symbols, offset, triggers_constant = {TIME: TIME_REGISTER, WINDOW_END: END_REGISTER}, FIRST_VARIABLE, []
        for process in processes:
            symbols = symbols | {name: offset + index for index, name in enumerate(process.species)}
            offset += len(process.species)
            for rate, change in zip(inline_callables(process.rates), process.changes, strict=True):
                changes = {process.species[index]: float(change[index]) for index in np.flatnonzero(change)}
                transitions.append(self._compile_transition(rate, changes, symbols, process))
            transitions += [_Transition()] * (self.channel_count - len(process.rates))
            for event in process.events:
                trigger, first = apply_operation("ne", event.trigger, 0), len(assignments)
                assignments += [(symbols[x], self._add_formula(f, symbols)) for x, f in event.assignments.items()]
                conditions = [self._add_formula(formula, symbols) for formula in (trigger, event.delay)]
                priority = self._add_formula(event.priority, symbols) if event.priority else 0
                flags = self._add_register(event.is_initially_true), event.is_persistent, event.uses_trigger_values
                events.append([*conditions, priority, first, len(assignments), *flags])
                if TIME in trigger.names:
                    triggers_constant.append((apply_operation("eq", *bound_in_time(trigger)), symbols))
        has_timed_rates = any(item.operands[4] for item in transitions)
        is_small = len(processes) == 1 and len(transitions) <= _MAX_DENSE_TRANSITION_COUNT
        constancy_formula = self._add_conjunction(triggers_constant) if triggers_constant else 0
        self.program = Program(
            _build_table(self._code, 5),
            _build_table(self._formulas, 3),
            _build_table([item.operands for item in transitions], 5),
            np.array([item.factors for item in transitions]),
            *_tabulate_changes(transitions),
            *_tabulate_dependents(transitions, self.channel_count),
            _build_table(events, 8).astype(np.int64),
            _build_table(assignments, 2),
            constancy_formula,
            has_timed_rates or bool(triggers_constant),
            is_small and not (self._code or events or has_timed_rates) and all(x.factors[0] >= 0 for x in transitions),
        )
        self.initial_registers = np.array(self._values)

    def _add_register(self, value: float = 0.0) -> int:
        self._values.append(float(value))
        return len(self._values) - 1

    def _get_constant(self, value: float) -> int:
        if value not in self._constants:
            self._constants[value] = self._add_register(value)
        return self._constants[value]

    def _add_instruction(self, opcode: int, operands: Sequence[int]) -> int:
        self._code.append([opcode, self._add_register(), *[*operands, 0, 0, 0][:3]])
        return self._code[-1][1]

    def _emit_code(self, formula: Expression, symbols: Mapping[str, int]) -> int:
        """Append the instructions of `formula`, and return the register of its value."""

        def emit_node(node: Expression, operands: list[int]) -> int:
            if node.kind in ("symbol", "number"):
                return symbols[node.value] if node.kind == "symbol" else self._get_constant(node.value)
            if node.kind == "pow" and node.arguments[1].kind == "number" and node.arguments[1].value in (2, 3, 4):
                power = operands[0]
                for _ in range(int(node.arguments[1].value) - 1):
                    power = self._add_instruction(_OPCODES["mul"], [power, operands[0]])
                return power
            if node.kind in _OPCODES:
                return self._add_instruction(_OPCODES[node.kind], operands)
            function = node.value.evaluate_scalar if node.kind == "call" else compile_operation(node.kind)
            self.external_calls.append((function, operands))
            return self._add_instruction(len(OPERATIONS) + len(self.external_calls) - 1, [])

        return fold_expressions([formula], emit_node)[0]

    def _add_formula(self, formula: Expression, symbols: Mapping[str, int]) -> int:
        return self._add_conjunction([(formula, symbols)])

    def _add_conjunction(self, terms: Sequence[tuple[Expression, Mapping[str, int]]]) -> int:
        """Return the index of a new formula: the only one of `terms`, or their logical conjunction."""
        begin, (result, *others) = len(self._code), [self._emit_code(*term) for term in terms]
        for other in others:
            result = self._add_instruction(_OPCODES["and"], [result, other])
        self._formulas.append((begin, len(self._code), result))
        return len(self._formulas) - 1

    def _compile_transition(
        self, rate: Expression, changes: Mapping[str, float], symbols: Mapping[str, int], process: JumpProcess
    ) -> _Transition:
        consumed = {name: -change for name, change in changes.items() if change < 0}
        inputs = [symbols[name] for name in (rate.names | consumed.keys()) - {TIME}]
        register_changes = {symbols[name]: change for name, change in changes.items()}
        coefficient, factors = _factorize_rate(rate) or (1.0, None)
        if factors is not None and _is_mass_action(factors, consumed) and process.real_valued.isdisjoint(rate.names):
            first, second = [*(symbols[name] for name, _ in factors), ONE_REGISTER, ONE_REGISTER][:2]
            offset = factors[-1][1] if factors else 0.0
            return _Transition((first, second, 0, 0, 0), (coefficient, offset), register_changes, inputs)
        for name, count in consumed.items():  # a transition that would make a count negative has the rate 0
            rate = apply_operation("where", apply_operation("ge", make_symbol(name), count), rate, ZERO)
        exact_formula = self._add_formula(rate, symbols) if TIME in rate.names else 0
        begin, result = len(self._code), self._emit_code(bound_in_time(rate)[1], symbols)
        operands = result, ONE_REGISTER, begin, len(self._code), exact_formula
        return _Transition(operands, (1.0, 0.0), register_changes, inputs)


def _factorize_rate(rate: Expression) -> tuple[float, list[_Factor]] | None:
    """Return `rate` as a coefficient times sorted factors x and x - 1, or None if it has another form."""

    def factorize_node(
        node: Expression, operands: list[tuple[float, list[_Factor]] | None]
    ) -> tuple[float, list[_Factor]] | None:
        match node.kind, operands:
            case "number", _:
                return node.value, []
            case "symbol", _ if node.value != TIME:
                return 1.0, [(node.value, 0.0)]
            case "mul", [(a, first), (b, second)]:
                return a * b, sorted(first + second)
            case "div", [(a, factors), (b, [])] if b:
                return a / b, factors
            case "sub", [(a, [(name, 0.0)]), (b, [])] if a == b:
                return a, [(name, 1.0)]
            case "max", [(a, [factor]), (0.0, [])] if a > 0:  # `_is_mass_action` requires x beside x - 1
                return a, [factor]
        return None

    return fold_expressions([rate], factorize_node)[0]


def _is_mass_action(factors: list[_Factor], consumed: Mapping[str, float]) -> bool:
    """Return whether the product of `factors` has an order up to 2, is >= 0, and is 0 without the `consumed` counts."""
    is_nonnegative = all((name, 0.0) in factors for name, _ in factors)
    return len(factors) <= 2 and is_nonnegative and all((x, count - 1) in factors for x, count in consumed.items())


def _build_table(rows: Sequence[Sequence[int]], column_count: int) -> Array:
    return np.array(rows, dtype=np.uint32).reshape(-1, column_count)


def _tabulate_changes(transitions: Sequence[_Transition]) -> tuple[Array, Array]:
    shape = len(transitions), max(len(item.changes) for item in transitions)
    registers, changes = np.full(shape, END_REGISTER, np.uint32), np.zeros(shape)
    for row, item in enumerate(transitions):
        count = len(item.changes)
        registers[row, :count], changes[row, :count] = list(item.changes), list(item.changes.values())
    return registers, changes


def _tabulate_dependents(transitions: Sequence[_Transition], channel_count: int) -> tuple[Array, Array]:
    readers: dict[int, set[int]] = defaultdict(set)
    for index, item in enumerate(transitions):
        for register in item.inputs:
            readers[register].add(index % channel_count)
    rows = [
        sorted(set().union(*(readers[x] for item in transitions[channel::channel_count] for x in item.changes)))
        for channel in range(channel_count)
    ]
    rows.append(list(range(channel_count)))
    starts = np.cumsum([0, *map(len, rows)], dtype=np.uint32)
    return starts, np.array([channel for row in rows for channel in row], np.uint32)

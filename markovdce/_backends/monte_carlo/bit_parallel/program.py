"""Compilation of update rules to a bit-parallel program, which `kernels.run_program` interprets.

A variable is stored as its label index in binary, one bit plane for each digit. Register 0 is false. Then follow the
current planes, the next planes and the temporary registers. The literal of register r is 2 r, and its negation 2 r + 1.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from ...._chain.mechanisms.circuit import FALSE, TRUE, CircuitBuilder
from ...._chain.mechanisms.logical_rule import LogicalRule
from ...._chain.mechanisms.tables import UpdateRule
from ...._utils.arrays import Array

AND, FLIP, DRAW = range(3)  # FLIP is XOR with a Bernoulli mask; DRAW samples a table row for each selected trajectory
BLOCK_WORDS = 32
BLOCK_SIZE = 64 * BLOCK_WORDS
POOL_WORDS = 2**10
_MAX_POOL_COUNT = 1024  # beyond these two limits, a binary table is sampled one trajectory at a time
_MAX_CIRCUIT_ROWS = 512
_NOISE_SALT, _TABLE_SALT, _RATE_SALT, _CUT_SALT, _FUNCTION_SALT = range(5)


class Program(NamedTuple):
    """The arrays that the interpreter reads. A segment is the code that updates one variable."""

    instructions: Array  # operation, output register, literal, argument (a literal, pool or draw), salt
    segments: Array  # range of instructions, range of planes, literal of the trajectories that accept the update
    draws: Array  # range of operands, offset in `thresholds`, thresholds in a row, output bits
    operands: Array  # register, stride in `thresholds`
    thresholds: Array  # cumulative probabilities, in units of 2**-63
    pools: Array
    pool_thresholds: Array  # the probability that a pool is applied, in units of 2**-40
    register_count: int


class Cut(NamedTuple):
    """Parents that a rule reads from an independent sample. `probabilities` is indexed by the code of their planes."""

    parents: list[int]
    probabilities: Array


def allocate_planes(sizes: Mapping[int, int]) -> dict[int, range]:
    """Return the bit planes of each axis, in order."""
    bit_counts = [(size - 1).bit_length() for size in sizes.values()]
    stops = accumulate(bit_counts)
    return {axis: range(stop - count, stop) for axis, count, stop in zip(sizes, bit_counts, stops, strict=True)}


@cache
def _get_bit_ranks() -> Array:
    return np.random.default_rng(0).permutation(64 * POOL_WORDS).astype(np.int32)


@lru_cache(maxsize=64)
def _create_pool(probability: float) -> tuple[Array, int]:
    """Return random bits, repeated twice, and a threshold for using them.

    A window at a uniform offset and rotation gives each trajectory a bit that is set with exactly `probability`,
    independently in each event. The weak dependence between trajectories is confined to their block.
    """
    count = math.ceil(probability * 64 * POOL_WORDS)
    bits = _get_bit_ranks() < count
    return np.tile(np.packbits(bits).view(np.uint64), 2), round(2**40 * probability * len(bits) / count)


class ProgramBuilder:
    """A program under construction, on the axes in `sizes`. The parent `axis_count` + i is the next value of axis i."""

    def __init__(self, sizes: Mapping[int, int], axis_count: int):
        self._sizes, self._axis_count, self._planes = sizes, axis_count, allocate_planes(sizes)
        self._plane_count = sum(map(len, self._planes.values()))
        self._instructions: list[tuple[int, ...]] = []
        self._segments: list[tuple[int, ...]] = []
        self._draws: list[tuple[int, ...]] = []
        self._operands: list[tuple[int, int]] = []
        self._thresholds, self._threshold_count = [np.zeros(0, dtype=np.uint64)], 0
        self._pool_indices = {0.5: 0}
        self._register_count = self._next_register = 1 + 2 * self._plane_count
        self._axis = 0
        self.draw_work = 0  # for each trajectory, if every segment runs once

    def add_rule(
        self, axis: int, rule: UpdateRule, acceptance: float = 1.0, is_coupled: bool = False, cut: Cut | None = None
    ) -> None:
        """Add the segment of `axis`. If `is_coupled`, one uniform number selects the next value by its quantile."""
        start, self._axis, self._next_register = len(self._instructions), axis, 1 + 2 * self._plane_count
        registers = {parent: self._get_registers(parent) for parent in rule.parents}
        if cut is not None:
            sample = self._allocate_registers(sum(len(registers[parent]) for parent in cut.parents))
            self._add_draw([], cut.probabilities, sample, TRUE, _CUT_SALT)
            for parent in cut.parents:
                registers[parent], sample = sample[: len(registers[parent])], sample[len(registers[parent]) :]
        inputs, outputs = list(registers.values()), self._get_registers(self._axis_count + axis)
        definition = rule.definition
        if isinstance(definition, LogicalRule) and not (is_coupled and len(definition.weights) > 1):
            self._add_logical_rule(definition, inputs, outputs, is_coupled)
        elif not is_coupled and len(inputs) == 1 and np.array_equal(rule.table, np.eye(rule.size)):
            self._instructions += [(AND, output, 2 * bit, TRUE, 0) for output, bit in zip(outputs, *inputs)]  # noqa: B905
        elif not is_coupled and self._fits_circuit(rule.table):
            self._add_binary_table(rule.table, inputs, outputs.start)
        else:
            self._add_draw(inputs, rule.table, outputs, TRUE, _TABLE_SALT)
        condition = TRUE if acceptance == 1 else 2 * self._add_mask(acceptance, _RATE_SALT)
        planes = self._planes[axis]
        self._segments.append((start, len(self._instructions), planes.start, planes.stop, condition))

    def build_program(self) -> Program:
        pools, pool_thresholds = zip(*map(_create_pool, self._pool_indices), strict=True)
        tables = self._instructions, self._segments, self._draws
        instructions, segments, draws = (np.array(rows, dtype=np.int64).reshape(-1, 5) for rows in tables)
        return Program(
            instructions,
            segments,
            draws,
            np.array(self._operands, dtype=np.uint64).reshape(-1, 2),
            np.concatenate(self._thresholds),
            np.concatenate(pools),
            np.array(pool_thresholds, dtype=np.uint64),
            self._register_count,
        )

    def _get_registers(self, parent: int) -> range:
        is_next, axis = divmod(parent, self._axis_count)
        offset, planes = 1 + is_next * self._plane_count, self._planes[axis]
        return range(offset + planes.start, offset + planes.stop)

    def _allocate_registers(self, count: int) -> range:
        self._next_register += count
        self._register_count = max(self._register_count, self._next_register)
        return range(self._next_register - count, self._next_register)

    def _add_flip(self, output: int, literal: int, probability: float, salt: int) -> None:
        if probability:
            pool = self._pool_indices.setdefault(probability, len(self._pool_indices))
            self._instructions.append((FLIP, output, literal, pool, 1 + (self._axis << 24) + salt))
        else:
            self._instructions.append((AND, output, literal, TRUE, 0))

    def _add_mask(self, probability: float, salt: int) -> int:
        (register,) = self._allocate_registers(1)
        self._add_flip(register, FALSE, probability, salt)
        return register

    def _add_draw(self, inputs: Sequence[range], table: Array, outputs: range, condition: int, salt: int) -> None:
        cumulative = np.cumsum(table, axis=-1)
        thresholds = np.ascontiguousarray(cumulative[..., :-1] / cumulative[..., -1:] * 2.0**63, dtype=np.uint64)
        start = len(self._operands)
        for index, registers in enumerate(inputs):
            stride = math.prod(thresholds.shape[index + 1 :])
            self._operands += [(register, stride << bit) for bit, register in enumerate(registers)]
        self._instructions.append((DRAW, outputs.start, condition, len(self._draws), 1 + (self._axis << 24) + salt))
        self._draws.append((start, len(self._operands), self._threshold_count, table.shape[-1] - 1, len(outputs)))
        self._thresholds.append(thresholds.ravel())
        self._threshold_count += thresholds.size
        if condition == TRUE:
            self.draw_work += 20 + 3 * (len(self._operands) - start + table.shape[-1])

    def _fits_circuit(self, table: Array) -> bool:
        if table.shape[-1] != 2 or table.size > 2 * _MAX_CIRCUIT_ROWS:
            return False
        return len(self._pool_indices.keys() | set(table.min(axis=-1).ravel().tolist())) <= _MAX_POOL_COUNT

    def _add_binary_table(self, table: Array, inputs: list[range], output: int) -> None:
        """Select the more probable value of each row, and flip it with the probability of the other."""
        circuit, probabilities = CircuitBuilder(), table.min(axis=-1).ravel().tolist()
        masks = {p: self._add_mask(p, _FUNCTION_SALT + index) for index, p in enumerate(set(probabilities) - {0})}
        flips = [circuit.add_threshold(str(masks[p]), 1, 2) if p else FALSE for p in probabilities]
        value, flip = (
            _select_row(circuit, inputs, table.shape[:-1], rows)
            for rows in (table.argmax(axis=-1).ravel().tolist(), flips)
        )
        used = [*(register for group in inputs for register in group), *masks.values()]
        (literal,) = self._add_gates(circuit, used, [circuit.add_choice(value, flip ^ 1, flip)])
        self._add_flip(output, literal, 0, _NOISE_SALT)

    def _add_logical_rule(self, rule: LogicalRule, inputs: list[range], outputs: range, is_coupled: bool) -> None:
        circuit = CircuitBuilder()
        conditions = [
            _compare_level(circuit, registers, level)
            for registers, size in zip(inputs, rule.parent_sizes, strict=True)
            for level in range(1, size)
        ]
        functions = rule.add_to_circuit(circuit, conditions)
        used, levels, remaining = [register for group in inputs for register in group], functions[0], rule.weights[0]
        for index, weight in enumerate(rule.weights[1:], 1):
            remaining += weight
            used.append(self._add_mask(weight / (remaining or 1), _FUNCTION_SALT + index))
            choice = circuit.add_threshold(str(used[-1]), 1, 2)
            levels = tuple(circuit.add_choice(choice, *pair) for pair in zip(functions[index], levels, strict=True))
        equalities = [
            circuit.add_and(low, high ^ 1) for low, high in zip((TRUE, *levels), (*levels, FALSE), strict=True)
        ]
        bits = [
            circuit.add_any(literal for level, literal in enumerate(equalities) if level >> bit & 1)
            for bit in range(len(outputs))
        ]
        flips_bit = rule.size == 2 and not is_coupled
        for output, literal in zip(outputs, self._add_gates(circuit, used, bits), strict=True):
            self._add_flip(output, literal, rule.noise * flips_bit, _NOISE_SALT)
        if is_coupled:
            self._add_draw([outputs], rule.channel, outputs, TRUE, _TABLE_SALT)
        elif rule.noise and rule.size > 2:
            condition = 2 * self._add_mask(rule.noise, _NOISE_SALT)
            self._add_draw([outputs], 1 - np.eye(rule.size), outputs, condition, _TABLE_SALT)

    def _add_gates(self, circuit: CircuitBuilder, inputs: list[int], outputs: list[int]) -> list[int]:
        """Emit the gates of `outputs`, reusing each register after its last use. Return the literals of `outputs`."""
        gates, outputs = circuit.extract_circuit([(str(register), 1) for register in inputs], outputs)
        last_use = {literal >> 1: index for index, gate in enumerate([*gates, outputs]) for literal in gate}
        registers, available = [0, *inputs], list[int]()
        for index, gate in enumerate(gates):
            registers.append(available.pop() if available else self._allocate_registers(1).start)
            literals = [2 * registers[literal >> 1] + (literal & 1) for literal in gate]
            self._instructions.append((AND, registers[-1], *literals, 0))
            signals = {literal >> 1 for literal in gate}
            available += [registers[signal] for signal in signals if signal > len(inputs) and last_use[signal] == index]
        return [2 * registers[literal >> 1] + (literal & 1) for literal in outputs]


def _select_row(circuit: CircuitBuilder, inputs: list[range], sizes: tuple[int, ...], literals: list[int]) -> int:
    """Return the literal that equals the entry of `literals`, a table in C order, at the values of `inputs`."""
    for registers, size in zip(inputs[::-1], sizes[::-1], strict=True):
        selected = literals[::size]
        for level in range(1, size):
            condition = _compare_level(circuit, registers, level)
            pairs = zip(literals[level::size], selected, strict=True)
            selected = [high if high == low else circuit.add_choice(condition, high, low) for high, low in pairs]
        literals = selected
    return literals[0]


def _compare_level(circuit: CircuitBuilder, registers: range, level: int) -> int:
    """Return the literal of ``value >= level``, where `registers` are the bits of the value."""
    result = TRUE
    for bit, register in enumerate(registers):
        literal = circuit.add_threshold(str(register), 1, 2)
        result = circuit.add_and(literal, result) if level >> bit & 1 else circuit.add_or(literal, result)
    return result

"""A mechanism that is stored as a logical expression, and converted to a table only on request."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import batched

import numpy as np

from ..._utils import memory
from ..._utils.arrays import Array, make_read_only
from .circuit import CircuitBuilder, Gates, evaluate_circuit

_BATCH_BITS = 2**28  # the total size of the signals of one batch of states
_MAX_BATCH_SIZE = 2**18


@dataclass(frozen=True)
class LogicalRule:
    """The next level of a variable, as a circuit of the levels of its parents. It can replace a table.

    The inputs of `gates` are the conditions ``parent >= level``, for each parent in order and each level from 1.
    An update selects function i with probability `weights[i]`. The literal `outputs[i][level - 1]` is the condition
    ``result >= level``. With probability `noise`, the result is then replaced by another level, drawn uniformly.
    """

    parent_sizes: tuple[int, ...]
    gates: Gates
    outputs: tuple[tuple[int, ...], ...]
    weights: tuple[float, ...] = (1.0,)
    noise: float = 0.0

    @classmethod
    def from_distribution(cls, probabilities: Array) -> LogicalRule:
        """Return the rule without parents that draws a level from `probabilities`."""
        levels = np.flatnonzero(probabilities).tolist()
        outputs = tuple(tuple(int(value >= level) for level in range(1, len(probabilities))) for value in levels)
        return cls((), (), outputs, tuple(probabilities[levels].tolist()))

    @property
    def size(self) -> int:
        """The number of levels."""
        return len(self.outputs[0]) + 1

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of `table`."""
        return (*self.parent_sizes, self.size)

    @property
    def channel(self) -> Array:
        """The probability of each next level (column), given the result of the function (row)."""
        if self.size == 1:
            return np.ones((1, 1))
        return np.where(np.eye(self.size, dtype=bool), 1 - self.noise, self.noise / (self.size - 1))

    @cached_property
    def table(self) -> Array:
        """The conditional probability table, indexed as ``table[parent levels..., next level]``."""
        row_count = math.prod(self.parent_sizes)
        task = f"The table of a rule with {len(self.parent_sizes)} inputs"
        memory.require_bytes(32 * row_count * self.size, task, "Fix some of its inputs with `do`.")
        table = np.empty((row_count, self.size))
        for first in range(0, row_count, _MAX_BATCH_SIZE):
            rows = np.arange(first, min(first + _MAX_BATCH_SIZE, row_count))
            columns = np.unravel_index(rows, self.parent_sizes) if self.parent_sizes else ()
            table[first : first + len(rows)] = self.compute_probabilities(columns, len(rows))
        return make_read_only(table.reshape(self.shape))

    def __getstate__(self) -> dict[str, object]:
        return {key: value for key, value in vars(self).items() if key != "table"}

    def compute_probabilities(self, columns: Sequence[Array], row_count: int) -> Array:
        """Return the distribution of the next level for each of `row_count` rows. `columns` has the parents' levels."""
        levels, channel = self.compute_levels(columns, row_count), self.channel
        probabilities = (self.weights[0] * channel).take(levels[0], axis=0)
        for weight, level in zip(self.weights[1:], levels[1:], strict=True):
            probabilities += (weight * channel).take(level, axis=0)
        return probabilities

    def compute_levels(self, columns: Sequence[Array], row_count: int) -> Array:
        """Return the result of each function before noise, indexed [function, row]."""
        levels = np.zeros((len(self.outputs), row_count), dtype=np.min_scalar_type(self.size))
        batch_size = min(_MAX_BATCH_SIZE, max(64, _BATCH_BITS // (len(self.gates) + 1)))
        outputs = [literal for function in self.outputs for literal in function]
        for first in range(0, row_count, batch_size):
            rows, width = slice(first, first + batch_size), min(batch_size, row_count - first)
            inputs = [
                int.from_bytes(np.packbits(column[rows] >= level, bitorder="little").tobytes(), "little")
                for column, size in zip(columns, self.parent_sizes, strict=True)
                for level in range(1, size)
            ]
            for index, bits in enumerate(evaluate_circuit(self.gates, inputs, outputs, (1 << width) - 1)):
                packed = np.frombuffer(bits.to_bytes(width // 8 + 1, "little"), dtype=np.uint8)
                levels[index // (self.size - 1), rows] += np.unpackbits(packed, count=width, bitorder="little")
        return levels

    def add_to_circuit(self, builder: CircuitBuilder, inputs: Sequence[int]) -> list[tuple[int, ...]]:
        """Copy the gates into `builder`, with the literals `inputs`, and return the new `outputs`."""
        literals = builder.add_circuit(self.gates, inputs, [literal for row in self.outputs for literal in row])
        return list(batched(literals, self.size - 1, strict=True)) if self.size > 1 else list(self.outputs)

    def substitute_parents(self, levels: Mapping[int, int]) -> tuple[list[int], LogicalRule]:
        """Fix the parents whose indices are the keys of `levels`. Return the remaining indices and the new rule."""
        builder = CircuitBuilder()
        inputs = [
            int(levels[index] >= level) if index in levels else builder.add_threshold(str(index), level, size)
            for index, size in enumerate(self.parent_sizes)
            for level in range(1, size)
        ]
        sizes = {str(index): size for index, size in enumerate(self.parent_sizes)}
        parents, rule = extract_rule(builder, self.add_to_circuit(builder, inputs), sizes, self.weights)
        return list(map(int, parents)), replace(rule, noise=self.noise)


def extract_rule(
    builder: CircuitBuilder,
    outputs: Sequence[Sequence[int]],
    sizes: Mapping[str, int],
    weights: Sequence[float] = (1.0,),
) -> tuple[list[str], LogicalRule]:
    """Return the parents, in the order of `sizes`, and the rule whose functions are the literals `outputs`."""
    flat_outputs = [literal for function in outputs for literal in function]
    used = builder.find_variables(flat_outputs)
    parents = [name for name in sizes if name in used]
    inputs = [(name, level) for name in parents for level in range(1, sizes[name])]
    gates, literals = builder.extract_circuit(inputs, flat_outputs)
    width = len(outputs[0])
    functions = tuple(tuple(literals[index * width : (index + 1) * width]) for index in range(len(outputs)))
    return parents, LogicalRule(tuple(sizes[name] for name in parents), gates, functions, tuple(weights))

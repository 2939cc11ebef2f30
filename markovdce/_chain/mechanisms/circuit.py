"""And-inverter graphs, which store Boolean expressions of any depth and in-degree.

A signal is a constant, an input or a gate. Signal 0 is false, the next signals are the inputs, and each further signal
is the AND of two earlier literals. The literal of signal s is 2 s, and that of its negation is 2 s + 1.
"""

from collections.abc import Iterable, Sequence
from functools import reduce

FALSE, TRUE = 0, 1

type Gates = tuple[tuple[int, int], ...]


class CircuitBuilder:
    """A circuit under construction. Equal subexpressions share one gate, and constants are folded.

    Its inputs are the conditions ``variable >= level``. They are numbered by `extract_circuit`.
    """

    def __init__(self) -> None:
        self._signals: list[tuple[int, int] | None] = [None]  # the operands of each gate
        self._gate_literals: dict[tuple[int, int], int] = {}
        self._input_literals: dict[tuple[str, int], int] = {}

    def add_threshold(self, name: str, level: int, size: int) -> int:
        """Return the literal of ``name >= level``, for a variable with the levels 0 to `size` - 1."""
        if not 0 < level < size:
            return TRUE if level <= 0 else FALSE
        if (name, level) not in self._input_literals:
            self._input_literals[name, level] = 2 * len(self._signals)
            self._signals.append(None)
        return self._input_literals[name, level]

    def add_and(self, left: int, right: int) -> int:
        if left > right:
            left, right = right, left
        if left == FALSE or left ^ right == 1:
            return FALSE
        if left in (TRUE, right):
            return right
        literal = self._gate_literals.setdefault((left, right), 2 * len(self._signals))
        if literal == 2 * len(self._signals):
            self._signals.append((left, right))
        return literal

    def add_or(self, left: int, right: int) -> int:
        return self.add_and(left ^ 1, right ^ 1) ^ 1

    def add_all(self, literals: Iterable[int]) -> int:
        return reduce(self.add_and, literals, TRUE)

    def add_any(self, literals: Iterable[int]) -> int:
        return reduce(self.add_or, literals, FALSE)

    def add_choice(self, condition: int, if_true: int, if_false: int) -> int:
        return self.add_or(self.add_and(condition, if_true), self.add_and(condition ^ 1, if_false))

    def add_count_threshold(self, literals: Sequence[int], minimum: int) -> int:
        """Return the literal that is true if at least `minimum` of `literals` are."""
        if not 0 < minimum <= len(literals):
            return TRUE if minimum <= 0 else FALSE
        at_least = [TRUE] + [FALSE] * minimum
        for literal in literals:
            for count in range(minimum, 0, -1):
                at_least[count] = self.add_or(at_least[count], self.add_and(at_least[count - 1], literal))
        return at_least[minimum]

    def add_circuit(self, gates: Gates, inputs: Sequence[int], outputs: Sequence[int]) -> list[int]:
        """Copy a circuit whose inputs are the literals `inputs`, and return the new literals of its `outputs`."""
        literals = [FALSE, *inputs]
        for left, right in gates:
            literals.append(self.add_and(literals[left >> 1] ^ left & 1, literals[right >> 1] ^ right & 1))
        return [literals[output >> 1] ^ output & 1 for output in outputs]

    def find_variables(self, outputs: Sequence[int]) -> set[str]:
        """Return the variables that occur in the expressions of `outputs`."""
        used = self._find_used_signals(outputs)
        return {name for (name, _), literal in self._input_literals.items() if literal >> 1 in used}

    def extract_circuit(self, inputs: Sequence[tuple[str, int]], outputs: Sequence[int]) -> tuple[Gates, list[int]]:
        """Return the gates that `outputs` use, and their literals, with the (variable, level) `inputs` in order."""
        renamed = {self._input_literals.get(key, 0) >> 1: 2 * signal for signal, key in enumerate(inputs, 1)} | {0: 0}
        gates: list[tuple[int, int]] = []
        for signal in sorted(self._find_used_signals(outputs)):
            if operands := self._signals[signal]:
                left, right = operands
                gates.append((renamed[left >> 1] | left & 1, renamed[right >> 1] | right & 1))
                renamed[signal] = 2 * (len(inputs) + len(gates))
        return tuple(gates), [renamed[output >> 1] | output & 1 for output in outputs]

    def _find_used_signals(self, outputs: Sequence[int]) -> set[int]:
        used, pending = set(), list(outputs)
        while pending:
            if (signal := pending.pop() >> 1) not in used:
                used.add(signal)
                pending += self._signals[signal] or ()
        return used


def evaluate_circuit(gates: Gates, inputs: Sequence[int], outputs: Sequence[int], all_ones: int = 1) -> list[int]:
    """Return the values of `outputs`. Each value is a bit vector with the width of `all_ones`."""
    values, masks = [0, *inputs], (0, all_ones)
    for left, right in gates:
        first, second = values[left >> 1], values[right >> 1]
        values.append((first ^ all_ones if left & 1 else first) & (second ^ all_ones if right & 1 else second))
    return [values[output >> 1] ^ masks[output & 1] for output in outputs]

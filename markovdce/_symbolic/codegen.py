"""Code generation: expression trees as Python functions of arrays or of scalars."""

import struct
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from .._utils.arrays import Array
from .expressions import Expression, iter_nodes
from .operations import OPERATIONS, compile_function

_MAX_NESTED_LENGTH = 200  # characters; keeps the source within Python's limit on nested parentheses


def generate_statements(
    roots: Sequence[Expression], inputs: Sequence[str], scalar: bool
) -> tuple[list[str], list[str], dict[str, Any]]:
    """Return the statements, the source of each root, and the callables by name. `inputs` are named x0, x1, ..."""
    arguments = {name: f"x{index}" for index, name in enumerate(inputs)}
    nodes = list(iter_nodes(roots))
    use_counts = Counter([*roots, *(argument for node in nodes for argument in node.arguments)])
    lines: list[str] = []
    callables: dict[str, Any] = {}
    source: dict[Expression, str] = {}

    def store_temporary(text: str) -> str:
        if text.isidentifier():
            return text
        lines.append(f"v{len(lines)} = {text}")
        return f"v{len(lines) - 1}"

    for node in nodes:
        operands = [source[argument] for argument in node.arguments]
        if not node.arguments and node.kind != "call":
            source[node] = arguments[node.value] if node.kind == "symbol" else f"({node.value!r})"
            continue
        if node.kind == "call":
            name = f"callable{len(callables)}"
            callables[name] = node.value.evaluate_scalar if scalar else node.value
            text = f"{name}({', '.join(operands)})"
        elif node.kind == "pow" and node.arguments[1].kind == "number" and node.arguments[1].value in (2, 3, 4, 5):
            text = f"({' * '.join([store_temporary(operands[0])] * int(node.arguments[1].value))})"
        else:
            template = OPERATIONS[node.kind].scalar if scalar else OPERATIONS[node.kind].array
            text = template.format(*(map(store_temporary, operands) if template.count("{0}") > 1 else operands))
        source[node] = store_temporary(text) if use_counts[node] > 1 or len(text) > _MAX_NESTED_LENGTH else text
    return lines, [source[root] for root in roots], callables


class CompiledFunction:
    """Several expressions compiled into one function of the symbols in `inputs`."""

    def __init__(self, roots: Sequence[Expression], inputs: Sequence[str]) -> None:
        self.roots, self.inputs = list(roots), list(inputs)

    def __call__(self, *values: Any) -> Array:
        """Return one row for each root, over the broadcast `values`. NaN and inf propagate without warnings."""
        result = np.empty((len(self.roots), *np.broadcast_shapes(*map(np.shape, values))))
        with np.errstate(all="ignore"):
            for index, row in enumerate(self._array_function(*values)):
                result[index, ...] = row if np.ndim(row) < result.ndim else row.item()
        return result

    @cached_property
    def nodes(self) -> list[Expression]:
        """The distinct nodes of `roots`, in post-order."""
        return list(iter_nodes(self.roots))

    @cached_property
    def has_callable(self) -> bool:
        return any(node.kind == "call" for node in self.nodes)

    @cached_property
    def used_inputs(self) -> set[str]:
        return {node.value for node in self.nodes if node.kind == "symbol"}

    @cached_property
    def _array_function(self) -> Callable[..., Any]:
        lines, results, callables = generate_statements(self.roots, self.inputs, scalar=False)
        signature = f"def f({', '.join(f'x{index}' for index in range(len(self.inputs)))}):"
        return_line = f"return ({''.join(f'{result}, ' for result in results)})"
        return compile_function("\n    ".join([signature, *lines, return_line]), "f", **callables)

    def create_solver_callback(self) -> Callable[[Array, float], Array]:
        """Return the fast version for floats, f(state vector, time). It may raise instead of returning NaN or inf.

        Every call fills and returns the same array, which is faster than converting a tuple.
        """
        result = np.empty(len(self.roots))
        pack_into = struct.Struct(f"{len(result)}d").pack_into
        return self._callback_factory(pack_into, result.data, result)

    @cached_property
    def _callback_factory(self) -> Callable[..., Any]:
        lines, results, callables = generate_statements(self.roots, self.inputs, scalar=True)
        *arguments, time_argument = (f"x{index}" for index in range(len(self.inputs)))
        body = [f"[{', '.join(arguments)}] = point.tolist()", *lines]
        body += [f"fill(memory, 0, {', '.join(results)})", "return result"]
        inner = "\n        ".join([f"def f(point, {time_argument}):", *body])
        source = f"def bind(fill, memory, result):\n    {inner}\n    return f"
        return compile_function(source, "bind", **callables)

    def __reduce__(self) -> tuple[Any, ...]:
        return CompiledFunction, (self.roots, self.inputs)


def compile_formulas(formulas: Sequence[Expression]) -> CompiledFunction:
    """Return the function of those symbols that `formulas` contain, in alphabetical order."""
    return CompiledFunction(formulas, sorted(set().union(*(formula.names for formula in formulas))))

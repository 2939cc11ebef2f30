"""Expression trees. Traversal is iterative, so depth is unlimited, and it visits a shared subtree once.

Build a tree with `make_number`, `make_symbol`, `apply_operation` and Python's arithmetic operators.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from operator import add, mul, sub
from typing import Any

from .operations import COMPARISONS, INFIX, compile_operation

TIME = "<time>"  # the symbol for `t`, unless the model defines that name
_FLOAT_OPERATIONS: dict[str, Callable[..., float]] = {"add": add, "sub": sub, "mul": mul}  # these never raise


class Expression:
    """A tree node. `kind` is "number", "symbol" or "call", each with a `value`, or a key of `OPERATIONS`."""

    __slots__ = ("arguments", "kind", "value")

    def __init__(self, kind: str, arguments: tuple[Expression, ...] = (), value: Any = None) -> None:
        self.kind, self.arguments, self.value = kind, arguments, value

    @property
    def names(self) -> set[str]:
        """The names of the symbols in the tree."""
        return {node.value for node in iter_nodes([self]) if node.kind == "symbol"}

    @property
    def has_callable(self) -> bool:
        """Whether the tree calls a Python function."""
        return any(node.kind == "call" for node in iter_nodes([self]))

    def is_constant(self, value: float) -> bool:
        return self.kind == "number" and self.value == value

    def __add__(self, other: Term) -> Expression:
        return apply_operation("add", self, other)

    def __radd__(self, other: float) -> Expression:
        return apply_operation("add", other, self)

    def __sub__(self, other: Term) -> Expression:
        return apply_operation("sub", self, other)

    def __rsub__(self, other: float) -> Expression:
        return apply_operation("sub", other, self)

    def __mul__(self, other: Term) -> Expression:
        return apply_operation("mul", self, other)

    def __rmul__(self, other: float) -> Expression:
        return apply_operation("mul", other, self)

    def __truediv__(self, other: Term) -> Expression:
        return apply_operation("div", self, other)

    def __rtruediv__(self, other: float) -> Expression:
        return apply_operation("div", other, self)

    def __pow__(self, other: Term) -> Expression:
        return apply_operation("pow", self, other)

    def __neg__(self) -> Expression:
        return apply_operation("neg", self)

    def __repr__(self) -> str:
        return fold_expressions([self], _format_node)[0][0]

    def __reduce__(self) -> tuple[Any, ...]:
        nodes = {node: index for index, node in enumerate(iter_nodes([self]))}
        return _rebuild_expression, ([(n.kind, [nodes[a] for a in n.arguments], n.value) for n in nodes],)


Term = Expression | float


def _rebuild_expression(rows: list[tuple[str, list[int], Any]]) -> Expression:
    nodes: list[Expression] = []
    for kind, indices, value in rows:
        nodes.append(Expression(kind, tuple(nodes[index] for index in indices), value))
    return nodes[-1]


def make_number(value: float) -> Expression:
    return Expression("number", (), float(value))


def make_symbol(name: str) -> Expression:
    return Expression("symbol", (), name)


ZERO, ONE = make_number(0), make_number(1)


def apply_operation(kind: str, *terms: Term) -> Expression:
    """Apply the operation `kind` to `terms`, with constant folding and simplification of zeros and ones."""
    arguments = tuple([term if isinstance(term, Expression) else make_number(term) for term in terms])
    a, b = arguments[0], arguments[-1]
    if a.kind != "number" and b.kind != "number":
        return Expression(kind, arguments)
    if a.kind == b.kind == arguments[len(arguments) // 2].kind:
        evaluate = _FLOAT_OPERATIONS.get(kind) or compile_operation(kind)
        return make_number(evaluate(*[argument.value for argument in arguments]))
    match kind:
        case "add" | "sub" if b.is_constant(0):
            return a
        case "add" | "sub" if a.is_constant(0):
            return b if kind == "add" else -b
        case "mul" | "div" if a.is_constant(0) or (kind == "mul" and b.is_constant(0)):
            return ZERO
        case "mul" | "div" | "pow" if b.is_constant(1):
            return a
        case "mul" if a.is_constant(1):
            return b
        case "pow" if b.is_constant(0):
            return ONE
        case "where" if a.kind == "number":
            return arguments[1] if a.value else b
        case "where" if arguments[1].is_constant(b.value):
            return b
    return Expression(kind, arguments)


def iter_nodes(roots: Iterable[Expression]) -> Iterator[Expression]:
    """Yield each node once, in post-order."""
    visited: set[Expression] = set()
    stack: list[tuple[Expression | None, Iterator[Expression]]] = [(None, iter(roots))]
    while stack:
        parent, children = stack[-1]
        for node in children:
            if node not in visited:
                visited.add(node)
                if node.arguments:
                    stack.append((node, iter(node.arguments)))
                    break
                yield node
        else:
            stack.pop()
            if parent is not None:
                yield parent


def fold_expressions[T](roots: Sequence[Expression], combine: Callable[[Expression, list[T]], T]) -> list[T]:
    """Reduce each root bottom-up with `combine(node, results of its arguments)`."""
    results: dict[Expression, T] = {}
    for node in iter_nodes(roots):
        results[node] = combine(node, [results[argument] for argument in node.arguments])
    return [results[root] for root in roots]


def substitute_symbols(roots: Sequence[Expression], values: Mapping[str, Term]) -> list[Expression]:
    """Return `roots` with each symbol in `values` replaced by its value."""

    def substitute_node(node: Expression, arguments: list[Expression]) -> Expression:
        if node.kind == "symbol":
            value = values.get(node.value, node)
            return value if isinstance(value, Expression) else make_number(value)
        if tuple(arguments) == node.arguments:
            return node
        if node.kind == "call":
            return Expression("call", tuple(arguments), node.value)
        return apply_operation(node.kind, *arguments)

    return fold_expressions(roots, substitute_node)


_ATOM_PRECEDENCE = 9
_PRECEDENCE = {"or": 1, "and": 2, **dict.fromkeys(COMPARISONS, 4), "add": 5, "sub": 5, "mul": 6, "div": 6, "pow": 8}
_OPERATOR_SYMBOLS = {**INFIX, **COMPARISONS, "and": "and", "or": "or", "pow": "**"}


def _format_node(node: Expression, operands: list[tuple[str, int]]) -> tuple[str, int]:
    """Return text that parses back to `node`, and its operator precedence."""

    def format_operand(index: int, min_precedence: int) -> str:
        text, precedence = operands[index]
        return text if precedence >= min_precedence else f"({text})"

    kind = node.kind
    if kind == "number":
        return repr(node.value).removesuffix(".0"), 7 if node.value < 0 else _ATOM_PRECEDENCE
    if kind == "symbol":
        return "t" if node.value == TIME else node.value, _ATOM_PRECEDENCE
    if kind in ("neg", "not"):
        return (f"-{format_operand(0, 7)}", 7) if kind == "neg" else (f"not {format_operand(0, 3)}", 3)
    if kind not in _PRECEDENCE:
        return f"{node.value if kind == 'call' else kind}({', '.join(text for text, _ in operands)})", _ATOM_PRECEDENCE
    precedence = _PRECEDENCE[kind]
    operator = _OPERATOR_SYMBOLS[kind] if precedence > 5 else f" {_OPERATOR_SYMBOLS[kind]} "
    left, right = format_operand(0, precedence + (precedence in (4, 8))), format_operand(1, precedence + 1)
    return left + operator + right, precedence

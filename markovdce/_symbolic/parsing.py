"""The equation parser. Text is checked against an allowlist and never evaluated."""

import ast
import math
import re
from collections.abc import Callable, Collection
from functools import reduce
from typing import Any

from .._utils.arguments import is_distribution, is_number
from .._utils.errors import InputError, make_unknown_error
from .callables import wrap_callable
from .expressions import TIME, Expression, apply_operation, make_number, make_symbol
from .operations import FUNCTIONS

type Equation = str | float | Callable[..., Any] | Expression

_MAX_TEXT_LENGTH = 100_000
_TOKEN = re.compile(
    r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)"
    r"|(?P<sign>\*\*|[<>=!]=|[-+*/^%(),<>−–×·⋅∗≤≥])"
    r"|(?P<name>[^\s!-/:-@\[-^`{-~−–×·⋅∗≤≥]+)|(?P<other>\S)"
)
_SPELLINGS = {"^": "**", "−": "-", "–": "-", "∗": "*", "×": "*", "·": "*", "⋅": "*", "≤": "<=", "≥": ">="}
_KEYWORDS = ("and", "or", "not", "if", "else")
_OPERATORS = {"Add": "add", "Sub": "sub", "Mult": "mul", "Div": "div", "Pow": "pow", "Mod": "mod", "USub": "neg"}
_OPERATORS |= {"Lt": "lt", "LtE": "le", "Gt": "gt", "GtE": "ge", "Eq": "eq", "NotEq": "ne"}
_OPERATORS |= {"And": "and", "Or": "or", "Not": "not"}
_ALIASES = {"ln": "log", "power": "pow", "minimum": "min", "maximum": "max"}
_ALIASES |= {f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")}
_FUNCTION_NAMES = sorted([*FUNCTIONS, *_ALIASES, "clip", "piecewise"])


def parse_equation(
    value: Any, names: Collection[str], description: str, parameters: Collection[str] = (), allow_time: bool = True
) -> Expression:
    """Convert text, a number or a function of `names` to a tree. `description` is like "the drift of 'x'"."""
    if isinstance(value, Expression):
        return value
    if isinstance(value, str):
        return parse_expression(value, names, description, allow_time)
    if is_number(value, 1e308):
        return make_number(float(value))
    if callable(value) and not is_distribution(value):
        return wrap_callable(value, names, parameters, description, allow_time)
    raise InputError(f"Cannot use {value!r} as {description}. Pass a string, a finite number or a function.")


def parse_expression(text: str, names: Collection[str] | None, description: str, allow_time: bool = True) -> Expression:
    """Parse `text` into a tree. With `names=None`, every name except `t` and `pi` is a symbol.

    >>> parse_expression("lambda*x^2 + 2*3", ["x", "lambda"], "the drift of 'x'")
    lambda*x**2 + 6
    """
    return _ExpressionParser(text, names, description, allow_time).parse_text()


class _ExpressionParser:
    def __init__(self, text: str, names: Collection[str] | None, description: str, allow_time: bool) -> None:
        self.text, self.names, self.description, self.allow_time = text, names, description, allow_time
        self.tokens: list[re.Match[str]] = []

    def create_error(self, problem: str) -> InputError:
        excerpt = self.text if len(self.text) <= 80 else self.text[:77] + "..."
        return InputError(f"In {self.description}, {excerpt!r}: {problem}")

    def parse_text(self) -> Expression:
        if len(self.text) > _MAX_TEXT_LENGTH:
            raise self.create_error(f"the text is longer than {_MAX_TEXT_LENGTH:,} characters. Shorten it.")
        source = self.replace_names_with_placeholders()
        try:
            tree = ast.parse(source, mode="eval").body
        except (SyntaxError, RecursionError, MemoryError) as error:
            if not isinstance(error, SyntaxError) or "too many nested" in error.msg:
                raise self.create_error("it is nested too deeply, or has thousands of terms. Simplify it.") from None
            hint = "Check the parentheses, and write every product with *, as in 2*x."
            raise self.create_error(f"invalid syntax. {hint}") from None
        nodes = [node for node in ast.walk(tree) if isinstance(node, ast.expr)]
        function_nodes = {node.func for node in nodes if isinstance(node, ast.Call)}
        expressions: dict[ast.expr, Expression] = {}
        for node in reversed(nodes):
            if node not in function_nodes or not isinstance(node, ast.Name):
                expressions[node] = result = self.build_node(node, expressions)
                if result.kind == "number" and not math.isfinite(result.value):
                    raise self.create_error(f"a subexpression evaluates to {result.value}. Constants must be finite.")
        return expressions[tree]

    def replace_names_with_placeholders(self) -> str:
        """Replace each name and number by a numbered placeholder, so that Python's lexical rules do not apply."""
        tokens = list(_TOKEN.finditer(self.text))
        parts = []
        for token, next_text in zip(tokens, [*(token[0] for token in tokens[1:]), ""], strict=False):
            lexeme = token[0]
            if token.lastgroup == "other":
                raise self.create_error(f"{lexeme!r} is not allowed in an equation. Remove it.")
            if token.lastgroup == "sign" or (lexeme in _KEYWORDS and lexeme not in (self.names or ())):
                parts.append(_SPELLINGS.get(lexeme, lexeme))
                continue
            if next_text == "(" and lexeme not in _FUNCTION_NAMES:
                if token.lastgroup == "number" or lexeme in (self.names or ()):
                    raise self.create_error(f"{lexeme!r} is not a function. For a product, write {lexeme}*(...).")
                raise make_unknown_error("function", lexeme, _FUNCTION_NAMES, f" in {self.description}")
            parts.append(f"w{len(self.tokens)}")
            self.tokens.append(token)
        return " ".join(parts)

    def build_node(self, node: ast.expr, expressions: dict[ast.expr, Expression]) -> Expression:
        match node:
            case ast.Name(placeholder):
                return self.build_leaf(self.tokens[int(placeholder[1:])])
            case ast.BinOp(left, operator, right):
                return apply_operation(_get_operation(operator), expressions[left], expressions[right])
            case ast.UnaryOp(ast.UAdd(), operand):
                return expressions[operand]
            case ast.UnaryOp(unary, operand):
                return apply_operation(_get_operation(unary), expressions[operand])
            case ast.BoolOp(logical, values):
                return _reduce_terms(_get_operation(logical), [expressions[value] for value in values])
            case ast.Compare(left, operators, comparators):
                comparisons = zip(operators, [left, *comparators], comparators, strict=False)
                terms = [apply_operation(_get_operation(s), expressions[a], expressions[b]) for s, a, b in comparisons]
                return _reduce_terms("and", terms)
            case ast.IfExp(test, body, otherwise):
                return apply_operation("where", expressions[test], expressions[body], expressions[otherwise])
            case ast.Call(ast.Name(placeholder), arguments, []):
                return self.build_call(self.tokens[int(placeholder[1:])][0], [expressions[x] for x in arguments])
        raise self.create_error("invalid syntax. Write products with *, and decimals with a point.")

    def build_leaf(self, token: re.Match[str]) -> Expression:
        lexeme = token[0]
        if token.lastgroup == "number":
            return make_number(float(lexeme))
        if self.names is None or lexeme not in self.names:
            if lexeme == "t" and self.allow_time:
                return make_symbol(TIME)
            if lexeme in ("pi", "π"):
                return make_number(math.pi)
            if self.names is not None or not lexeme.isidentifier():
                raise make_unknown_error("symbol", lexeme, self.names or (), f" in {self.description}")
        return make_symbol(lexeme)

    def build_call(self, lexeme: str, arguments: list[Expression]) -> Expression:
        name, count = _ALIASES.get(lexeme, lexeme), len(arguments)
        if name in ("min", "max") and count > 1:
            return _reduce_terms(name, arguments)
        if name == "piecewise":
            if count < 3 or not count % 2:
                raise self.create_error("expected piecewise(value, condition, ..., default).")
            result = arguments[-1]
            for index in range(count - 3, -1, -2):
                result = apply_operation("where", arguments[index + 1], arguments[index], result)
            return result
        if name != "clip" and name not in FUNCTIONS:
            raise self.create_error(f"{lexeme!r} is not a function. For a product, write *.")
        arity = 3 if name == "clip" else FUNCTIONS[name].arity
        if count != arity:
            raise self.create_error(f"{lexeme} takes {arity} argument(s), got {count}.")
        if name == "clip":
            return apply_operation("min", apply_operation("max", *arguments[:2]), arguments[2])
        return apply_operation(name, *arguments)


def _reduce_terms(kind: str, terms: list[Expression]) -> Expression:
    return reduce(lambda a, b: apply_operation(kind, a, b), terms)


def _get_operation(operator: ast.AST) -> str:
    return _OPERATORS[type(operator).__name__]

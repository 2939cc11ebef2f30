"""Conversion of the MathML conditions of SBML-qual to circuits."""

from collections.abc import Callable, Mapping
from functools import reduce
from itertools import pairwise
from typing import NamedTuple
from xml.etree.ElementTree import Element

from ..._chain.mechanisms.circuit import FALSE, TRUE, CircuitBuilder
from ..._utils.errors import InputError, make_unknown_error
from ..text import format_excerpt, parse_number

_RELATIONS = ("eq", "neq", "geq", "gt", "leq", "lt")
_CONNECTIVES = ("and", "or", "xor", "not", "implies")


class _Value(NamedTuple):
    """A number: `minimum` plus the count of true `thresholds`, each of which implies the one before."""

    minimum: float
    thresholds: tuple[int, ...] = ()

    def get_at_least(self, level: float) -> int:
        """Return the literal of ``value >= level``."""
        index = -int((self.minimum - level) // 1)
        return TRUE if index <= 0 else self.thresholds[index - 1] if index <= len(self.thresholds) else FALSE


def get_local_name(name: str) -> str:
    """Return the name of an element or an attribute without its namespace."""
    return name.rpartition("}")[2]


def convert_condition(
    math: Element, builder: CircuitBuilder, sizes: Mapping[str, int], constants: Mapping[str, int], location: str
) -> int:
    """Return the literal of the element `math`. An identifier is a species in `sizes` or a key of `constants`."""
    values: dict[Element, _Value] = {}
    for element in reversed(list(math.iter())[1:]):  # children precede their parent, so no recursion is needed
        tag, text = get_local_name(element.tag), (element.text or "").strip()
        if tag == "ci" and text in sizes:
            values[element] = _Value(
                0, tuple(builder.add_threshold(text, x, sizes[text]) for x in range(1, sizes[text]))
            )
        elif tag == "ci":
            if text not in constants:
                raise make_unknown_error("species", text, sizes, f" in {location}")
            values[element] = _Value(constants[text])
        elif tag == "cn":
            if (number := parse_number(text)) is None:
                raise InputError(f"The number {format_excerpt(text)} in {location} is invalid. Write an integer level.")
            values[element] = _Value(number)
        elif tag in ("true", "false"):
            values[element] = _Value(tag == "true")
        elif tag == "apply" and len(element) and all(child in values for child in element[1:]):
            arguments = [values.pop(child) for child in element[1:]]
            values[element] = _Value(
                0, (_apply_operator(builder, get_local_name(element[0].tag), arguments, location),)
            )
        elif tag not in (*_RELATIONS, *_CONNECTIVES):
            operators = ", ".join((*_CONNECTIVES, *_RELATIONS))
            raise InputError(f"The MathML <{tag}> in {location} is malformed or not supported. Use {operators}.")
    if len(math) != 1 or math[0] not in values:
        raise InputError(f"The <math> of {location} must contain one condition. Export the model again.")
    return _compare_values(builder, "neq", values[math[0]], _Value(0))


def _apply_operator(builder: CircuitBuilder, operator: str, arguments: list[_Value], location: str) -> int:
    if operator in _RELATIONS and len(arguments) > 1:
        return builder.add_all([_compare_values(builder, operator, *pair) for pair in pairwise(arguments)])
    literals = [_compare_values(builder, "neq", argument, _Value(0)) for argument in arguments]
    functions: dict[tuple[str, int], Callable[[], int]] = {
        ("and", len(literals)): lambda: builder.add_all(literals),
        ("or", len(literals)): lambda: builder.add_any(literals),
        ("xor", len(literals)): lambda: reduce(
            lambda left, right: builder.add_choice(left, right ^ 1, right), literals, FALSE
        ),
        ("not", 1): lambda: literals[0] ^ 1,
        ("implies", 2): lambda: builder.add_or(literals[0] ^ 1, literals[1]),
    }
    if (operator, len(literals)) not in functions:
        raise InputError(f"<{operator}> in {location} cannot take {len(literals)} arguments. Correct the condition.")
    return functions[operator, len(literals)]()


def _compare_values(builder: CircuitBuilder, relation: str, left: _Value, right: _Value) -> int:
    def add_at_least(first: _Value, second: _Value) -> int:
        """Return the literal of ``first >= second``: `first` reaches every level that `second` reaches."""
        levels = (second.minimum + index for index in range(len(second.thresholds) + 1))
        return builder.add_all([builder.add_or(second.get_at_least(x) ^ 1, first.get_at_least(x)) for x in levels])

    at_least, at_most = add_at_least(left, right), add_at_least(right, left)
    equal = builder.add_and(at_least, at_most)
    return dict(zip(_RELATIONS, (equal, equal ^ 1, at_least, at_most ^ 1, at_most, at_least ^ 1), strict=True))[
        relation
    ]

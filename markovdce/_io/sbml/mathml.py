"""Translation of libsbml's MathML trees to expressions."""

import math
from collections.abc import Callable, Mapping
from functools import reduce
from itertools import pairwise

import libsbml

from ..._symbolic.expressions import ONE, TIME, ZERO, Expression, apply_operation, make_number, make_symbol
from ..._utils.errors import InputError

_MAX_NODE_COUNT = 200_000  # functions that call each other can expand exponentially


def create_unsupported_error(construct: str, location: str) -> InputError:
    """Create the error for an unsupported SBML `construct` (a plural noun) at `location`."""
    return InputError(f"SBML {construct} are not supported, and there is one in {location}. Remove or replace it.")


def _make_unary(name: str) -> Callable[..., Expression]:
    return lambda x: apply_operation(name, x)


def _make_variadic(kind: str, identity: Expression) -> Callable[..., Expression]:
    return lambda *terms: reduce(lambda a, b: apply_operation(kind, a, b), terms, identity)


def _make_extremum(kind: str) -> Callable[..., Expression]:
    return lambda first, *rest: _make_variadic(kind, first)(*rest)


def _make_comparison(kind: str) -> Callable[..., Expression]:
    return lambda *terms: _make_variadic("and", ONE)(*(apply_operation(kind, a, b) for a, b in pairwise(terms)))


def _build_piecewise(*terms: Expression) -> Expression:
    result = terms[-1] if len(terms) % 2 else make_number(math.nan)
    for value, condition in reversed(list(zip(terms[::2], terms[1::2], strict=False))):
        result = apply_operation("where", condition, value, result)
    return result


def _build_quotient(a: Expression, b: Expression) -> Expression:
    """Build a / b, rounded toward 0."""
    return apply_operation("sign", a / b) * apply_operation("floor", apply_operation("abs", a / b))


def _build_root(degree: Expression, x: Expression) -> Expression:
    if degree.is_constant(2):
        return apply_operation("sqrt", x)
    is_odd = apply_operation("eq", apply_operation("mod", degree, 2), 1)
    signed_root = apply_operation("sign", x) * apply_operation("abs", x) ** (1 / degree)
    return apply_operation("where", is_odd, signed_root, x ** (1 / degree))


_RECIPROCALS = {"sec": "cos", "csc": "sin", "cot": "tan", "sech": "cosh", "csch": "sinh", "coth": "tanh"}
_RELATIONS = {"EQ": "eq", "NEQ": "ne", "LT": "lt", "LEQ": "le", "GT": "gt", "GEQ": "ge"}
_OPERATIONS_BY_NAME: dict[str, Callable[..., Expression]] = {
    "PLUS": _make_variadic("add", ZERO),
    "TIMES": _make_variadic("mul", ONE),
    "MINUS": lambda a, b=None: -a if b is None else a - b,
    "DIVIDE": lambda a, b: a / b,
    **dict.fromkeys(["POWER", "FUNCTION_POWER"], lambda a, b: a**b),
    **{f"FUNCTION_{f.upper()}": _make_unary(f) for f in ["abs", "exp", "floor", *_RECIPROCALS.values()]},
    **{f"FUNCTION_ARC{f.upper()}": _make_unary(f"a{f}") for f in _RECIPROCALS.values()},
    **{f"FUNCTION_{f.upper()}": lambda x, *, g=g: 1 / apply_operation(g, x) for f, g in _RECIPROCALS.items()},
    **{f"FUNCTION_ARC{f.upper()}": lambda x, *, g=g: apply_operation(f"a{g}", 1 / x) for f, g in _RECIPROCALS.items()},
    **{f"RELATIONAL_{name}": _make_comparison(kind) for name, kind in _RELATIONS.items()},
    "FUNCTION_CEILING": _make_unary("ceil"),
    "FUNCTION_LN": _make_unary("log"),
    "FUNCTION_LOG": lambda b, x: (
        apply_operation("log10", x) if b.is_constant(10) else apply_operation("log", x) / apply_operation("log", b)
    ),
    "FUNCTION_ROOT": _build_root,
    "FUNCTION_FACTORIAL": lambda x: apply_operation("gamma", x + 1),
    "FUNCTION_PIECEWISE": _build_piecewise,
    "FUNCTION_MAX": _make_extremum("max"),
    "FUNCTION_MIN": _make_extremum("min"),
    "FUNCTION_QUOTIENT": _build_quotient,
    "FUNCTION_REM": lambda a, b: a - b * _build_quotient(a, b),
    "LOGICAL_AND": _make_variadic("and", ONE),
    "LOGICAL_OR": _make_variadic("or", ZERO),
    "LOGICAL_NOT": _make_unary("not"),
    "LOGICAL_XOR": lambda *terms: _make_variadic("ne", ZERO)(*(apply_operation("ne", term, 0) for term in terms)),
    "LOGICAL_IMPLIES": lambda a, b: apply_operation("or", apply_operation("not", a), b),
    "NAME_TIME": lambda: make_symbol(TIME),
    "CONSTANT_PI": lambda: make_number(math.pi),
    "CONSTANT_E": lambda: make_number(math.e),
}
_OPERATIONS = {getattr(libsbml, f"AST_{name}"): operation for name, operation in _OPERATIONS_BY_NAME.items()}
_DISTRIB_TYPES = {value for name, value in vars(libsbml).items() if name.startswith("AST_DISTRIB_")}
_NUMBER_TYPES = {
    getattr(libsbml, f"AST_{name}")
    for name in ("INTEGER", "REAL", "REAL_E", "RATIONAL", "NAME_AVOGADRO", "CONSTANT_TRUE", "CONSTANT_FALSE")
}


class MathMLTranslator:
    """Translator for the formulas of one model. It inlines calls to function definitions."""

    def __init__(self, model: libsbml.Model) -> None:
        self.model, self.node_count = model, 0
        self.used_names: set[str] = set()
        self.derivative_variables: dict[str, str] = {}  # the argument of rateOf, by the name of its result

    def __call__(self, node: libsbml.ASTNode | None, scope: Mapping[str, Expression], location: str) -> Expression:
        """Translate `node`. `scope` maps names to expressions, and `location` is used in error messages."""
        if node is None:
            raise InputError(f"There is no formula in {location}. Add a <math> element.")
        self.node_count += 1
        if self.node_count > _MAX_NODE_COUNT:
            raise InputError(f"The formulas expand to over {_MAX_NODE_COUNT:,} terms in {location}. Simplify them.")
        kind = node.getType()
        if kind in _NUMBER_TYPES:
            return make_number(node.getValue())
        if kind == libsbml.AST_NAME:
            if (name := node.getName()) in scope:
                self.used_names.add(scope[name].value)
                return scope[name]
            raise InputError(f"{name!r} is used in {location}, but is not defined. Define it.")
        terms = [self(child, scope, location) for child in _list_operands(node, kind)]
        if kind == libsbml.AST_FUNCTION:
            return self._inline_call(node.getName(), terms, location)
        if kind == libsbml.AST_FUNCTION_RATE_OF:
            return self._translate_rate_of(terms, location)
        if kind not in _OPERATIONS:
            name = "delay" if kind == libsbml.AST_FUNCTION_DELAY else node.getName()
            package = " of the package 'distrib'" * (kind in _DISTRIB_TYPES)
            raise create_unsupported_error(f"{name} functions{package}", location)
        try:
            return _OPERATIONS[kind](*terms)
        except TypeError:
            name = node.getName() or node.getOperatorName()
            raise InputError(f"In {location}, {name} is given {len(terms)} argument(s). Correct the call.") from None

    def _inline_call(self, name: str, terms: list[Expression], location: str) -> Expression:
        function = self.model.getFunctionDefinition(name)
        if function is None or function.getNumArguments() != len(terms):
            raise InputError(f"No function {name!r} of {len(terms)} argument(s) is defined for {location}. Define it.")
        scope = {function.getArgument(index).getName(): term for index, term in enumerate(terms)}
        result = self(function.getBody(), scope, f"the function {name!r}")
        # Before level 3 version 2, tools wrote rateOf as a function whose body is NaN.
        if name.startswith("rateOf") and result.kind == "number" and math.isnan(result.value):
            return self._translate_rate_of(terms, location)
        return result

    def _translate_rate_of(self, terms: list[Expression], location: str) -> Expression:
        if len(terms) != 1 or terms[0].kind != "symbol":
            raise InputError(f"In {location}, rateOf is given {terms}. Give it the id of one species or parameter.")
        name = f"rate_of_{terms[0].value}".replace(TIME, "time")
        while self.model.getElementBySId(name) is not None:
            name += "_"
        self.derivative_variables[name] = terms[0].value
        return make_symbol(name)


def _list_operands(node: libsbml.ASTNode, kind: int) -> list[libsbml.ASTNode]:
    """List the operands of `node`. Long sums and products, which libsbml nests leftward, are flattened."""
    right_operands: list[libsbml.ASTNode] = []
    while kind in (libsbml.AST_PLUS, libsbml.AST_TIMES) and node.getNumChildren() == 2:
        if (first := node.getChild(0)).getType() != kind:
            break
        right_operands.append(node.getChild(1))
        node = first
    return [*map(node.getChild, range(node.getNumChildren())), *reversed(right_operands)]

"""The `Reaction` type, and the parser for "A + B -> 2 B @ k" and "S -> P ; rate law"."""

import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import starmap
from typing import Any, Self

from ..._symbolic.expressions import ZERO, Expression, make_number
from ..._symbolic.parsing import parse_expression
from ..._utils.errors import InputError

_SYNTAX_HINT = "Write it as 'A + B -> 2 B @ k' for mass action, or as 'S -> P ; rate law'."
_ARROW = re.compile("->|→")
_RATE_SEPARATOR = re.compile("[@;]")
_TERM = re.compile(r"([0-9]+\.?[0-9]*|\.[0-9]+)?\s*(?(1)\*?)\s*(\w+)")
_EMPTY_COMPLEXES = ("", "0", "∅")
_MAX_ORDER = 1000


@dataclass(frozen=True)
class Reaction:
    """A reaction. `rate` is the rate constant if `mass_action`, and otherwise the amount that reacts per unit time."""

    reactants: Mapping[str, float]
    products: Mapping[str, float]
    rate: Expression
    mass_action: bool = False
    is_reversible: bool = False  # whether `rate` is the difference between the rates of two directions
    # All coefficients of the reactants and of the products, if any is a formula. The numbers above are then 1.
    coefficient_formulas: tuple[Mapping[str, Expression], ...] = ()

    @property
    def changes(self) -> dict[str, float]:
        """The nonzero net stoichiometric coefficients, by species."""
        names = {**self.reactants, **self.products}
        net = {name: self.products.get(name, 0.0) - self.reactants.get(name, 0.0) for name in names}
        return {name: change for name, change in net.items() if change}

    @property
    def change_formulas(self) -> dict[str, Expression]:
        """The net stoichiometric coefficients, by species, including those that are formulas."""
        if not self.coefficient_formulas:
            return {name: make_number(change) for name, change in self.changes.items()}
        consumed, produced = self.coefficient_formulas
        return {name: produced.get(name, ZERO) - consumed.get(name, ZERO) for name in {**consumed, **produced}}

    def with_coefficients(self, sides: Sequence[Mapping[str, Expression]]) -> Self:
        """Return a copy with these reactants and products. It has no formulas if all coefficients are numbers."""
        is_numeric = all(value.kind == "number" for side in sides for value in side.values())
        reactants, products = ({x: value.value if is_numeric else 1.0 for x, value in side.items()} for side in sides)
        return replace(
            self, reactants=reactants, products=products, coefficient_formulas=() if is_numeric else (*sides,)
        )

    def map_coefficients(self, convert: Callable[[Expression], Expression]) -> Self:
        """Return a copy with `convert` applied to each of `coefficient_formulas`."""
        sides = [{name: convert(value) for name, value in side.items()} for side in self.coefficient_formulas]
        return self.with_coefficients(sides) if sides else self

    def __str__(self) -> str:
        def format_term(name: str, count: Expression) -> str:
            return name if count.is_constant(1) else f"({count}) {name}" if count.arguments else f"{count} {name}"

        numbers = ({x: make_number(count) for x, count in side.items()} for side in (self.reactants, self.products))
        left, right = (" + ".join(starmap(format_term, side.items())) for side in self.coefficient_formulas or numbers)
        return f"{left} -> {right}".strip() + f" {'@' if self.mass_action else ';'} {self.rate}"


def is_reaction(text: Any) -> bool:
    """Return whether `text` has the syntax of a reaction or a rate, as opposed to an equation."""
    return isinstance(text, str) and bool(_ARROW.search(text) or _RATE_SEPARATOR.search(text))


def list_species(name: str, text: Any, previous: Reaction | None = None) -> list[str]:
    """Return the reactants and products of the reaction in `text`."""
    return [species for side in _parse_scheme(name, text, previous) for species in side]


def parse_reaction(name: str, text: Any, names: Collection[str], previous: Reaction | None = None) -> Reaction:
    """Parse `text`, whose rate may use `names`. If it is only a rate, keep the stoichiometry of `previous`."""
    reactants, products = _parse_scheme(name, text, previous)
    separator = _RATE_SEPARATOR.search(text)
    if separator is None or not text[separator.end() :].strip():
        raise _create_syntax_error(name, text, f"it has no rate. {_SYNTAX_HINT}")
    mass_action = separator[0] == "@"
    if mass_action and sum(reactants.values()) > _MAX_ORDER:
        raise _create_syntax_error(name, text, f"mass action goes up to order {_MAX_ORDER}. Give a rate law after ';'.")
    rate = parse_expression(text[separator.end() :], names, f"the rate of {name!r}")
    if previous is None or _ARROW.search(text):
        return Reaction(reactants, products, rate, mass_action)
    return replace(
        previous, rate=rate, mass_action=mass_action, is_reversible=previous.is_reversible and not mass_action
    )


def _parse_scheme(name: str, text: Any, previous: Reaction | None) -> list[Mapping[str, float]]:
    if not isinstance(text, str):
        raise InputError(f"The reaction {name!r} must be a string, got {text!r:.60}. {_SYNTAX_HINT}")
    scheme = _RATE_SEPARATOR.split(text)[0]
    if previous is not None and not scheme.strip():
        return [previous.reactants, previous.products]
    if re.search("<[-=]|[⇌↔⇄]", scheme):
        raise _create_syntax_error(name, text, "the arrow is reversible. Write one reaction for each direction.")
    sides = _ARROW.split(scheme)
    if len(sides) != 2:
        hint = "" if previous is None else " A new rate alone begins with '@' or ';'."
        raise _create_syntax_error(name, text, f"it needs exactly one '->'. {_SYNTAX_HINT}{hint}")
    return [_parse_complex(name, text, side.strip()) for side in sides]


def _parse_complex(name: str, text: str, side: str) -> dict[str, float]:
    coefficients: dict[str, float] = {}
    for term in [] if side in _EMPTY_COMPLEXES else side.split("+"):
        match = _TERM.fullmatch(" ".join(term.split())) if len(term) < 1000 else None
        coefficient = float(match[1] or 1) if match else 0
        if not (match and match[2].isidentifier() and 0 < coefficient < math.inf):
            hint = "Write an optional positive coefficient and a name of letters, digits and underscores, as in '2 B'."
            raise _create_syntax_error(name, text, f"{term.strip()!r:.40} is not a species. {hint}")
        coefficients[match[2]] = coefficients.get(match[2], 0.0) + coefficient
    return coefficients


def _create_syntax_error(name: str, text: str, problem: str) -> InputError:
    return InputError(f"In the reaction {name!r}, {text!r:.80}: {problem}")

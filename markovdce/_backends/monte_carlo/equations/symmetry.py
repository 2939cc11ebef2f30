"""The cyclic symmetry of a ring of identical units. All rotations of a stationary sample are samples too."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import product

import numpy as np

from ...._core.state_space import Name
from ...._models.equations.dynamics import Dynamics
from ...._symbolic.expressions import Expression, fold_expressions
from ...._symbolic.tracing import inline_callables
from ...._utils.arrays import Array

type _Terms = dict[int | None, float]  # the coefficient of each numbered expression, and of 1


class Symmetry:
    """The permutation of `names` that shifts each row of the indices `orbits` cyclically by one column."""

    def __init__(self, names: Sequence[str], orbits: Array | None = None) -> None:
        self.orbits = np.arange(len(names))[:, None] if orbits is None else orbits
        self.order = self.orbits.shape[1]
        self.positions: dict[Name, tuple[int, ...]] = {
            names[int(index)]: position for position, index in np.ndenumerate(self.orbits)
        }

    def get_canonical_form(self, *subsystems: Sequence[Name]) -> Hashable:
        """Return a key that is equal for all rotations of `subsystems`."""
        positions = [[self.positions[name] for name in names if name in self.positions] for names in subsystems]
        origin = next((column for names in positions for _, column in names), 0)
        return tuple(tuple((row, (column - origin) % self.order) for row, column in names) for names in positions)


def find_symmetry(model: Dynamics) -> Symmetry:
    """Return the rotation of the highest order that maps the equations to themselves, or the identity.

    The variables must be declared in the order of the ring, either unit by unit or kind by kind.
    """
    names = model.dynamic_variables
    for orbits in _iter_candidates(len(names)):
        images = {names[i]: names[j] for i, j in zip(orbits.flat, np.roll(orbits, -1, axis=1).flat, strict=True)}
        if _is_invariant(model, images):
            return Symmetry(names, orbits)
    return Symmetry(names)


def _iter_candidates(size: int) -> Iterator[Array]:
    for order in range(size, 1, -1):
        if size % order == 0:
            yield np.arange(size).reshape(order, -1).T
            if order < size:
                yield np.arange(size).reshape(-1, order)


def _is_invariant(model: Dynamics, images: Mapping[str, str]) -> bool:
    """Compare the equations symbolically, up to the arrangement of linear combinations and of two factors."""
    compiled, indices = model.compiled, dict[Hashable, int]()
    drift = dict(zip(model.dynamic_variables, compiled.rhs, strict=True))
    amplitudes = dict(zip(model.dynamic_variables, compiled.amplitudes, strict=True))

    def number_formula(formula: Expression, renaming: Mapping[str, str]) -> int:
        def number_terms(terms: _Terms) -> int:
            return indices.setdefault(frozenset(terms.items()), len(indices))

        def collect_terms(node: Expression, operands: list[_Terms]) -> _Terms:
            match node.kind, operands:
                case "number", []:
                    return {None: node.value}
                case "neg", [terms]:
                    return {key: -x for key, x in terms.items()}
                case "add" | "sub", [first, second]:
                    sign = 1 if node.kind == "add" else -1
                    return first | {key: first.get(key, 0) + sign * x for key, x in second.items()}
                case "mul", [first, second] if {None} in (first.keys(), second.keys()):
                    factor, terms = (first, second) if first.keys() == {None} else (second, first)
                    return {key: factor[None] * x for key, x in terms.items()}
            numbers = list(map(number_terms, operands))
            value = renaming.get(node.value, node.value) if node.kind == "symbol" else node.value
            key = node.kind, value, *(sorted(numbers) if node.kind == "mul" else numbers)
            return {indices.setdefault(key, len(indices)): 1}

        return number_terms(fold_expressions(inline_callables([formula]), collect_terms)[0])

    def is_image(formula: Expression, other: Expression) -> bool:
        return number_formula(formula, images) == number_formula(other, {})

    def build_covariance(first: str, second: str) -> Expression:
        return compiled.build_covariance(amplitudes[first], amplitudes[second])

    return (
        all(limits.get(x) == limits.get(images[x]) for limits in (model.bounds, model.periodic) for x in images)
        and all(is_image(drift[x], drift[image]) for x, image in images.items())
        and all(
            is_image(build_covariance(x, y), build_covariance(images[x], images[y]))
            for x, y in product(images, repeat=2)
        )
    )

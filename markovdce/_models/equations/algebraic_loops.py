"""Solution of mutually dependent assignments, with a proof of uniqueness by interval arithmetic."""

from collections.abc import Iterator, Mapping

import numpy as np

from ..._symbolic.codegen import CompiledFunction
from ..._symbolic.differentiation import are_affine
from ..._symbolic.expressions import Expression, make_symbol, substitute_symbols
from ..._symbolic.roots import MAX_RESOLVED_MAGNITUDE, EquationSystem
from ..._symbolic.tracing import inline_callables
from ..._utils.arrays import Array
from ..._utils.errors import Undefined, emit_note, format_names

_MAX_MAGNITUDE = 1e100  # of the solutions that are searched for
_MAX_JACOBIAN_ENTRY_COUNT = 2**17  # in all boxes of one search
_MAX_BATCH_SIZE = 4096
_INITIAL_GUESS_SCALES = (1.0, 0.1, 10.0, 1e-3, 1e3, 3.0, 1e-6, 1e6)
_UNIQUENESS_SAMPLE_COUNT = 512  # without a proof, these are solved from every guess, and the other samples from 7
_UNIQUENESS_HINT = "An SCM must have exactly one solution: change an equation, or break the cycle with `do`."


class AlgebraicLoop:
    """The fixed-point problem x = f(x, inputs), for the variables x in `formulas`."""

    def __init__(self, formulas: Mapping[str, Expression]) -> None:
        self.names, rhs = list(formulas), inline_callables(list(formulas.values()))
        self.input_names = sorted(set().union(*(formula.names for formula in rhs)) - set(formulas))
        self.is_linear = all(are_affine(rhs, self.names))
        self._is_opaque = any(formula.has_callable for formula in rhs)
        definitions, unknowns = dict(zip(self.names, rhs, strict=True)), []
        for name in self.names:  # eliminate variables, because the cost of bisection is exponential in their number
            if self.is_linear or name in definitions[name].names:
                unknowns.append(name)
            else:
                substituted = substitute_symbols(list(definitions.values()), {name: definitions[name]})
                definitions = dict(zip(self.names, substituted, strict=True))
        self._system = EquationSystem([make_symbol(x) - definitions[x] for x in unknowns], unknowns, self.input_names)
        values = [make_symbol(name) if name in unknowns else definitions[name] for name in self.names]
        self._compute_variables = CompiledFunction(values, unknowns + self.input_names)
        self._unknown_count = len(unknowns)

    def solve_samples(self, values: Mapping[str, Array], sample_count: int) -> Array:
        """Return the solutions, shape (variables, sample_count). Raise Undefined unless each is unique."""
        inputs = np.reshape([values[name] for name in self.input_names], (-1, sample_count))
        with np.errstate(all="ignore"):
            solutions = self._solve_linear(inputs) if self.is_linear else self._solve_nonlinear(inputs)
        return self._compute_variables(*solutions, *inputs)

    def _solve_nonlinear(self, inputs: Array) -> Array:
        solutions = np.full((self._unknown_count, inputs.shape[1]), np.nan)
        if is_injective := self._system.is_injective(inputs):
            solutions = self._system.solve_newton(np.zeros(solutions.shape), inputs)
        pending, batch_size = np.flatnonzero(np.isnan(solutions[0])), 1
        while len(pending) and not self._is_opaque and self._search_samples(solutions, inputs, pending[:batch_size]):
            pending, batch_size = (
                pending[batch_size:],
                min(16 * batch_size, _MAX_BATCH_SIZE // self._unknown_count**3 + 1),
            )
        for attempt, guess in enumerate(self._iter_guesses() if len(pending) else ()):
            is_checked = (np.arange(len(pending)) < _UNIQUENESS_SAMPLE_COUNT) | (attempt < 7)
            indices = pending[np.isnan(solutions[0, pending]) | is_checked]
            self._add_solutions(solutions, inputs, indices, np.tile(guess[:, None], len(indices)))
        if np.isnan(solutions).any():
            location = self._format_inputs(inputs[:, np.argmax(np.isnan(solutions[0]))])
            raise Undefined(
                f"No solution was found for the cycle {format_names(self.names)}{location}. {_UNIQUENESS_HINT}"
            )
        if len(pending) and not is_injective:
            reason = "calls an opaque Python function" if self._is_opaque else "exceeds the search limit"
            message = f"The cycle of {format_names(self.names)} {reason}, so its solution is not proven to be unique."
            emit_note(message)
        return solutions

    def _search_samples(self, solutions: Array, inputs: Array, indices: Array) -> bool:
        """Add every solution of the samples `indices` to `solutions`. Return whether the search was exhaustive."""
        scales, max_box_count = np.ones(self._unknown_count), _MAX_JACOBIAN_ENTRY_COUNT // self._unknown_count**2
        box = np.outer([-_MAX_MAGNITUDE, _MAX_MAGNITUDE], scales)
        roots = self._system.enclose_roots(box, scales, min(max_box_count, 8192 * len(indices)), inputs[:, indices])
        unresolved = np.flatnonzero(~roots.is_converged)
        guesses = unresolved[abs(roots.centres[:, unresolved]).max(axis=0) < MAX_RESOLVED_MAGNITUDE]
        selected = np.append(np.flatnonzero(roots.is_converged), guesses[:: len(guesses) // 256 + 1])
        self._add_solutions(solutions, inputs, indices[roots.sample_indices[selected]], roots.centres[:, selected])
        # Rounding errors prevent convergence close to a multiple root.
        box_solutions = solutions[:, indices[roots.sample_indices]]
        distances = np.maximum(abs(roots.lower - box_solutions), abs(roots.upper - box_solutions))
        return bool((distances[:, unresolved] < 1e-4).all())

    def _iter_guesses(self) -> Iterator[Array]:
        rng, ones = np.random.default_rng(0), np.ones(self._unknown_count)
        yield 0 * ones
        yield from (sign * scale * ones for scale in _INITIAL_GUESS_SCALES for sign in (0.9, -0.9))
        yield from (scale * rng.normal(size=len(ones)) for scale in _INITIAL_GUESS_SCALES * 2)

    def _add_solutions(self, solutions: Array, inputs: Array, indices: Array, guesses: Array) -> None:
        """Solve the samples `indices` from `guesses`. Raise Undefined if a result differs from that in `solutions`."""
        new = self._system.solve_newton(guesses, inputs[:, indices])
        new, indices = new[:, ~np.isnan(new[0])], indices[~np.isnan(new[0])]
        solutions[:, indices] = np.where(np.isnan(solutions[:, indices]), new, solutions[:, indices])
        old = solutions[:, indices]
        different = np.flatnonzero((abs(new - old) > 1e-8 * (abs(new) + abs(old)) + 1e-14).any(axis=0))
        old, new, inputs = old[:, different], new[:, different], inputs[:, indices[different]]
        # Two approximations of a multiple root are close, and the points between them are solutions too.
        interior = 0.382 * old + 0.618 * new
        is_same = abs(self._system.evaluate_residuals(interior, inputs)) <= 1e-13 * abs(interior) + 1e-15
        if (is_same := (is_same & (abs(new - old) < 1e-4 * (1 + abs(old)))).all(axis=0)).all():
            return
        k = is_same.argmin()
        points = (self._compute_variables(*x[:, k], *inputs[:, k]) for x in (old, new))
        a, b = (", ".join(f"{n} = {v:.9g}" for n, v in zip(self.names, x, strict=True)) for x in points)
        raise Undefined(
            f"The cycle of {format_names(self.names)} has more than one solution{self._format_inputs(inputs[:, k])}: "
            f"({a}) and ({b}). {_UNIQUENESS_HINT}"
        )

    def _solve_linear(self, inputs: Array) -> Array:
        x = np.zeros((len(self.names), inputs.shape[1]))
        matrices, constants = self._system.evaluate_jacobians(x, inputs), -self._system.evaluate_residuals(x, inputs)
        # Eigenvalues, unlike singular values, do not depend on the variables' units.
        is_constant = (matrices == matrices[0]).all()
        moduli = np.abs(np.linalg.eigvals(np.nan_to_num(matrices[:1] if is_constant else matrices)))
        singular = moduli.min(axis=1) <= 1e-13 * np.maximum(moduli.max(axis=1), 1)
        if singular.any():
            raise Undefined(
                f"The cycle of {format_names(self.names)} is linear and singular, so it has no solution or "
                f"infinitely many{self._format_inputs(inputs[:, np.argmax(singular)])}. {_UNIQUENESS_HINT}"
            )
        return np.linalg.solve(matrices, constants.T[:, :, None])[:, :, 0].T

    def _format_inputs(self, inputs: Array) -> str:
        text = ", ".join(f"{name} = {value:.6g}" for name, value in zip(self.input_names, inputs, strict=True))
        return f" when {text}" if text else ""

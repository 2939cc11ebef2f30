"""The rate equations of a network with events, or with compartments whose sizes jump."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from ..._symbolic.codegen import CompiledFunction
from ..._symbolic.expressions import TIME, Expression, make_symbol, substitute_symbols
from ..._symbolic.substitution import expand_definitions
from ..._utils.arrays import Array
from ..equations.differential import ODE
from ..simulation.event_solver import EventSolver
from ..simulation.events import Event
from ..simulation.ode_solver import DEFAULT_TOLERANCE

_CYCLE_MESSAGE = "The size of the compartment of {} can jump, and depends on that concentration. Write it in amounts."


class EventEquations(ODE):
    """An ODE with `events`. It is internal, because only `simulate_paths` takes the events into account.

    A concentration jumps with the size of its compartment, so its amount is integrated instead.
    """

    amount_equations: Mapping[str, tuple[Expression, Expression]] = {}  # (size, d amount / dt) of those concentrations

    @cached_property
    def active_events(self) -> list[Event]:
        """The events in terms of the dynamic variables, without their assignments to intervened variables."""
        events = (
            replace(
                event, assignments={x: f for x, f in event.assignments.items() if x not in self.intervened_variables}
            )
            for event in self.events
        )
        expanded = [event.map_formulas(lambda x: self.expand_formulas([x])[0]) for event in events if event.assignments]
        return [event for event in expanded if not event.trigger.is_constant(0)]

    @cached_property
    def _amount_model(self) -> tuple[EventEquations, CompiledFunction, CompiledFunction]:
        """The equations in which the names of `amount_equations` are amounts, and the conversions to and from them."""
        names = self.dynamic_variables
        sizes = {x: self.expand_formulas([size])[0] for x, (size, _) in self.amount_equations.items() if x in names}
        placeholders = {f"<amount {name}>": make_symbol(name) for name in sizes}
        ratios = {name: make_symbol(amount) / sizes[name] for name, amount in zip(sizes, placeholders, strict=True)}
        concentrations = expand_definitions(ratios, placeholders, _CYCLE_MESSAGE)

        def convert_formula(formula: Expression) -> Expression:
            return substitute_symbols(self.expand_formulas([formula]), concentrations)[0]

        rhs = dict(zip(names, self.compiled.rhs, strict=True)) | {x: self.amount_equations[x][1] for x in sizes}
        events = (
            replace(event, units={x: sizes[x] for x in event.assignments if x in sizes}).map_formulas(convert_formula)
            for event in self.active_events
        )
        model = self.replace_attributes(
            equations=self.equations | {name: convert_formula(formula) for name, formula in rhs.items()},
            events=tuple(events),
            amount_equations={},
        )
        to_amounts = CompiledFunction([make_symbol(x) * sizes.get(x, 1.0) for x in names], [*names, TIME])
        return model, to_amounts, CompiledFunction([convert_formula(make_symbol(x)) for x in names], [*names, TIME])

    def simulate_paths(
        self, starts: Array, times: Array, rng: np.random.Generator, tolerance: float | None = None
    ) -> Array:
        if self.amount_equations:
            model, to_amounts, from_amounts = self._amount_model
            return from_amounts(*model.simulate_paths(to_amounts(*starts, 0.0), times, rng, tolerance), times)
        if not self.active_events:
            return super().simulate_paths(starts, times, rng, tolerance)
        arguments = self.compiled.drift_function, self.active_events, times, tolerance or DEFAULT_TOLERANCE, rng
        return np.stack([EventSolver(*arguments).solve_trajectory(start) for start in starts.T], axis=1)

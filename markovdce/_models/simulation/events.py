"""Events with the semantics of SBML: assignments that are executed when a trigger changes from false to true."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from ..._symbolic.codegen import CompiledFunction
from ..._symbolic.expressions import ONE, ZERO, Expression
from ..._symbolic.native.callback import create_total_callback
from ..._utils.arrays import Array
from ..._utils.errors import InputError, NotConverged

_MAX_EXECUTION_COUNT = 10**5
TIME_RESOLUTION = 1e-14  # relative


@dataclass(frozen=True, kw_only=True)
class Event:
    """One event. Of those that are due together, the one with the highest `priority` is executed first."""

    name: str
    trigger: Expression
    assignments: Mapping[str, Expression]
    delay: Expression = ZERO
    priority: Expression | None = None
    is_initially_true: bool = True  # the value of the trigger just before time 0
    is_persistent: bool = True  # otherwise it is cancelled if the trigger becomes false before it is executed
    uses_trigger_values: bool = True  # otherwise the assignments are evaluated when it is executed
    units: Mapping[str, Expression] = field(default_factory=dict)  # factors of assigned values, evaluated at execution

    @property
    def conditions(self) -> list[Expression]:
        """The trigger, the delay and the priority."""
        return [self.trigger, self.delay, self.priority or ZERO]

    def map_formulas(self, convert: Callable[[Expression], Expression]) -> Self:
        """Return a copy with `convert` applied to each formula."""
        return replace(
            self,
            trigger=convert(self.trigger),
            delay=convert(self.delay),
            priority=self.priority and convert(self.priority),
            assignments={name: convert(value) for name, value in self.assignments.items()},
            units={name: convert(value) for name, value in self.units.items()},
        )


@dataclass(eq=False)
class PendingEvent:
    """One execution of the event with this `index`, which is due at `time`."""

    time: float
    index: int
    values: Array


class EventRecord(NamedTuple):
    """The triggering of `item` or, if `new_state` is given, its execution."""

    time: float
    state: Array
    item: PendingEvent
    new_state: Array | None = None


class EventQueue:
    """The triggers and the pending executions of one trajectory. `inputs` are the variables, followed by time."""

    def __init__(self, events: Sequence[Event], inputs: Sequence[str], rng: np.random.Generator) -> None:
        self.events, self._rng, self._execution_count = events, rng, 0
        conditions = CompiledFunction([x for event in events for x in event.conditions], inputs)
        self._evaluate_conditions = create_total_callback(conditions)
        self._assignments = [CompiledFunction(list(event.assignments.values()), inputs) for event in events]
        self._units = [
            CompiledFunction([event.units.get(x, ONE) for x in event.assignments], inputs) for event in events
        ]
        self._indices = [[inputs.index(name) for name in event.assignments] for event in events]
        self._was_true = np.array([event.is_initially_true for event in events], dtype=bool)
        self._pending: list[PendingEvent] = []
        self.record_event: Callable[[EventRecord], None] = lambda record: None

    @property
    def next_time(self) -> float:
        """The time of the next delayed execution."""
        return min((item.time for item in self._pending), default=math.inf)

    def execute_events(self, state: Array, t: float) -> Array:
        """Return the state after all events that are due at `t`, including those that they trigger."""
        t = np.float64(t)
        while True:
            triggers, delays, priorities = self._evaluate_conditions(state, t).reshape(-1, 3).T.copy()
            is_true = triggers != 0
            for index in np.flatnonzero(is_true & ~self._was_true).tolist():
                if not delays[index] >= 0:
                    name = self.events[index].name
                    raise InputError(f"The delay of the event {name!r} must be >= 0, got {delays[index]} at time {t}.")
                self._pending.append(PendingEvent(t + delays[index], index, self._assignments[index](*state, t)))
                self.record_event(EventRecord(t, state, self._pending[-1]))
            self._was_true = is_true
            self._pending = [x for x in self._pending if is_true[x.index] or self.events[x.index].is_persistent]
            if not (due := [item for item in self._pending if item.time <= t * (1 + TIME_RESOLUTION)]):
                return state
            item = self._select_event(due, priorities)
            self._pending.remove(item)
            event = self.events[item.index]
            values = item.values if event.uses_trigger_values else self._assignments[item.index](*state, t)
            if not np.isfinite(values).all():
                raise InputError(
                    f"The event {event.name!r} assigns {values.tolist()} at time {t}. Correct its formulas."
                )
            previous_state, state = state, state.copy()
            state[self._indices[item.index]] = values * self._units[item.index](*state, t) if event.units else values
            self.record_event(EventRecord(t, previous_state, item, state))
            self._execution_count += 1
            if self._execution_count > _MAX_EXECUTION_COUNT:
                raise NotConverged(
                    f"Over {_MAX_EXECUTION_COUNT:,} events were executed up to time {t:.6g}, the last of them "
                    f"{event.name!r}. Shorten `times`, or keep the events from triggering each other."
                )

    def _select_event(self, due: list[PendingEvent], priorities: Array) -> PendingEvent:
        """Return the event of highest priority. SBML requires a random choice among equal priorities."""
        if not (ranked := [item for item in due if self.events[item.index].priority]):
            return due[0]
        highest = max(priorities[item.index] for item in ranked)
        ranked = [item for item in ranked if not priorities[item.index] < highest]
        return ranked[self._rng.integers(len(ranked))]

"""Conversion of SBML events."""

from collections.abc import Callable, Mapping

import libsbml

from ..._models.simulation.events import Event
from ..._symbolic.expressions import ZERO, Expression


def read_event(
    element: libsbml.Event,
    assignments: Mapping[str, Expression],
    translate: Callable[[libsbml.ASTNode, str], Expression],
) -> Event:
    """Return the event. A part without a formula has no effect, as the specification requires."""
    name = element.getId() or f"line {element.getLine()}"
    trigger, delay, priority = (
        translate(part.getMath(), f"the event {name!r}") if part is not None and part.isSetMath() else None
        for part in (element.getTrigger(), element.getDelay(), element.getPriority())
    )
    has_attributes = trigger is not None and element.getLevel() > 2
    return Event(
        name=name,
        trigger=trigger or ZERO,
        assignments=assignments,
        delay=delay or ZERO,
        priority=priority,
        is_initially_true=not has_attributes or element.getTrigger().getInitialValue(),
        is_persistent=not has_attributes or element.getTrigger().getPersistent(),
        uses_trigger_values=element.getUseValuesFromTriggerTime(),
    )

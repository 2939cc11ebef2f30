"""Fragments of SBML files."""

import libsbml


def format_mathml(formula):
    return libsbml.writeMathMLToString(libsbml.parseL3Formula(formula)).partition("?>")[2]


def format_list(kind, text):
    return f"<listOf{kind}>{text}</listOf{kind}>" if text else ""


def format_rule(kind, name, formula):
    return f'<{kind}Rule variable="{name}">{format_mathml(formula)}</{kind}Rule>'


def format_event(trigger, name, formula, delay="0"):
    assignment = f'<eventAssignment variable="{name}">{format_mathml(formula)}</eventAssignment>'
    return format_list(
        "Events",
        '<event useValuesFromTriggerTime="true"><trigger initialValue="true" persistent="true">'
        f"{format_mathml(trigger)}</trigger><delay>{format_mathml(delay)}</delay>"
        f"{format_list('EventAssignments', assignment)}</event>",
    )


def simulate_value(model, name="A", **options):
    return model.simulate([1], **options)[name].item()

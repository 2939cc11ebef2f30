"""Events whose triggers are brief, and derivatives across events, against closed forms."""

import math

import numpy as np
import pytest

import markovdce as md
from markovdce._backends.trajectory.response import Response
from markovdce._models.reactions.event_equations import EventEquations
from markovdce._models.simulation.events import Event
from markovdce._symbolic.parsing import parse_equation


def build_model(drift, start, trigger, assignments, delay="0", **options):
    def parse_formula(text):
        return parse_equation(text, dict.fromkeys(drift), "a formula")

    formulas = {name: parse_formula(text) for name, text in assignments.items()}
    event = Event(name="e", trigger=parse_formula(trigger), assignments=formulas, delay=parse_formula(delay), **options)
    return EventEquations(drift, start=start).replace_attributes(events=(event,))


@pytest.mark.parametrize(
    ("drift", "trigger", "expected"),
    [
        ({"x": "v", "v": "-x"}, "x > 0.9999999", 16),
        ({"x": "v", "v": "-x"}, "x > 1.000001", 0),
        ({"x": "v", "v": "0"}, "abs(x - 50.3) < 1e-9", 1),
        ({"x": "v", "v": "0"}, "(x - 50.3)^2 < 1e-14", 1),
        ({"x": "v", "v": "0"}, "sin(x) > 0.999999999999", 16),
        ({"x": "v", "v": "0"}, "((x - 50)*(x - 50.01))^2 < 1e-14", 2),
        ({"x": "v", "v": "0"}, "mod(x + 0.5, 10) < 1e-7", 10),
        ({"x": "0", "v": "0"}, "v*sin(t) > 0.999999", 16),
        ({"x": "1", "v": "0"}, "v*exp(-((x - 33.3)/1e-3)^2) > 0.5", 1),
    ],
)
def test_simulate_executes_briefly_triggered_event(drift, trigger, expected):
    model = build_model(drift | {"count": "0"}, {"x": 0, "v": 1, "count": 0}, trigger, {"count": "count + 1"})
    assert model.simulate([100])["count"].item() == expected


@pytest.mark.parametrize("trigger", ["t > 100", "clock > 100"])
def test_simulate_with_event_regrows_from_tiny_value(trigger):
    model = build_model({"x": "k*x", "k": "0", "clock": "1"}, {"x": 1, "k": -1, "clock": 0}, trigger, {"k": "1"})
    assert model.simulate([100, 200])["x"].tolist() == pytest.approx([math.exp(-100), 1], rel=1e-6, abs=0)


def test_simulate_keeps_growing_variable_at_assigned_zero():
    assert build_model({"x": "x"}, {"x": 1}, "x > 2", {"x": "0"}).simulate([1000])["x"].item() == 0


def test_simulate_ignores_rounding_errors_at_kink_of_trigger():
    model = build_model({"x": "0.3*(y - x)", "y": "0.7*x - 0.7*y"}, {"x": 0, "y": 1}, "abs(x - y) > 2", {"x": "0"})
    assert model.simulate([1e5])["x"].item() == pytest.approx(0.3)


def test_simulate_rejects_chattering_trigger():
    model = build_model({"x": "-1e-3 - sign(x)", "y": "0"}, {"x": 1, "y": 0}, "x < 0", {"y": "y + 1"})
    with pytest.raises(md.NotConverged, match="chatters"):
        model.simulate([10])


@pytest.fixture
def without_difference_quotients(monkeypatch):
    monkeypatch.delattr(Response, "_compute_difference_quotients")


@pytest.mark.usefixtures("without_difference_quotients")
@pytest.mark.parametrize(
    ("trigger", "options", "solve"),
    [
        ("t > 1", {}, lambda x, y: (y + 1 + x / math.e) + 4),
        ("x < 1", {}, lambda x, y: y + math.log(x) + 1 + 5 - math.log(x)),
        ("x < 1", {"delay": "y"}, lambda x, y: y + math.log(x) + 1 + 5 - (2 * math.log(x) + y)),
        ("x < 1", {"delay": "1", "uses_trigger_values": False}, lambda x, y: y + 5 + 1 / math.e),
    ],
)
def test_derivatives_include_jumps_of_events(trigger, options, solve):
    """The event sets z, which then grows at the rate 1, like y."""
    drift, start = {"x": "-x", "y": "1", "z": "on", "on": "0"}, {"x": 3, "y": 0.5, "z": 0, "on": 0}
    model = build_model(drift, start, trigger, {"z": "y + x", "on": "1"}, **options)
    assert model.simulate([5])["z"].item() == pytest.approx(solve(3, 0.5))
    point, steps = np.array([3, 0.5]), 1e-5 * np.eye(2)
    expected = [(solve(*(point + h)) - solve(*(point - h))) / 2e-5 for h in steps]
    response = Response(model, {}, ["z"], (5.0,))
    assert response.compute_derivatives(["x", "y"], 1e-4).values.ravel() == pytest.approx(expected, abs=1e-7)


@pytest.mark.usefixtures("without_difference_quotients")
def test_derivative_of_bouncing_ball():
    """A ball from the height h bounces at the speed s = sqrt(2h), at the time s."""
    model = build_model({"h": "v", "v": "-1"}, {"h": 2, "v": 0}, "h < 0", {"v": "-v/2"})
    estimate = Response(model, {}, ["v"], (1.0, 3.0)).compute_derivatives(["h"], 1e-4)  # v = 1.5 s − t afterwards
    assert (np.abs(estimate.values.ravel() - [0, 0.75]) <= estimate.errors.ravel()).all()

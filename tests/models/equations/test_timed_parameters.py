"""`with_parameters` with an expression in time."""

import math

import pytest

import markovdce as md

ARGUMENTS = {"parameters": {"k": 1, "end": 2}, "start": {"x": 1.5, "y": 0}}
DECAYS = [
    md.ODE({"x": "-k*x", "y": "k*x"}, **ARGUMENTS),
    md.ODE({"x": lambda k, x: -k * x, "y": "k*x"}, **ARGUMENTS),
    md.SDE({"x": "-k*x", "y": "k*x"}, {}, **ARGUMENTS),
    md.ReactionNetwork({"decay": "x -> y @ k"}, **ARGUMENTS),
]


@pytest.mark.parametrize("model", DECAYS)
def test_with_parameters_applies_and_ends_timed_intervention(model):
    timed = model.with_parameters({"k": "where(t < end, k, 0)"})
    table = timed.simulate([1, 5])
    assert (table["x"].tolist(), table["k"].tolist()) == (pytest.approx([1.5 / math.e, 1.5 / math.e**2]), [1, 0])
    assert timed.with_parameters({"end": 3}).simulate([5])["x"].item() == pytest.approx(1.5 / math.e**3)
    restored = timed.with_parameters({"k": 4})
    assert (restored.variables, restored.parameters) == (model.variables, {"k": 4, "end": 2})


def test_timed_pulse_is_not_stepped_over():
    model = DECAYS[3].with_parameters({"k": "where(abs(t - 500) < 5e-4, 1000, 0)"})
    effect = md.average_causal_effect(model, source="x", target="y", horizon=1000)
    assert effect.value == pytest.approx(1 - 1 / math.e, rel=1e-4)
    assert md.find_steady_state(model)["x"] == pytest.approx(model.start["x"] / math.e, rel=1e-4)
    with pytest.raises(md.Undefined, match="time"):
        md.find_steady_state(model.with_parameters({"k": "1 + sin(t)"}))


def test_screen_accepts_timed_intervention():
    table = md.screen_interventions(DECAYS[3], [{"k": "where(t < 1, k, 0)"}], target="x", horizon=3)
    assert table[["baseline", "value"]].iloc[0].tolist() == pytest.approx([1.5 / math.e**3, 1.5 / math.e])


def test_timed_parameter_of_map_and_of_start():
    model = md.Map({"x": "x + k"}, parameters={"k": 1}, start={"x": "10*k"}).with_parameters(
        {"k": "where(t < 2, 3, 0)"}
    )
    assert model.simulate(5)["x"].tolist() == [30, 33, 36, 36, 36]
    assert model.with_parameters({"k": 2}).start == {"x": 20}


@pytest.mark.parametrize(("formula", "message"), [("x", "'x'"), ("0/0", "finite"), ("where(t <", "'k'")])
def test_with_parameters_rejects_invalid_formula(formula, message):
    with pytest.raises(md.InputError, match=message):
        DECAYS[0].with_parameters({"k": formula})

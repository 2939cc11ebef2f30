import numpy as np
import pytest
from pytest import approx
from scipy import optimize, stats

import markovdce as md

NOISE = {"u": stats.norm(), "v": stats.norm(), "w": stats.norm()}
CONFOUNDED = md.SCM({"x": "k*y + z + u", "y": "z + v", "z": "w"}, NOISE, {"k": 2})


def test_sample_conditioning_differs_from_intervention():
    observed, intervened = CONFOUNDED.sample(20_000), CONFOUNDED.do({"y": stats.norm()}).sample(20_000)
    assert np.polyfit(observed.y, observed.x, 1)[0] == approx(2.5, abs=0.03)
    assert np.polyfit(intervened.y, intervened.x, 1)[0] == approx(2, abs=0.04)
    assert intervened.z.equals(observed.z)
    assert not md.has_natural_effect(CONFOUNDED, source="y", target="x")
    assert md.has_natural_effect(CONFOUNDED, source="y", target="x", given="z")


def test_sample_shares_noise_across_interventions():
    low, high = (CONFOUNDED.with_parameters({"k": 3}).do({"y": value}).sample(5) for value in (0, "z + 1"))
    assert (high.x - low.x).to_numpy() == approx(3 * (low.z + 1))


def test_measurement_noise_does_not_affect_other_variables():
    samples = md.SCM({"y": 1, "x": "2*y"}).sample(4000, measurement_noise={"y": 0.5})
    assert set(samples.x) == {2}
    assert samples.y.std() == approx(0.5, rel=0.05)


def test_solve_handles_non_contracting_linear_cycle():
    model = md.SCM({"x": "3*y + u", "y": "2*x + v", "z": "x"}, NOISE)
    assert model.solve({"u": 1, "v": 3}) == approx({"x": -2, "y": -1, "z": -2})
    assert set(md.causal_graph(model).edges) == {("x", "y"), ("y", "x"), ("x", "z")}
    assert model.do({"y": 1}).solve({"u": 1}) == {"x": 4, "y": 1, "z": 4}


def test_sample_solves_nonlinear_cycle():
    samples = md.SCM({"a": "u", "x": "a - y^3", "y": "exp(x)"}, NOISE).sample(20)
    expected = [optimize.brentq(lambda x, a=a: a - np.exp(3 * x) - x, -9, 9, xtol=1e-14) for a in samples.a]
    assert samples.x.to_numpy() == approx(expected, abs=1e-10)


@pytest.mark.parametrize(
    ("equations", "message"),
    [
        ({"x": "y", "y": "x"}, "singular"),
        ({"x": "y + 1", "y": "x"}, "singular"),
        ({"x": "y^2", "y": "x"}, "more than one solution"),
        ({"x": "tanh(2*y)", "y": "x"}, "more than one solution"),
        ({"x": "y", "y": "1 + x^2/1e7"}, "more than one solution"),
        ({"x": "y", "y": "1 + 60*exp(-(x - 50)^2)"}, "more than one solution"),
        ({"x": "y", "y": lambda x: 1 + 1e4 * np.exp(-((x - 7777) ** 2) * 1e4)}, "more than one solution"),
        ({"x": "x/2 + 40*exp(-(x - 30)^2 - (y - 30)^2)", "y": "y/3 + x*2/3"}, "more than one solution"),
        ({"x": "1/y", "y": "x"}, "more than one solution"),
        ({"x": "(y > 900)*1000", "y": "x"}, "more than one solution"),
        ({"x": "y < 0.5", "y": "x"}, "No solution"),
        ({"x": "y^2 + 1", "y": "x"}, "No solution"),
        ({"x": "max(y, 0)", "y": "x"}, "more than one solution"),
    ],
)
def test_solve_requires_unique_solution(equations, message):
    with pytest.raises(md.Undefined, match=message):
        md.SCM(equations).solve()


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("x^2 + 0.25", 0.5),
        ("tanh(x)", 0),
        ("x + 0.5 - tanh(x)", np.arctanh(0.5)),
        ("2 + sqrt(x)", 4),
        ("1e30 - x^3/1e60 - x", 4.533976515164e29),
        ("1 - abs(x)", 0.5),
        ("max(x - 1, 0)", 0),
    ],
)
def test_solve_proves_unique_solution(formula, expected):
    assert md.SCM({"x": "y", "y": formula}).solve()["x"] == approx(expected, rel=1e-7, abs=1e-7)


def test_sample_checks_uniqueness_of_every_sample():
    model = md.SCM({"x": "y", "y": "1 + 60*(u > 3)*exp(-(x - 50)^2) + v/10"}, NOISE)
    assert model.do({"y": "cos(2*x)/2 + sin(x)/2 + u/10 + 0.8"}).sample(300).notna().all(axis=None)
    with pytest.raises(md.Undefined, match="more than one solution when u = 3"):
        model.sample(3000)


def test_solve_notes_unproven_uniqueness_of_opaque_function():
    with pytest.warns(md.Note, match="not proven to be unique"):
        solution = md.SCM({"x": "y", "y": lambda x: np.interp(x, [0, 2], [2, 0])}).solve()
    assert solution == approx({"x": 1, "y": 1})


def test_scm_reports_invalid_input():
    with pytest.raises(md.InputError, match="depends on the noise"):
        CONFOUNDED.solve()
    with pytest.raises(md.InputError, match="equation of 'x' is NaN where u = -"):
        md.SCM({"x": "sqrt(u)"}, NOISE).sample(10)
    with pytest.raises(md.InputError, match="Unknown symbol 't'"):
        md.SCM({"x": "t"})
    with pytest.raises(md.InputError, match="no dynamics"):
        md.transfer_entropy(CONFOUNDED, source="y", target="x")

import math

import numpy as np
import pytest
from pytest import approx
from scipy import integrate, special

import markovdce as md

Y_TO_X = {"source": "y", "target": "x"}
WELLS = md.SDE({"x": "x - x^3 + y", "y": "-y"}, {"x": 1, "y": 1})


def test_granger_map_matches_scalar_formula_with_multiplicative_noise():
    model = md.SDE({"x": "-x + y^2", "y": "-x/2 - 0.7*y"}, {"x": "exp(x)", "y": "sqrt(2)"}, correlation=0.4 / 2**0.5)
    granger_map = md.granger_map(model, **Y_TO_X, base=2)
    assert granger_map.at({"x": 0, "y": 1}) == approx(1.6 / math.log(2), rel=1e-12)
    x, y = np.array([[-0.5], [1]]), np.array([0, 0.3, 2])
    b = -0.7 - 2 * y * 0.4 / np.exp(x)
    exact = b + np.sqrt(b**2 + 4 * y**2 * (2 - 0.16) / np.exp(2 * x))
    assert granger_map.over({"x": x, "y": y}) == approx(exact / math.log(2), abs=1e-12)
    assert granger_map.unit == "bits per unit time"


@pytest.mark.parametrize("roles", [Y_TO_X, {**Y_TO_X, "given": "z"}, {"source": ["y", "u"], "target": ["z", "x"]}])
@pytest.mark.parametrize("is_noise_free", [0, 1])
def test_granger_map_of_linear_system_equals_granger_causality(roles, is_noise_free):
    rng = np.random.default_rng(0)
    drift, amplitudes = rng.normal(size=(2, 4, 4))
    amplitudes[1] *= 1 - is_noise_free
    scales = np.array([[1e3], [1], [1e-3], [1]])
    drift, amplitudes = (drift - 3 * np.eye(4)) * scales / scales.T, amplitudes * scales
    model = md.LinearSDE(drift, amplitudes @ amplitudes.T, list("xyzu"))
    granger_map, exact = md.granger_map(model, **roles), md.granger_causality(model, **roles).value
    assert [*granger_map.over(dict.fromkeys("xyzu", (0, 1))), granger_map.average] == approx([exact] * 3, rel=1e-9)
    assert granger_map.stable_mass == 1


def test_granger_map_average_matches_quadrature_for_straight_boundary():
    model = md.SDE({"x": "x - x^3 + y/2", "y": "x/2 - y"}, {"x": 1, "y": 1})

    def integrate_density(weight, low):
        return integrate.quad(lambda x: weight(1 - 3 * x * x) * np.exp(1.25 * x**2 - x**4 / 2), low, 6)[0]

    boundary = math.sqrt(1.25 / 3)
    stable, rate = (
        integrate_density(lambda _: 1, boundary),
        integrate_density(lambda b: b + math.hypot(b, 0.5), boundary),
    )
    granger_map = md.granger_map(model, source="x", target="y")
    assert abs(granger_map.average - rate / stable) <= granger_map.error <= 1e-4 * granger_map.average
    assert granger_map.stable_mass == approx(stable / integrate_density(lambda _: 1, 0), rel=1e-4)
    assert "stable mass" in repr(granger_map)


def test_granger_map_stable_mass_matches_formula_for_circular_boundary():
    model = md.SDE({"x": "x*(1 - x^2 - y^2)", "y": "y*(1 - x^2 - y^2)"}, {"x": 1, "y": 1})
    # r² has the density exp(−(r² − 1)²/2), and the points with r > 1 are stable.
    assert md.granger_map(model, **Y_TO_X).stable_mass == approx(0.5 / special.ndtr(1), rel=1e-4)


def test_granger_map_is_zero_without_coupling():
    granger_map = md.granger_map(WELLS, source="x", target="y")
    assert granger_map.at({"x": 1, "y": 1}) == 0 and abs(granger_map.average) < 1e-12


def test_granger_map_rejects_invalid_points_and_systems():
    granger_map = md.granger_map(WELLS, **Y_TO_X)
    with pytest.raises(md.Undefined, match=r"x = 0, y = 1 is outside the stable set.*eigenvalue 1"):
        granger_map.at({"x": 0, "y": 1})
    with pytest.raises(md.InputError, match="no value for 'y'"):
        granger_map.at({"x": 1})
    with pytest.raises(md.InputError, match="meshgrid"):
        granger_map.over({"x": [1, 2], "y": [1, 2, 3]})
    with pytest.raises(md.Undefined, match="granger_causality"):
        md.granger_map(md.VAR(np.eye(2) / 2, 1), **Y_TO_X)

"""Root enclosure against systems with known roots."""

import numpy as np
import pytest

from markovdce._symbolic.expressions import make_symbol
from markovdce._symbolic.parsing import parse_equation
from markovdce._symbolic.roots import EquationSystem, RootEnclosures


def enclose_roots(residuals, names, radius=1e30):
    ones = np.ones(len(names))
    return EquationSystem(residuals, names).enclose_roots(np.outer([-radius, radius], ones), ones, 20_000)


def assert_same_points(enclosures, expected):
    assert enclosures.is_converged.all()
    is_close = np.isclose(enclosures.centres[:, :, None], expected[:, None], rtol=1e-7, atol=1e-12).all(axis=0)
    assert is_close.any(axis=0).all()
    assert is_close.any(axis=1).all()


@pytest.mark.parametrize("seed", range(6))
def test_enclose_roots_finds_all_roots_of_coupled_polynomials(seed):
    rng = np.random.default_rng(seed)
    zeros, mixing = rng.normal(size=(2, 3)) * 10 ** rng.uniform(-1, 3, (2, 3)), rng.normal(size=(2, 2))
    forms = [float(a) * make_symbol("x") + float(b) * make_symbol("y") for a, b in mixing]
    residuals = [(form - a) * (form - b) * (form - c) for form, (a, b, c) in zip(forms, zeros.tolist(), strict=True)]
    expected = np.linalg.solve(mixing, np.reshape(np.meshgrid(*zeros), (2, -1)))
    assert_same_points(enclose_roots(residuals, ["x", "y"]), expected)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("sin(x)", np.pi * np.arange(-31, 32)),
        ("1 - 2*exp(-1e8*(x - 70)^2)", 70 + np.array([-1e-4, 1e-4]) * np.sqrt(np.log(2))),
        ("x - 50*(x > 20)*(x < 60) - 1", [1, 20, 51]),  # the residual jumps across 0 at 20
        ("log(x) - 1", [np.e]),
    ],
)
def test_enclose_roots_finds_all_scalar_roots(formula, expected):
    residual = parse_equation(formula, {"x": None}, "a test", allow_time=False)
    assert_same_points(enclose_roots([residual], ["x"], 100), np.array([expected]))


@pytest.mark.parametrize("exponent", [1, 2, 3, 4])
def test_enclose_roots_finds_roots_of_hill_function(exponent):
    residual = parse_equation(f"90*x^{exponent}/(20^{exponent} + x^{exponent}) - x", {"x": None}, "a test")
    x = np.polynomial.Polynomial([0, 1])
    roots = (90 * x**exponent - x * (20**exponent + x**exponent)).roots()
    enclosures = enclose_roots([residual], ["x"])
    is_regular = abs(enclosures.centres[0] + 20) > 1e-3  # an odd exponent has a pole at -20
    assert_same_points(
        RootEnclosures(*(part[..., is_regular] for part in enclosures)), roots[None, roots.imag == 0].real
    )


def test_enclose_roots_is_exhaustive_for_product_of_hill_functions():
    names = dict.fromkeys("abcd")
    rate = "*".join(f"{name}^4/(18^4 + {name}^4)" for name in names)
    enclosures = enclose_roots([parse_equation(f"1 + 100*{rate} - {x}", names, "a test") for x in names], list(names))
    assert enclosures.is_converged.all()
    assert np.unique(enclosures.centres.round(3)).size == 3  # two stable states and a saddle, all on the diagonal


def test_enclose_roots_reports_continuum_as_unconverged():
    x, y = make_symbol("x"), make_symbol("y")
    assert not enclose_roots([x - y, (x - y) * x], ["x", "y"]).is_converged.all()

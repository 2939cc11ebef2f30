"""A phase without noise on a grid, as the source and in `given`."""

import math

import numpy as np
from scipy import integrate

import markovdce as md

PERIODIC = {"p": (0, 2 * math.pi)}


def test_transfer_entropy_from_phase_matches_quadrature():
    """Given the phase, x is normal with variance 1/2 around the forced response (sin p − cos p)/2."""
    model = md.SDE({"x": "sin(p) - x", "p": 1}, {"x": 1}, periodic=PERIODIC)
    x, p = np.meshgrid(np.linspace(-6, 6, 121), np.arange(64) * math.pi / 32)
    weights = np.exp(-((x - (np.sin(p) - np.cos(p)) / 2) ** 2))
    expected = np.average((np.sin(p) - np.average(np.sin(p), 0, weights)) ** 2, weights=weights) / 2
    result = md.transfer_entropy(model, source="p", target="x", method="grid")
    assert abs(result.value - expected) <= result.error <= 1e-4 * expected


def test_transfer_entropy_given_phase_matches_periodic_covariance():
    model = md.SDE({"x": "(0.5*sin(p) - 1)*x + y", "y": "-y", "p": 1}, {"x": 1, "y": 1}, periodic=PERIODIC)

    def evaluate_derivative(t, moments):  # of E[x²] and E[xy], with E[y²] = 1/2
        rate = 0.5 * math.sin(t) - 1
        return [2 * (rate * moments[0] + moments[1]) + 1, (rate - 1) * moments[1] + 0.5]

    times = (10 + np.arange(64) / 32) * math.pi
    xx, xy = integrate.solve_ivp(evaluate_derivative, (0, times[-1]), [1, 0], t_eval=times, rtol=1e-9, atol=1e-9).y
    expected = np.mean(0.5 - xy**2 / xx) / 2
    result = md.transfer_entropy(model, source="y", target="x", given="p", method="grid", tolerance=1e-3)
    assert abs(result.value - expected) <= result.error <= 1e-3 * expected

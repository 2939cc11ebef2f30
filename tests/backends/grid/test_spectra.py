import math

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import markovdce as md

Y_TO_X = {"source": "y", "target": "x"}
OMEGA = np.array([0, 0.3, 1, 3])
NOISE = {"a": stats.norm(), "b": stats.norm(scale=0.5)}


def compute_spectrum(model):
    return md.spectrum(model, target="x", frequencies=OMEGA, method="grid").to_numpy()


def compute_effect(model, variation, method="grid", **roles):
    return md.spectral_effect(
        model, **(roles or Y_TO_X), frequencies=OMEGA, variation=variation, method=method
    ).to_numpy()


def test_spectra_of_sde_with_quadratic_coupling_match_closed_form():
    model = md.SDE({"x": "y^2 - x", "y": "-y"}, {"x": 2, "y": 1})
    relative_change = 2 / (4 + OMEGA**2) / 4  # y² has the covariance exp(−2|t|)/2
    assert compute_spectrum(model) == approx(4 * (1 + relative_change) / (1 + OMEGA**2) / (2 * math.pi), rel=1e-4)
    for variation in ("coupling", "noise"):
        assert compute_effect(model, variation) == approx(relative_change, rel=1e-4)
        assert not compute_effect(model, variation, source="x", target="y").any()


def test_spectra_of_map_with_quadratic_coupling_match_closed_form():
    model = md.Map({"x": "x/2 + y^2/2 + a", "y": "y/2 + b"}, NOISE)
    relative_change = 2 / 9 * (15 / 16) / abs(1 - np.exp(1j * OMEGA) / 4) ** 2 / 4
    assert compute_spectrum(model) == approx(
        (1 + relative_change) / abs(1 - np.exp(1j * OMEGA) / 2) ** 2 / (2 * math.pi), rel=1e-4
    )
    for variation in ("coupling", "noise"):
        assert compute_effect(model, variation) == approx(relative_change, rel=1e-4)


def test_spectrum_of_lognormal_process_matches_series():
    model = md.SDE({"x": "x*(0.5 - log(x))"}, {"x": "x"}, start={"x": 1})
    terms = (0.5**k / math.factorial(k) * k / (k * k + OMEGA**2) for k in range(1, 30))
    assert compute_spectrum(model) == approx(math.exp(0.5) * sum(terms) / math.pi, rel=1e-4)


def test_spectrum_of_reflected_diffusion_matches_series():
    modes = np.arange(1, 300, 2)[:, None] * math.pi
    exact = (8 / modes**4 * (modes**2 / 2) / (modes**4 / 4 + OMEGA**2)).sum(axis=0) / math.pi
    assert compute_spectrum(md.SDE({"x": 0}, {"x": 1}, bounds={"x": (0, 1)})) == approx(exact, rel=1e-4)


def test_spectral_effect_with_correlated_noise_and_feedback_matches_closed_form():
    drift = {"x": lambda x, y: y - x, "y": lambda x, y: -x / 2 - y}  # callables are not detected as linear
    model, linear = (
        md.SDE(drift, {"x": 1, "y": 1}, correlation=0.4),
        md.LinearSDE([[-1, 1], [-0.5, -1]], [[1, 0.4], [0.4, 1]]),
    )
    for variation in ("coupling", "noise"):
        assert compute_effect(model, variation) == approx(compute_effect(linear, variation, "gaussian"), rel=1e-4)


def test_spectral_effect_noise_variation_rejects_bistable_source():
    with pytest.raises(md.Undefined, match="'y' does not converge to a single fixed point"):
        compute_effect(md.SDE({"x": "y - x", "y": "y - y^3"}, {"x": 1, "y": 1}), "noise")

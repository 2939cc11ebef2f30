"""Schemes for singular boundaries and for noise distributions without a closed-form quantile function."""

import math

import numpy as np
import pytest
from scipy import special, stats

import markovdce as md
from markovdce._discretize.distributions import transform_from_normal

POSITIVE = {"x": (0, None)}


@pytest.mark.parametrize(
    ("drift", "amplitude", "bounds", "expected"),
    [
        ("0.5 - x", "1.5*sqrt(x)", POSITIVE, stats.gamma(1 / 1.5**2, scale=1.5**2 / 2)),
        ("0.5 - x", "3*sqrt(x)", POSITIVE, stats.gamma(1 / 9, scale=4.5)),
        ("0.5 - x", "3*sqrt(x)", None, stats.gamma(1 / 9, scale=4.5)),
        ("0.5 - x", "3*sqrt(max(x, 0))", None, stats.gamma(1 / 9, scale=4.5)),
        ("2*(7.5 - x)", "2*sqrt(x - 7)", {"x": (7, None)}, stats.gamma(0.5, loc=7)),
        ("0.1 - 0.4*x", "sqrt(x*(1 - x))", {"x": (0, 1)}, stats.beta(0.2, 0.6)),
    ],
)
def test_discretize_matches_moments_of_singular_density(drift, amplitude, bounds, expected):
    stationary = md.discretize(md.SDE({"x": drift}, {"x": amplitude}, bounds=bounds)).stationary()
    assert (stationary.mean(), stationary.variance()) == pytest.approx(expected.stats(), rel=1e-4)


def test_ay_polani_flow_error_covers_singular_source():
    model = md.SDE({"x": "y^2 - x", "y": "-0.5 - y"}, {"x": 3, "y": "1.2*sqrt(-y)"}, bounds={"y": (None, 0)})
    source = stats.gamma(1 / 1.2**2, scale=1.2**2 / 2)
    effect = md.ay_polani_flow(model, source="y", target="x", tolerance=1e-2)
    assert abs(effect.value - (source.moment(4) - source.moment(2) ** 2) / 18) <= effect.error


@pytest.mark.parametrize("noise", [stats.vonmises(4), stats.vonmises(0.5, loc=2), stats.wrapcauchy(0.5)])
def test_transfer_entropy_with_circular_noise_matches_convolution(noise):
    model = md.Map({"x": "y + a", "y": "b"}, {"a": noise, "b": noise}, periodic=dict.fromkeys("xy", (0, math.tau)))
    density = noise.pdf((np.arange(512) + 0.5) * math.tau / 512)
    expected = stats.entropy(np.fft.irfft(np.fft.rfft(density) ** 2)) - stats.entropy(density)
    effect = md.transfer_entropy(model, source="y", target="x")
    assert abs(effect.value - expected) <= effect.error <= 1e-4 * expected
    assert md.discretize(model).method == "Nyström"


@pytest.mark.parametrize("noise", [stats.vonmises(4), stats.foldnorm(1), stats.exponnorm(2)])
def test_transform_from_normal_inverts_cdf(noise):
    scores = np.linspace(-5, 5, 101)
    assert special.ndtri(noise.cdf(transform_from_normal(noise, scores))) == pytest.approx(scores, abs=1e-6)

"""Smirnov's Eq. 12 for finite windows, against the Gaussian closed form and against the limit that defines it."""

import math

import numpy as np
import pytest
from scipy import linalg, stats

import markovdce as md

PAIR = {"source": "y", "target": "x"}
SDE = md.SDE({"x": "-x + y", "y": "-0.4*x - 0.7*y"}, {"x": 1, "y": 1.5}, correlation={("x", "y"): 0.2})
LINEAR_SDE = md.LinearSDE([[-1, 1], [-0.4, -0.7]], [[1, 0.3], [0.3, 2.25]], ["x", "y"])
NORMAL = stats.multivariate_normal([0.3, -0.2], [[0.5, 0.3], [0.3, 0.6]])
CELL_WIDTH = 0.0025


def compute_rate(model, windows, **options):
    return md.windowed_flow(model, **PAIR, initial_window=windows[0], distinction_window=windows[1], **options)


@pytest.mark.parametrize("initial", [None, NORMAL])
@pytest.mark.parametrize(
    "windows", [(1, 0.5), (math.inf, 2), (1, 1), (0.05, 0.05), (0.5, 1), (1, math.inf), (0, 0), (0, 1), (1, 0)]
)
def test_windowed_rate_matches_closed_form(windows, initial):
    result = compute_rate(SDE, windows, initial=initial, method="grid")
    expected = compute_rate(LINEAR_SDE, windows, initial=initial)
    assert abs(result.value - expected.value) <= result.error + expected.error + 1e-13 < 1e-4


def compute_short_time_quotient(windows, time, noise_coupling):
    """Return Eq. 11 over `time` from `NORMAL`, for dx = (y cos x + y² x/2 − x³) dt + (0.7 + coupling sin y) dW.

    The source changes too little to matter. The Fokker-Planck equation is solved on narrow cells.
    """
    initial_count, distinction_count = (round(window / CELL_WIDTH) for window in windows)
    (nodes, weights), total = np.polynomial.hermite_e.hermegauss(7), 0.0
    weights, offsets = weights / weights.sum(), np.arange(-initial_count - 100, initial_count + 100) + 0.5

    def evolve_density(density, x, y):
        faces, diffusion = x[1:] - CELL_WIDTH / 2, (0.7 + noise_coupling * math.sin(y)) ** 2 / 2 / CELL_WIDTH**2
        drift = (y * np.cos(faces) + y * y * faces / 2 - faces**3) / (2 * CELL_WIDTH)
        up, down = (np.append(0, time / 24 * rate) for rate in (diffusion + drift, diffusion - drift))
        bands = np.array([-down, 1 + down + np.roll(up, -1), -np.roll(up, -1)])
        for step in range(13):  # two implicit Euler half steps, then Crank-Nicolson
            half = linalg.solve_banded((1, 1), bands, density, check_finite=False)
            density = half if step < 2 else 2 * half - density
        return density

    def compute_window_entropy(density):
        inside = np.maximum(density[abs(offsets) < distinction_count], 1e-300)
        return -inside @ np.log(inside) / inside.sum()

    for centre, weight in zip(0.3 + 0.5**0.5 * nodes, weights, strict=True):
        x = centre + CELL_WIDTH * offsets
        density = np.exp(-((x - 0.3) ** 2)) * (abs(offsets) < initial_count)
        mean, std = -0.2 + 0.6 * (centre - 0.3), 0.42**0.5  # of y given x = centre
        alternative = np.zeros(len(x))
        for y, fraction in zip(mean + std * nodes, weights, strict=True):
            ratio = np.exp(((y - mean) ** 2 - (y - mean - 0.6 * (x - centre)) ** 2) / (2 * std**2))
            alternative += fraction * evolve_density(density * ratio, x, y)
            total -= weight * fraction * compute_window_entropy(evolve_density(density, x, y))
        total += weight * compute_window_entropy(alternative)
    return total / time


@pytest.mark.parametrize(
    ("windows", "noise_coupling"), [((0.8, 0.5), 0), ((0.8, 0.5), 0.2), ((0.6, 0.6), 0), ((0.6, 1), 0)]
)
def test_windowed_rate_of_nonlinear_sde_is_limit_of_short_horizons(windows, noise_coupling):
    model = md.SDE({"x": "y*cos(x) + y^2*x/2 - x^3", "y": "-y"}, {"x": f"0.7 + {noise_coupling}*sin(y)", "y": 1})
    times = np.array([1e-3, 2e-3, 4e-3])
    quotients = [compute_short_time_quotient(windows, time, noise_coupling) for time in times]
    limit = np.polynomial.polynomial.polyfit(np.sqrt(times), quotients, 2)[0]  # the edges of a window add √t
    result = compute_rate(model, windows, initial=NORMAL, method="grid").value
    assert result == pytest.approx(limit, rel=0.01)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (SDE.with_equations({}, diffusion={"x": "2 + tanh(y)"}), "does not depend on the source"),
        (md.SDE({"x": "y - x", "y": "-y"}, {"y": 1}), "requires noise on 'x'"),
        (md.SDE({"x": "y - x", "y": "-y"}, {"x": 1, "y": 1}, bounds={"x": (0, 3)}), "without `bounds`"),
    ],
)
def test_windowed_rate_rejects_unsupported_target(model, message):
    with pytest.raises(md.Undefined, match=message):
        compute_rate(model, (1, 1), method="grid")

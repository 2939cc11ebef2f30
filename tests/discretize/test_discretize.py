"""Properties of the chains that md.discretize returns."""

import math

import numpy as np
import pytest
from scipy import stats
from support.exact_systems import create_one_way_case, create_one_way_map_case

import markovdce as md


@pytest.mark.parametrize(
    "model",
    [md.Map({"x": "2*x"}, periodic={"x": (0, 1)}), md.Map({"x": "mod(2*x, 1)"}, bounds={"x": (0, 1)})],
)
@pytest.mark.parametrize("cells", [4, 7, 100])
def test_discretize_doubling_map_is_exact(model, cells):
    chain = md.discretize(model, cells=cells)
    assert (chain.matrix.data == 0.5).all()
    assert (np.diff(chain.matrix.indptr) == 2).all()
    assert chain.stationary().to_numpy() == pytest.approx(1 / cells, rel=1e-12)
    assert chain.variables["x"] == pytest.approx((np.arange(cells) + 0.5) / cells)
    assert chain.leak == 0


def test_discretize_sde_matches_moments_and_timescale():
    chain = md.discretize(md.SDE({"x": "2*(5 - x)"}, {"x": 3}))
    stationary = chain.stationary()
    assert chain.continuous
    assert (stationary.mean(), stationary.variance()) == pytest.approx((5, 9 / 4), rel=1e-4)
    assert chain.timescales(1) == pytest.approx(0.5, rel=1e-4)
    assert chain.error <= 1e-4
    assert 0 <= chain.leak < 1e-6


def test_discretize_with_step_matches_variance_and_timescale():
    chain = md.discretize(md.SDE({"x": "-x"}, {"x": 1}), step=0.5)
    assert chain.stationary().variance() == pytest.approx(0.5, rel=1e-4)
    assert chain.timescales(1) == pytest.approx(2, rel=1e-4)


def test_discretize_uses_ulam_for_degenerate_noise():
    chain = md.discretize(md.SDE({"x": "v", "v": "-x - v"}, {"v": 1}), step=1, cells=24)
    assert chain.method == "Ulam"
    assert abs(chain.stationary().variance("x") / 0.5 - 1) <= chain.error < 0.2


def test_transfer_entropy_on_discretized_chain_matches_model():
    for case, horizon, error in ((create_one_way_map_case(), 1, 1e-4), (create_one_way_case(), None, 2e-2)):
        value = md.transfer_entropy(md.discretize(case.model), source="y", target="x").value
        assert value == pytest.approx(case.exact["transfer_entropy", horizon], rel=error)


def test_discretize_preserves_weights_of_deep_wells():
    stationary = md.discretize(md.SDE({"x": "x - x^3 + 0.01"}, {"x": 0.13}), tolerance=1e-3).stationary()
    x = np.linspace(-2, 2, 4001)
    density = np.exp(-2 * (x**4 / 4 - x**2 / 2 - 0.01 * x) / 0.13**2)
    assert stationary.mean() == pytest.approx(density @ x / density.sum(), abs=1e-3)


def test_discretize_restricts_grid_to_attractor():
    henon = md.Map({"x": "1 - 1.4*x^2 + y", "y": "0.3*x"}, start={"x": 0.1, "y": 0.1})
    chain = md.discretize(henon, cells=64)
    trajectory = [0.1, 0.1]
    for _ in range(20_000):
        trajectory.append(1 - 1.4 * trajectory[-1] ** 2 + 0.3 * trajectory[-2])
    assert chain.stationary().variance("x") == pytest.approx(np.var(trajectory), rel=min(chain.error, 0.1))
    assert 0 < chain.leak < 0.02


def test_discretize_leak_matches_tail_probability():
    chain = md.discretize(md.Map({"x": "a"}, {"a": stats.norm()}), cells=30, tolerance=1e-2)
    centres = chain.variables["x"]
    width = centres[1] - centres[0]
    outside = stats.norm.cdf(centres[0] - width / 2) + stats.norm.sf(centres[-1] + width / 2)
    assert 0.3 < chain.leak / outside < 1.1


def test_discretize_constant_periodic_drift_is_uniform():
    chain = md.discretize(md.SDE({"x": "3"}, {"x": 1}, periodic={"x": (0, 2 * math.pi)}), cells=16)
    assert chain.stationary().to_numpy() == pytest.approx(1 / 16)


@pytest.mark.parametrize(
    ("drift", "high", "expected"), [(0, math.pi, stats.uniform(0, math.pi)), (-1, None, stats.expon(scale=0.5))]
)
def test_discretize_converges_with_density_at_reflecting_boundary(drift, high, expected):
    chain = md.discretize(md.SDE({"x": drift}, {"x": 1}, bounds={"x": (0, high)}))
    x, probabilities = chain.space.get_coordinates()[:, 0], chain.stationary().probabilities
    assert chain.size < 5000
    assert probabilities @ x**2 == pytest.approx(expected.moment(2), rel=chain.error)


def test_default_grid_of_one_variable_resolves_intervals():
    chain, tail = md.discretize(md.Map({"x": "0.8*x + e"}, noise={"e": stats.norm()})), md.Interval(2, math.inf)
    assert chain.stationary().prob({"x": tail}) == pytest.approx(stats.norm.sf(1.2), rel=1e-3)
    nodes, weights = np.polynomial.legendre.leggauss(100)
    nodes, weights = 8.5 * nodes - 6.5, 8.5 * weights
    times = np.linalg.solve(np.eye(100) - stats.norm.pdf(nodes - 0.8 * nodes[:, None]) * weights, np.ones(100))
    time = chain.hitting_time({"x": tail}, start={"x": 0})
    assert abs(time - 1 - stats.norm.pdf(nodes) * weights @ times) <= time.error < 0.02 * time

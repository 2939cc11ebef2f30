"""Long horizons against eigendecompositions and closed forms, on chains too large for squaring."""

import numpy as np
import pytest
from scipy import sparse
from scipy.fft import dctn, idctn
from scipy.linalg import expm
from support.systems import make_birth_death_matrix, make_boolean_network, make_double_well, make_random_matrix

import markovdce as md
from markovdce._chain.operators import base as operators

LATTICE_SIZE = 70


def make_lattice_generator():
    """Return the generator with unit rates on a square lattice, and the eigenvalues of its cosine modes."""
    line = sparse.diags_array([np.ones(LATTICE_SIZE - 1)] * 2, offsets=[-1, 1])
    rates = sparse.kronsum(line, line, format="csr")
    modes = 4 * np.sin(np.pi * np.arange(LATTICE_SIZE) / (2 * LATTICE_SIZE)) ** 2
    return rates - sparse.diags_array(rates.sum(axis=1)), -np.add.outer(modes, modes)


def propagate_by_cosine_transform(cell, factors):
    start = np.zeros((LATTICE_SIZE, LATTICE_SIZE))
    start[cell] = 1
    return idctn(dctn(start, norm="ortho") * factors, norm="ortho")


@pytest.mark.parametrize("time", [900.5, 3e3, 1e13])
def test_propagate_stiff_generator_matches_cosine_transform(time):
    generator, modes = make_lattice_generator()
    chain = md.MarkovChain.from_generator(generator, {"x": LATTICE_SIZE, "y": LATTICE_SIZE})
    distribution = chain.propagate({"x": 3, "y": 20}, time)
    assert abs(distribution.to_numpy() - propagate_by_cosine_transform((3, 20), np.exp(modes * time))).sum() < min(
        distribution.error, 1e-11
    )


def test_propagate_forward_and_backward_match_cosine_transform():
    generator, modes = make_lattice_generator()
    chain = md.MarkovChain(sparse.eye_array(LATTICE_SIZE**2) + generator / 40, {"x": LATTICE_SIZE, "y": LATTICE_SIZE})
    steps, factors = 30_001, np.exp(30_001 * np.log1p(modes / 40))
    distribution = chain.propagate({"x": 0, "y": 0}, steps).to_numpy()
    np.testing.assert_allclose(distribution, propagate_by_cosine_transform((0, 0), factors), rtol=1e-9)
    means = chain.operator.propagate_block(np.eye(LATTICE_SIZE**2)[:, :3], steps, forward=False)
    np.testing.assert_allclose(means[:, 2], propagate_by_cosine_transform((0, 2), factors).ravel(), rtol=1e-8)


@pytest.mark.parametrize("steps", [10**6, 10**6 + 1, 10**12 + 7])
def test_propagate_cycle_is_exact(steps):
    chain = md.MarkovChain(sparse.eye_array(10_000, k=1) + sparse.eye_array(10_000, k=-9999))
    assert chain.propagate({"state": 5}, steps).prob({"state": (5 + steps) % 10_000}) == 1


@pytest.mark.parametrize(("offsets", "steps"), [((1, -1), 10**6 + 1), ((1, -2), 20_000), ((0, 1), 20_000)])
def test_propagate_ring_walk_matches_fourier_transform(offsets, steps):
    n = 6000
    matrix = sum(sparse.csr_array((np.full(n, 0.5), (range(n), (np.arange(n) + m) % n))) for m in offsets)
    phases = -2j * np.pi * np.arange(n, dtype=np.longdouble) / n
    half_difference, centre = (offsets[0] - offsets[1]) / 2, steps * sum(offsets) % (2 * n) / 2
    expected = np.fft.ifft(
        (np.cosh(half_difference * phases).real ** steps * np.exp(centre * phases)).astype(complex)
    ).real
    actual = md.MarkovChain(matrix).propagate({"state": 0}, steps).to_numpy()
    assert abs(actual - expected).sum() < 1e-10


@pytest.mark.parametrize("steps", [10**5, 10**11, 10**17])
def test_propagate_krylov_matches_squaring_in_double_well(steps, monkeypatch):
    chain = md.MarkovChain(make_double_well((30, 10), 25)[0])
    squared = chain.propagate({"state": 45}, steps).to_numpy()
    monkeypatch.setattr(operators, "_SQUARING_MAX_STATES", 0)
    assert abs(chain.propagate({"state": 45}, steps).to_numpy() - squared).sum() < 1e-10


def test_effects_with_matrix_free_krylov_match_squaring(monkeypatch):
    chain = md.MarkovChain.from_mechanisms(*make_boolean_network(9, 1e-4, seed=1))
    squared = md.effects(chain, horizons=[8000], target="n0").value
    assert squared.max() > 1e-8
    monkeypatch.setattr(operators, "_SQUARING_MAX_STATES", 0)
    np.testing.assert_allclose(md.effects(chain, horizons=[8000], target="n0").value, squared, atol=1e-11)


def test_propagate_returns_stationary_after_mixing():
    chain = md.MarkovChain(make_random_matrix(10_000))
    actual = chain.propagate({"state": 0}, 10**15).to_numpy()
    np.testing.assert_allclose(actual, chain.stationary().to_numpy(), atol=1e-14)


def test_propagate_raises_beyond_max_polynomial_steps(monkeypatch):
    monkeypatch.setattr(operators, "_SQUARING_MAX_STATES", 0)
    table = [[1 - 1e-13, 1e-13], [1e-13, 1 - 1e-13]]
    names = [f"n{node}" for node in range(8)]
    chain = md.MarkovChain.from_mechanisms(dict.fromkeys(names, 2), {name: ([name], table) for name in names})
    with pytest.raises(md.NotConverged, match="shorter horizon"):
        chain.propagate(dict.fromkeys(names, 0), 10**13)


def make_line_walk(n, absorbing=False):
    matrix = make_birth_death_matrix(np.full(n - 1, 0.2), np.full(n - 1, 0.2)).toarray()
    matrix[0] = np.eye(n)[0] if absorbing else matrix[0]
    return matrix


def combine_with_walk(matrix, n):
    """Return the chain in which x follows `matrix` and y is an independent random walk on `n` states."""
    return md.MarkovChain(sparse.kron(sparse.csr_array(matrix), make_line_walk(n)), {"x": len(matrix), "y": n})


def test_propagate_keeps_phase_of_period_three():
    ring = (np.roll(np.eye(30), 1, axis=1) + np.roll(np.eye(30), -2, axis=1)) / 2
    distribution = combine_with_walk(ring, 60).propagate({"x": 0, "y": 0}, 10**9).marginal("x")
    np.testing.assert_allclose(distribution.to_numpy(), [0, 0.1, 0] * 10, rtol=1e-10)


def test_propagate_krylov_keeps_phase_of_long_cycle(monkeypatch):
    monkeypatch.setattr(operators, "_SQUARING_MAX_STATES", 0)
    mechanisms = {"x": (["x"], np.roll(np.eye(66), 1, axis=1)), "y": ([], np.full(20, 0.05))}
    chain = md.MarkovChain.from_mechanisms({"x": 66, "y": 20}, mechanisms)
    assert chain.propagate({"x": 0, "y": 0}, 66_005).prob({"x": 5}) == pytest.approx(1, abs=1e-10)


def test_query_long_horizon_with_many_closed_classes():
    chain = combine_with_walk(np.kron(np.eye(20), make_line_walk(2)), 40)
    distribution = md.query(chain, [("x", 0), ("x", 10**9)], start="uniform")
    np.testing.assert_allclose(distribution.to_numpy(), np.kron(np.eye(20), np.ones((2, 2))) / 80, atol=1e-12)


def test_query_given_rare_survival_keeps_relative_accuracy():
    chain, start, surviving = combine_with_walk(make_line_walk(12, True), 130), {"x": 5, "y": 0}, list(range(1, 12))
    expected = np.linalg.matrix_power(make_line_walk(12, True), 12_000)[5, 1:]
    assert expected.sum() < 1e-18
    distribution = md.query(chain, [("x", 12_000)], given={("x", 12_000): surviving}, start=start)
    np.testing.assert_allclose(distribution.to_numpy()[1:], expected / expected.sum(), rtol=1e-9)
    with pytest.raises(md.NotConverged, match=r"md\.query"):
        chain.propagate(start, 12_000).given({"x": surviving})


def test_logarithmic_effects_are_accurate_for_rare_outcomes():
    chain, steps = combine_with_walk(make_line_walk(6, True), 100), 6000
    flow = md.liang_kleeman_flow(chain, source="y", target="x", horizon=steps, initial="uniform")
    assert abs(flow.value) < flow.error < 1e-10
    non_absorbing, start = combine_with_walk(make_line_walk(6), 100), {"x": 3, "y": 0}
    variation = md.Variation(start, start, reference_system=non_absorbing)
    actual = md.dce(chain, variation, target="x", distinction="kl", horizon=steps)
    expected = -np.log(6 * np.linalg.matrix_power(make_line_walk(6, True), steps)[3]).mean()
    assert actual.value == pytest.approx(expected, rel=1e-10)


def test_average_causal_effect_with_stiffness_ratio_1e12():
    slow, fast = (
        make_line_walk(40) - np.eye(40),
        make_birth_death_matrix(np.full(39, 0.2), np.full(39, 0.1)) - np.eye(40),
    )
    generator = sparse.kronsum(sparse.csr_array(1e12 * fast), sparse.csr_array(slow))
    chain = md.MarkovChain.from_generator(generator, {"x": 40, "y": 40})
    effect = md.average_causal_effect(chain, source="x", target="y", values=(0, 39), horizon=50)
    assert abs(effect.value) < 1e-10
    means = chain.operator.propagate_block(np.eye(40).repeat(40, axis=0), 50, forward=False)
    np.testing.assert_allclose(means[::40], expm(50 * slow), atol=1e-11)
